package guest

import (
	"bufio"
	"compress/gzip"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"

	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/internal/tree"
	"github.com/sbx/sbx/mounts"
)

// load is a Pod's init container. It unpacks an upload, and adds the guest's own files for the worker to start from.
func load(options Options) error {
	conn, _, err := connect(options)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := unpack(conn); err != nil {
		return err
	}
	own := images.Guest{Dir: mounts.GuestDir}
	entries, err := os.ReadDir(own.Dir)
	for _, entry := range entries {
		own.Files = append(own.Files, entry.Name())
	}
	if err := errors.Join(err, own.Install(filepath.Join(FilesDir, options.Install))); err != nil {
		return err
	}
	if err := link.Send(conn, link.Reply{}); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, conn) // until the host has heard
	return err
}

func unpack(upload io.Reader) error {
	archive, err := gzip.NewReader(bufio.NewReaderSize(upload, link.Window))
	if err != nil {
		return err
	}
	archive.Multistream(false)
	dir, err := tree.Open(FilesDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := dir.Unpack(archive, math.MaxInt64); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, archive) // up to its checksum
	return err
}
