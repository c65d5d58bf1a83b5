package images

import (
	"archive/tar"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/sbx/sbx/mounts"
)

// Archive is a root filesystem that sbx makes itself, for an engine to import with no registry.
type Archive struct {
	Ref   string // a name and a tag that changes with the content
	Write func(*tar.Writer) error
}

// HostBase is the almost empty root that the host image is mounted into.
func HostBase(rootLinks []mounts.Entry) Archive {
	digest := sha256.Sum256(fmt.Append(nil, rootLinks))
	return Archive{
		Ref: fmt.Sprintf("sbx.invalid/host:%x", digest[:8]),
		Write: func(w *tar.Writer) error {
			for _, link := range rootLinks {
				if err := w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: link.Path, Linkname: link.Content, Mode: 0o777}); err != nil {
					return err
				}
			}
			return writeGuestDir(w)
		},
	}
}

// RelayImage holds the guest and nothing else.
func (g Guest) RelayImage() Archive {
	return Archive{
		Ref: "sbx.invalid/relay:" + g.ID(),
		Write: func(w *tar.Writer) error {
			if err := writeGuestDir(w); err != nil {
				return err
			}
			for _, name := range g.Files {
				if err := writeProgram(w, filepath.Join(g.Dir, name)); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func writeGuestDir(w *tar.Writer) error {
	return w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: mounts.GuestDir[1:], Mode: 0o755})
}

func writeProgram(w *tar.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := w.WriteHeader(&tar.Header{Name: filepath.Join(mounts.GuestDir[1:], info.Name()), Size: info.Size(), Mode: 0o555}); err != nil {
		return err
	}
	_, err = io.Copy(w, file)
	return err
}

// Reader streams the archive as a tar file. The caller must close it.
func (a Archive) Reader() io.ReadCloser {
	r, w := io.Pipe()
	go func() {
		archive := tar.NewWriter(w)
		err := a.Write(archive)
		if err == nil {
			err = archive.Close()
		}
		w.CloseWithError(err)
	}()
	return r
}
