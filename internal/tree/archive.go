package tree

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"
)

// Pack adds the entry source to an archive, as name. What is absent, or is no
// file, folder or symlink, goes in as a whiteout.
func (t *Tree) Pack(archive *tar.Writer, name, source string, info Info) error {
	content := io.NopCloser(strings.NewReader(""))
	var err error
	if info.Size > 0 {
		if content, err = t.Content(source, info); err != nil {
			return err
		}
		defer content.Close()
	}
	header := describe(name, info, content)
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyN(archive, content, header.Size)
	return err
}

// describe reads content only for a symlink.
func describe(name string, info Info, content io.Reader) *tar.Header {
	header := &tar.Header{
		Name: name, Typeflag: tar.TypeChar, Mode: int64(info.Mode.Perm()), Uid: info.UID, Gid: info.GID,
		ModTime: time.Unix(0, info.Modified), Format: tar.FormatPAX,
	}
	switch {
	case info.IsFile():
		header.Typeflag, header.Size = tar.TypeReg, info.Size
	case info.Mode.IsDir():
		header.Typeflag = tar.TypeDir
	case info.Mode.Type() == fs.ModeSymlink:
		target, _ := io.ReadAll(content) // from memory
		header.Typeflag, header.Linkname = tar.TypeSymlink, string(target)
	}
	return header
}

func infoOf(header *tar.Header, owner Info) Info {
	return Info{Mode: fs.FileMode(header.Mode).Perm(), UID: owner.UID, GID: owner.GID, Modified: header.ModTime.UnixNano()}
}

var errTooLarge = errors.New("the archive is too large")

// ReadArchive visits the entries of an untrusted archive from Pack, which must end with the name ".".
func ReadArchive(r io.Reader, visit func(*tar.Header, io.Reader) error) error {
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		} else if header.Name = path.Clean(header.Name); header.Name == "." {
			return nil
		} else if !Valid(header.Name) {
			return fmt.Errorf("the archive has the name %.200q", header.Name)
		} else if err := visit(header, archive); err != nil {
			return err
		}
	}
}

// Unpack makes the tree as an archive of up to limit bytes of content has it. What it creates gets the owner of the tree.
func (t *Tree) Unpack(r io.Reader, limit int64) error {
	return t.unpackAll(r, limit, func(*tar.Header, Info) (bool, error) { return true, nil })
}

// Extract is Unpack that only adds and overwrites: it removes no folder, and makes those that are
// missing. rename gives each entry's name in the tree, or "" to leave it out.
func (t *Tree) Extract(r io.Reader, limit int64, rename func(string) string) error {
	return t.unpackAll(r, limit, func(header *tar.Header, owner Info) (bool, error) {
		if header.Name = rename(header.Name); header.Name == "" || !slices.Contains([]byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink}, header.Typeflag) {
			return false, nil
		}
		if present, _ := t.Lstat(header.Name); present.Mode.IsDir() && header.Typeflag != tar.TypeDir {
			return false, fmt.Errorf("%q is a folder, and stays one; move it away", path.Join(t.path, header.Name))
		}
		return true, t.MakeFolders(path.Dir(header.Name), func(string) Info { return Info{Mode: fs.ModeDir | 0o755, UID: owner.UID, GID: owner.GID} })
	})
}

func (t *Tree) unpackAll(r io.Reader, limit int64, admit func(*tar.Header, Info) (bool, error)) error {
	top, err := t.Lstat(".")
	if err != nil {
		return err
	}
	return ReadArchive(r, func(header *tar.Header, content io.Reader) error {
		if header.Size > limit {
			return errTooLarge
		}
		limit -= header.Size
		if admitted, err := admit(header, top); !admitted || err != nil {
			return err
		}
		return t.unpack(header, content, infoOf(header, top))
	})
}

func (t *Tree) unpack(header *tar.Header, content io.Reader, info Info) error {
	name := header.Name
	present, err := t.Lstat(name)
	if err != nil || name == "." {
		return err
	}
	if header.Typeflag == tar.TypeDir && present.Mode.IsDir() {
		return t.Chmod(name, info.Mode|0o700)
	}
	if present.Mode.IsDir() || header.Typeflag != tar.TypeReg {
		if err := t.RemoveAll(name); err != nil {
			return err
		}
	}
	switch header.Typeflag {
	case tar.TypeDir:
		info.Mode |= fs.ModeDir
	case tar.TypeSymlink:
		info.Mode, content = fs.ModeSymlink, strings.NewReader(header.Linkname)
	case tar.TypeReg: // an archive that is cut short leaves the old one
		return t.Replace(name, ".sbx-draft", info, content)
	default:
		return nil
	}
	return t.Create(name, info, content)
}
