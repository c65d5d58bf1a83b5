package tree

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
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
	f.Add("top/link", "../outside", "top/link/file", byte(tar.TypeReg))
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
		_ = inside.Mirror(bytes.NewReader(archive.Bytes()), 1, nil)
		if err := inside.Unpack(&archive, 1); err == nil && strings.Trim(link, "./") != "" && strings.Trim(name, "./") != "" {
			t.Error("an archive that was cut short is accepted")
		}
		after, _ := all.Snapshot(NewSet("inside"))
		if touched := before.Touched(after); len(touched) > 0 || len(before) != 2 {
			t.Errorf("touched %q", touched)
		}
	})
}

func TestUnlessSame(t *testing.T) {
	old := strings.Repeat("0123456789", 10_000)
	for _, at := range []int{0, 32<<10 - 1, 32 << 10, len(old) - 1} {
		edited := old[:at] + "x" + old[at+1:]
		content, err := unlessSame(strings.NewReader(old), strings.NewReader(edited))
		if content == nil {
			t.Fatalf("an edit at %d is missed: %v", at, err)
		} else if whole, _ := io.ReadAll(content); string(whole) != edited {
			t.Errorf("an edit at %d gives other content", at)
		}
	}
	if content, err := unlessSame(strings.NewReader(old), strings.NewReader(old)); content != nil || err != nil {
		t.Errorf("the same content differs: %v", err)
	}
}
