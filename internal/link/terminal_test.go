package link

import (
	"errors"
	"io"
	"os"
	"syscall"
	"testing"
)

// reads plays a master side: one text to a read, with EIO for an empty one and after the last.
type reads []string

func (r *reads) Read(p []byte) (n int, err error) {
	if len(*r) > 0 {
		n, *r = copy(p, (*r)[0]), (*r)[1:]
	}
	if n == 0 {
		err = &os.PathError{Op: "read", Path: "/dev/ptmx", Err: syscall.EIO}
	}
	return n, err
}

func TestTerminalOutputOutlastsAnEarlyEnd(t *testing.T) {
	got, err := io.ReadAll(TerminalOutput{&reads{"first ", "", "last ", "words"}})
	if string(got) != "first last words" || !errors.Is(err, syscall.EIO) {
		t.Errorf("read %q, then %v", got, err)
	}
}
