package link

import (
	"os"

	"golang.org/x/sys/unix"
)

// Widen makes a pipe hold a whole Window, which saves a third of a bulk
// transfer's time. Pipes count against a quota of the user's, so it is for those
// that have proved busy. It does nothing to another kind of file.
func Widen(pipe *os.File) {
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if size, err := unix.FcntlInt(fd, unix.F_GETPIPE_SZ, 0); err == nil && size < Window {
				_, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, Window)
			}
		})
	}
}
