package gates

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
)

// maxOutput bounds a gate's output. Of more, the first and the last half of that are kept.
const maxOutput = 16 << 20

const half = maxOutput / 2

// output is a file whose second half is a ring until it is closed.
type output struct {
	mu      sync.Mutex
	file    *os.File
	written int64
}

func createOutput(path string) (*output, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	return &output{file: file}, err
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for rest := p; len(rest) > 0; {
		at := min(o.written, half+o.written%half)
		n, err := o.file.WriteAt(rest[:min(int64(len(rest)), maxOutput-at)], at)
		if o.written, rest = o.written+int64(n), rest[n:]; err != nil {
			return len(p) - len(rest), err
		}
	}
	return len(p), nil
}

// Close unrolls the ring, behind a line that says how much is missing.
func (o *output) Close() (err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.written > maxOutput {
		ring, oldest := make([]byte, half), o.written%half
		if _, err = o.file.ReadAt(ring, half); err == nil {
			_, err = fmt.Fprintf(io.NewOffsetWriter(o.file, half), "\n[sbx: %d bytes are left out here]\n%s%s", o.written-maxOutput, ring[oldest:], ring[:oldest])
		}
	}
	return errors.Join(err, o.file.Close())
}
