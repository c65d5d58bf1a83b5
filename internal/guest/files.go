package guest

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/sbx/sbx/internal/tree"
)

// filesMarker is the first argument of the guest's program when it runs as an ordinary command that moves files.
const filesMarker = "__files"

// SendArgs follow the guest's program to make it write one file or folder to its stdout, as SendTree does.
func SendArgs(source string) []string { return []string{filesMarker, "send", source} }

// ReceiveArgs make it read one from its stdin, as ReceiveTree does.
func ReceiveArgs(target, name string) []string { return []string{filesMarker, "receive", target, name} }

// GlobArgs make it write an archive of what some patterns stand for in a folder.
func GlobArgs(dir string, patterns []string) []string {
	return append([]string{filesMarker, "glob", dir}, patterns...)
}

func moveFiles(args []string) error {
	switch {
	case args[0] == "send":
		return SendTree(os.Stdout, args[1])
	case args[0] == "receive" && len(args) == 3:
		return ReceiveTree(os.Stdin, args[1], args[2], math.MaxInt64)
	}
	return pack(os.Stdout, args[1], func(dir *tree.Tree, archive *tar.Writer) error {
		return dir.Glob(args[2:], func(name string, info tree.Info) error { return dir.Pack(archive, name, name, info) })
	})
}

func pack(w io.Writer, root string, fill func(*tree.Tree, *tar.Writer) error) error {
	dir, err := tree.Open(root)
	if err != nil {
		return err
	}
	defer dir.Close()
	buffered := bufio.NewWriterSize(w, 128<<10)
	archive := tar.NewWriter(buffered)
	if err := fill(dir, archive); err != nil {
		return err
	}
	return errors.Join(dir.Pack(archive, ".", ".", tree.Info{}), buffered.Flush())
}

// packedName stands for the copy's name in an archive, so that the sender has no say in it.
const packedName = "copy"

// SendTree writes a file or a folder as an archive. It follows symlinks only on the way to source.
func SendTree(w io.Writer, source string) error {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	source, _ = filepath.Abs(source)
	top := filepath.Base(source)
	return pack(w, filepath.Dir(source), func(dir *tree.Tree, archive *tar.Writer) error {
		add := func(name string, info tree.Info) error {
			return dir.Pack(archive, packedName+strings.TrimPrefix(name, top), name, info)
		}
		info, err := dir.Lstat(top)
		if err = cmp.Or(err, add(top, info)); err != nil {
			return err
		}
		return dir.Walk(top, add)
	})
}

// ReceiveTree creates target from SendTree's archive or, if target is a folder, name in it.
func ReceiveTree(r io.Reader, target, name string, limit int64) error {
	if info, err := os.Stat(target); err != nil && strings.HasSuffix(target, "/") {
		return fmt.Errorf("%w; create that folder first", err)
	} else if err != nil || !info.IsDir() {
		target, name = filepath.Dir(target), filepath.Base(target)
	}
	target, err := filepath.EvalSymlinks(target)
	if err != nil {
		return err
	}
	dir, err := tree.Open(target)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Extract(r, limit, func(packed string) string {
		if rest, ok := strings.CutPrefix(packed+"/", packedName+"/"); ok {
			return path.Join(name, rest)
		}
		return ""
	})
}
