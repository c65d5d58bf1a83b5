package sandbox

import (
	"errors"
	"io"
	"slices"
)

// undoStack releases what was acquired, after a failed start and a finished run alike.
type undoStack []func() error

func (u *undoStack) push(step func() error) { *u = append(*u, step) }

// pushClose ignores the error of closing c, which may well be closed already.
func (u *undoStack) pushClose(c io.Closer) {
	u.push(func() error {
		c.Close()
		return nil
	})
}

// unwind tries every step, the latest first.
func (u *undoStack) unwind() (err error) {
	for _, step := range slices.Backward(*u) {
		err = errors.Join(err, step())
	}
	*u = nil
	return err
}
