package link

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Socket is a Unix socket at a path of any length.
type Socket struct {
	*net.UnixListener
	release func()
}

// Listen creates the socket at path. Everyone who can reach the folder can connect.
func Listen(path string) (*Socket, error) {
	dir, release, err := shortPath(filepath.Dir(path)) // an address holds about 100 bytes
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, filepath.Base(path))})
	if err != nil {
		release()
		return nil, err
	}
	s := &Socket{listener, release}
	if err := os.Chmod(path, 0o666); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close removes the socket. It may be called again.
func (s *Socket) Close() error {
	s.UnixListener.Close()
	s.release()
	return nil
}

// Connect connects to a Socket.
func Connect(path string) (*net.UnixConn, error) {
	dir, release, err := shortPath(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer release()
	return net.DialUnix("unix", nil, &net.UnixAddr{Name: filepath.Join(dir, filepath.Base(path))})
}

// AcceptGuest waits for the one connection that a guest makes, and closes s. The caller closes both results.
func (s *Socket) AcceptGuest(ctx context.Context) (net.Conn, *Handover, error) {
	defer s.Close()
	defer context.AfterFunc(ctx, func() { s.UnixListener.Close() })()
	conn, err := s.AcceptUnix()
	if err != nil {
		return nil, nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_, files, err := ReceiveFiles(conn, 1, 1)
	var handover *Handover
	if err == nil {
		handover, err = newHandover(files[0])
	}
	if err != nil {
		conn.Close()
		return nil, nil, err
	}
	return conn, handover, nil
}

// DialHost connects the guest to the socket at path.
func DialHost(path string) (net.Conn, *Handover, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
	if err != nil {
		return nil, nil, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET, 0)
	if err != nil {
		return nil, nil, err
	}
	defer unix.Close(pair[1])
	handover, err := newHandover(os.NewFile(uintptr(pair[0]), "handover"))
	if err == nil {
		_, _, err = conn.WriteMsgUnix([]byte{Version}, unix.UnixRights(pair[1]), nil)
	}
	return conn, handover, err
}

// Handover passes listening sockets from the guest to the host, which then accepts inside the sandbox.
type Handover struct{ *net.UnixConn }

// newHandover closes file.
func newHandover(file *os.File) (*Handover, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if unixConn, ok := conn.(*net.UnixConn); ok {
		return &Handover{unixConn}, nil
	} else if err == nil {
		conn.Close()
	}
	return nil, errMalformed
}

var errMalformed = errors.New("the peer did not send the descriptors that it should")

// Send passes a listener with the host:port that its connections are for, or "" if they speak to the proxy.
func (h *Handover) Send(target string, listener *net.TCPListener) error {
	return SendFiles(h.UnixConn, ">"+target, listener)
}

// Receive waits for the next listener, which the caller must close.
func (h *Handover) Receive() (target string, _ net.Listener, _ error) {
	const maxTarget = 512
	message, files, err := ReceiveFiles(h.UnixConn, maxTarget, 1)
	if err != nil {
		return "", nil, err
	}
	defer files[0].Close()
	listener, err := net.FileListener(files[0])
	if _, ok := listener.(*net.TCPListener); err == nil && !ok {
		listener.Close()
		return "", nil, errMalformed
	}
	return string(message[min(1, len(message)):]), listener, err
}

// SendFiles sends a message, which must not be empty, with descriptors. The files must stay open meanwhile.
func SendFiles(conn *net.UnixConn, message string, files ...syscall.Conn) error {
	fds := make([]int, len(files))
	for i, file := range files {
		raw, err := file.SyscallConn() // Fd would make it blocking
		if err != nil {
			return err
		} else if err := raw.Control(func(fd uintptr) { fds[i] = int(fd) }); err != nil {
			return err
		}
	}
	_, _, err := conn.WriteMsgUnix([]byte(message), unix.UnixRights(fds...), nil)
	return err
}

// ReceiveFiles reads a message of up to size bytes that has exactly count descriptors.
func ReceiveFiles(conn *net.UnixConn, size, count int) (message []byte, files []*os.File, _ error) {
	message, control := make([]byte, size), make([]byte, unix.CmsgLen(4*count)) // the kernel closes any more
	n, controlSize, _, _, err := conn.ReadMsgUnix(message, control)
	if err != nil || controlSize == 0 {
		return nil, nil, errors.Join(err, errMalformed)
	}
	header, data, _, err := unix.ParseOneSocketControlMessage(control[:controlSize])
	if err != nil {
		return nil, nil, err
	}
	fds, _ := unix.ParseUnixRights(&unix.SocketControlMessage{Header: header, Data: data})
	for _, fd := range fds {
		if files = append(files, os.NewFile(uintptr(fd), "passed")); len(fds) != count {
			files[len(files)-1].Close()
		}
	}
	if len(fds) != count {
		return nil, nil, errMalformed
	}
	return message[:n], files, nil
}
