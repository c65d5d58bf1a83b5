package tree

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"path"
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
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyN(archive, content, header.Size)
	return err
}

// Unpack carries out an untrusted archive from Pack, which ends with the name "." and holds
// up to limit bytes of content. What it creates gets the owner of the tree.
func (t *Tree) Unpack(r io.Reader, limit int64) error {
	top, err := t.Lstat(".")
	for archive := tar.NewReader(r); err == nil; {
		var header *tar.Header
		switch header, err = archive.Next(); {
		case errors.Is(err, io.EOF):
			return io.ErrUnexpectedEOF
		case err != nil:
		case header.Name == ".":
			return nil
		case header.Size > limit:
			return errors.New("the archive is too large")
		default:
			limit -= header.Size
			err = t.unpack(header, archive, Info{Mode: fs.FileMode(header.Mode).Perm(), UID: top.UID, GID: top.GID})
		}
	}
	return err
}

func (t *Tree) unpack(header *tar.Header, content io.Reader, info Info) error {
	name := path.Clean(header.Name)
	present, err := t.Lstat(name)
	if err != nil || name == "." {
		return err
	}
	if header.Typeflag == tar.TypeDir && present.Mode.IsDir() {
		return t.Chmod(name, info.Mode|0o700)
	}
	if err := t.RemoveAll(name); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		info.Mode |= fs.ModeDir
	case tar.TypeSymlink:
		info.Mode, content = fs.ModeSymlink, strings.NewReader(header.Linkname)
	case tar.TypeReg:
	default:
		return nil
	}
	return t.Create(name, info, content)
}
