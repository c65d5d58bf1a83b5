package network

import (
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"
)

// burst is how long a busy connection keeps the kernel's pipe before it must show again that it needs one.
const burst = 200 * time.Millisecond

// Copy carries bytes until from ends, and adds their number to total. An idle
// connection holds neither a buffer nor a pipe, and between two busy sockets the kernel does the copying.
func Copy(to, from net.Conn, total *atomic.Int64) error {
	socket, ok := from.(*net.TCPConn)
	if !ok {
		_, err := io.Copy(counted{Writer: to, total: total}, struct{ io.Reader }{from})
		return err
	}
	raw, err := socket.SyscallConn()
	for err == nil {
		var n int
		n, err = copyReady(to, raw)
		if total.Add(int64(n)); n == 0 {
			break
		}
		if _, direct := to.(*net.TCPConn); err == nil && n == bufferSize && direct {
			_ = socket.SetReadDeadline(time.Now().Add(burst))
			var copied int64
			copied, err = io.Copy(to, socket)
			if total.Add(copied); !errors.Is(err, os.ErrDeadlineExceeded) {
				break
			}
			err = socket.SetReadDeadline(time.Time{})
		}
	}
	return err
}

// copyReady waits for bytes and passes one read of them on.
func copyReady(to io.Writer, from syscall.RawConn) (n int, err error) {
	var buffer []byte
	if waitErr := from.Read(func(fd uintptr) bool {
		buffer = pooledBuffers{}.Get()
		for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
			n, err = syscall.Read(int(fd), buffer)
		}
		if n <= 0 {
			pooledBuffers{}.Put(buffer)
		}
		return !errors.Is(err, syscall.EAGAIN)
	}); waitErr != nil {
		return 0, waitErr
	} else if n <= 0 {
		return 0, err
	}
	defer pooledBuffers{}.Put(buffer)
	return to.Write(buffer[:n])
}
