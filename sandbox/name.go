package sandbox

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/runtime"
)

// CheckName reports whether text can name a sandbox or a gate.
func CheckName(text string) error {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	if text == "" || len(text) > 64 || !strings.Contains(letters, text[:1]) || strings.Trim(text, letters+"_.-") != "" {
		return runtime.Errorf(runtime.ErrInvalid, "%.70q is not a name; use up to 64 letters, digits, _ . and -, with a letter or digit first", text)
	}
	return nil
}

// claim holds a name for as long as its process does: a file that it keeps locked.
type claim struct{ file *os.File }

// nameplate is that file's content.
type nameplate struct {
	Socket string `json:"socket,omitempty"`
	// Farewell is what a sandbox had to say when it ended with nobody waiting.
	Farewell []string `json:"farewell,omitempty"`
}

func (f Folders) nameFile(name string) string { return filepath.Join(f.State, "names", name) }

func readNameplate(r io.Reader) (plate nameplate) {
	_ = json.NewDecoder(r).Decode(&plate) // it is empty while its sandbox starts
	return plate
}

// claimName returns nil for no name.
func (r *Runner) claimName(name string) (*claim, error) {
	if name == "" {
		return nil, nil
	}
	places, err := FindFolders(r.Environ)
	if err := errors.Join(err, CheckName(name)); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(places.nameFile(""), 0o700); err != nil {
		return nil, err
	}
	for {
		file, err := os.OpenFile(places.nameFile(name), os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return nil, err
		} else if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
			file.Close()
			return nil, runtime.Errorf(runtime.ErrInvalid, "a sandbox named %s is live; use it with `sbx exec %[1]s`, or end it with `sbx rm %[1]s`", name)
		}
		held, _ := file.Stat()
		if named, err := os.Stat(file.Name()); err == nil && os.SameFile(held, named) {
			r.say(readNameplate(file).Farewell...)
			c := &claim{file}
			return c, c.write(nameplate{})
		}
		file.Close() // its last holder removed it meanwhile
	}
}

func (c *claim) write(plate nameplate) error {
	encoded, _ := json.Marshal(plate)
	_, err := c.file.WriteAt(encoded, 0)
	return errors.Join(err, c.file.Truncate(int64(len(encoded))))
}

// release leaves a Result's notes for whoever uses the name next.
func (c *claim) release(result Result) {
	if c == nil {
		return
	}
	defer c.file.Close()
	if farewell := append(result.Notes, strings.FieldsFunc(result.Error, func(r rune) bool { return r == '\n' })...); len(farewell) > 0 {
		_ = c.write(nameplate{Farewell: farewell})
	} else {
		_ = os.Remove(c.file.Name())
	}
}
