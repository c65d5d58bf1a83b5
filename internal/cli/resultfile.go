package cli

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/sandbox"
)

// resultFile is where --result goes. The command may be able to write the same
// folder, so nothing that it leaves there is followed or kept. The zero value writes nothing.
type resultFile struct {
	path   string   // with its folder resolved before the run
	stream *os.File // instead, for a pipe or a device such as /dev/fd/3
}

func openResultFile(path string) (f resultFile, err error) {
	if path == "" {
		return f, nil
	}
	if filepath.Dir(path) == "/dev" || filepath.Dir(path) == "/dev/fd" || isFIFO(path) {
		f.stream, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	} else {
		f.path, err = clearPlace(path)
	}
	if err != nil {
		return f, fmt.Errorf("--result %q: %w; name a file in a folder that you can write", path, err)
	}
	return f, nil
}

func isFIFO(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode()&os.ModeNamedPipe != 0
}

// clearPlace resolves a path's folder. It removes an earlier result, which would pass for this run's if sbx were killed.
func clearPlace(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil {
		return "", err
	}
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		return "", unix.EISDIR
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	return filepath.Join(dir, filepath.Base(path)), unix.Access(dir, unix.W_OK)
}

func (f resultFile) write(result sandbox.Result) error {
	encoded, err := json.Marshal(result)
	switch encoded = append(encoded, '\n'); {
	case err != nil:
	case f.stream != nil:
		_, err = f.stream.Write(encoded)
		err = errors.Join(err, f.stream.Close())
	case f.path != "":
		err = f.replace(encoded)
	}
	if err != nil {
		return fmt.Errorf("cannot write the result: %w", err)
	}
	return nil
}

func (f resultFile) replace(content []byte) error {
	dir := filepath.Dir(f.path)
	if now, err := filepath.EvalSymlinks(dir); err != nil || now != dir {
		return fmt.Errorf("the folder %q was removed or replaced during the run; keep --result outside what the command can write", dir)
	}
	draft := filepath.Join(dir, "."+rand.Text())
	defer os.Remove(draft)
	if err := os.WriteFile(draft, content, 0o644); err != nil {
		return err
	}
	return os.Rename(draft, f.path)
}
