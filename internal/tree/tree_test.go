package tree

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"
)

// FuzzUnpack tries two entries of an archive, the first of which can set a trap for the second.
func FuzzUnpack(f *testing.F) {
	f.Add("link", "../outside", "link/file", byte(tar.TypeReg))
	f.Add("link", "../outside/file", "link", byte(tar.TypeReg))
	f.Add("link", "../outside", "link", byte(tar.TypeDir))
	f.Add("link", "../outside", "link/file", byte(tar.TypeChar))
	f.Add("x", "x", "../outside/file", byte(tar.TypeReg))
	f.Fuzz(func(t *testing.T, link, target, name string, kind byte) {
		root := t.TempDir()
		if err := errors.Join(os.Mkdir(root+"/inside", 0o755), os.Mkdir(root+"/outside", 0o755), os.WriteFile(root+"/outside/file", []byte("intact"), 0o644)); err != nil {
			t.Fatal(err)
		}
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		if errors.Join(w.WriteHeader(&tar.Header{Name: link, Typeflag: tar.TypeSymlink, Linkname: target}), w.WriteHeader(&tar.Header{Name: name, Typeflag: kind, Mode: 0o700})) != nil {
			return
		}
		all, err := Open(root)
		if err != nil {
			t.Fatal(err)
		}
		defer all.Close()
		before, _ := all.Snapshot(NewSet("inside"))
		inside, _ := Open(root + "/inside")
		defer inside.Close()
		if err := inside.Unpack(&archive, 1); err == nil && strings.Trim(link, "./") != "" && strings.Trim(name, "./") != "" {
			t.Error("an archive that was cut short is accepted")
		}
		after, _ := all.Snapshot(NewSet("inside"))
		if touched := before.Touched(after); len(touched) > 0 || len(before) != 2 {
			t.Errorf("touched %q", touched)
		}
	})
}
