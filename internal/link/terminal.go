package link

import (
	"errors"
	"io"
	"syscall"
)

// TerminalOutput reads the master side of a pseudo-terminal to its real end.
//
// Linux looks for output first and for a closed slave side second. A process that prints and
// exits in between makes that read fail with EIO, and only the next one finds what it printed.
type TerminalOutput struct{ Master io.Reader }

func (t TerminalOutput) Read(p []byte) (int, error) {
	n, err := t.Master.Read(p)
	if errors.Is(err, syscall.EIO) {
		return t.Master.Read(p)
	}
	return n, err
}
