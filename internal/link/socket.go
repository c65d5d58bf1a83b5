package link

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"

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
	_, file, err := receiveFile(conn, 1)
	var handover *Handover
	if err == nil {
		handover, err = newHandover(file)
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

var errMalformed = errors.New("the guest sent another kind of descriptor than it should")

// Send passes a listener with the host:port that its connections are for, or "" if they speak to the proxy.
func (h *Handover) Send(target string, listener *net.TCPListener) error {
	raw, err := listener.SyscallConn()
	if err != nil {
		return err
	}
	var sendErr error
	err = raw.Control(func(fd uintptr) { _, _, sendErr = h.WriteMsgUnix([]byte(">"+target), unix.UnixRights(int(fd)), nil) })
	return errors.Join(err, sendErr)
}

// Receive waits for the next listener, which the caller must close.
func (h *Handover) Receive() (target string, _ net.Listener, _ error) {
	const maxTarget = 512
	message, file, err := receiveFile(h.UnixConn, maxTarget)
	if err != nil {
		return "", nil, err
	}
	defer file.Close()
	listener, err := net.FileListener(file)
	if _, ok := listener.(*net.TCPListener); err == nil && !ok {
		listener.Close()
		return "", nil, errMalformed
	}
	return string(message[min(1, len(message)):]), listener, err
}

func receiveFile(conn *net.UnixConn, size int) ([]byte, *os.File, error) {
	message, control := make([]byte, size), make([]byte, unix.CmsgLen(4)) // room for one; the kernel closes any others
	n, controlSize, _, _, err := conn.ReadMsgUnix(message, control)
	if err != nil || controlSize == 0 {
		return nil, nil, errors.Join(err, errMalformed)
	}
	header, data, _, err := unix.ParseOneSocketControlMessage(control[:controlSize])
	if err != nil {
		return nil, nil, err
	}
	fds, err := unix.ParseUnixRights(&unix.SocketControlMessage{Header: header, Data: data})
	if err != nil || len(fds) != 1 {
		return nil, nil, errMalformed
	}
	return message[:n], os.NewFile(uintptr(fds[0]), "from the guest"), nil
}
