package tree

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
)

// Mirror makes the tree as an untrusted tar archive of one whole folder has it, but for the names to skip.
// It touches no file that is the same already, and writes up to limit bytes of content.
func (t *Tree) Mirror(r io.Reader, limit int64, skip Set) error {
	top, err := t.Lstat(".")
	if err != nil {
		return err
	}
	listed := map[string]bool{}
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if header.Name = belowTop(header.Name); header.Name == "" || skip.Covers(header.Name) {
			continue
		} else if !Valid(header.Name) {
			return fmt.Errorf("the archive has the name %.200q", header.Name)
		}
		listed[header.Name] = true
		written, err := t.mirror(header, archive, top, limit)
		if limit -= written; err != nil {
			return err
		}
	}
	return t.Walk(".", func(name string, _ Info) error {
		if listed[name] {
			return nil
		} else if !skip.Covers(name) {
			if err := t.RemoveAll(name); err != nil {
				return err
			}
		}
		return fs.SkipDir
	})
}

func belowTop(name string) string {
	_, rest, _ := strings.Cut(path.Clean(name), "/")
	return rest
}

func (t *Tree) mirror(header *tar.Header, content io.Reader, owner Info, limit int64) (written int64, _ error) {
	if header.Typeflag == tar.TypeLink { // a second name becomes a copy
		first, err := t.Lstat(belowTop(header.Linkname))
		if err != nil {
			return 0, err
		}
		source, err := t.Content(belowTop(header.Linkname), first)
		if err != nil {
			return 0, err
		}
		defer source.Close()
		header, content = describe(header.Name, first, source), source
	}
	if header.Size > limit {
		return 0, errTooLarge
	}
	info := infoOf(header, owner)
	if present, _ := t.Lstat(header.Name); present.IsFile() && present.Size == header.Size && present.Mode == info.Mode && header.Typeflag == tar.TypeReg {
		old, err := t.Open(header.Name)
		if err != nil {
			return 0, err
		}
		defer old.Close()
		if content, err = unlessSame(old, content); content == nil {
			return 0, err
		}
	} else if present.Mode.Type() == fs.ModeSymlink && header.Typeflag == tar.TypeSymlink {
		if target, err := t.Content(header.Name, present); err != nil || describe("", present, target).Linkname == header.Linkname {
			return 0, err
		}
	}
	return header.Size, t.unpack(header, content, info)
}

// unlessSame returns all of content, or nil if old has the same. They are of one size.
func unlessSame(old io.ReaderAt, content io.Reader) (io.Reader, error) {
	theirs, ours := make([]byte, 32<<10), make([]byte, 32<<10)
	for at := int64(0); ; {
		n, err := content.Read(theirs)
		if m, _ := old.ReadAt(ours[:n], at); !bytes.Equal(theirs[:n], ours[:m]) {
			return io.MultiReader(io.NewSectionReader(old, 0, at), bytes.NewReader(theirs[:n]), content), nil
		} else if at += int64(n); errors.Is(err, io.EOF) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
	}
}
