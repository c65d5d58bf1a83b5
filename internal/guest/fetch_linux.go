package guest

import (
	"compress/gzip"
	"io/fs"
	"path"

	"archive/tar"
	"bufio"
	"io"
	"maps"

	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/internal/tree"
)

// tracked is an uploaded folder as it was before any command ran.
type tracked struct {
	dir    *tree.Tree
	skip   tree.Set
	before tree.Snapshot
}

func (g *guest) track(folders []link.Tracked) error {
	g.tracked = map[string]tracked{}
	for _, folder := range folders {
		t := tracked{skip: tree.NewSet(folder.Skip...)}
		var err error
		if t.dir, err = tree.Open(folder.Target); err != nil {
			return err
		}
		if t.before, err = t.dir.Snapshot(t.skip); err != nil {
			return err
		}
		g.tracked[folder.Target] = t
	}
	return nil
}

// send writes an archive of what has changed. The host can tell one that is cut short.
func (t tracked) send(w io.Writer) error {
	t.dir.Pry = true
	after, err := t.dir.Snapshot(t.skip)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(w, link.Window/2)
	archive := tar.NewWriter(buffered)
	for _, name := range append(t.before.Touched(after), ".") {
		if err := t.dir.Pack(archive, name, name, after[name]); err != nil {
			return err
		}
	}
	clear(t.before)
	maps.Copy(t.before, after) // for the next time
	return buffered.Flush()
}

// rescue ends every command and writes a whole folder. A failure shows as an archive that is cut short.
func rescue(folder link.Tracked, w io.Writer) {
	_ = unix.Kill(-1, unix.SIGKILL)
	dir, err := tree.Open(folder.Target)
	if err != nil {
		return
	}
	defer dir.Close()
	dir.Pry = true
	buffered, skip := bufio.NewWriterSize(w, link.Window/2), tree.NewSet(folder.Skip...)
	packed, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed)
	archive := tar.NewWriter(packed)
	if dir.Walk(".", func(name string, info tree.Info) error {
		if skip.Covers(name) {
			return fs.SkipDir
		}
		return dir.Pack(archive, path.Join(packedName, name), name, info)
	}) == nil {
		_, _, _ = archive.Close(), packed.Close(), buffered.Flush()
	}
}
