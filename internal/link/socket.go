package link

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Socket is a Unix socket that takes one connection, the guest's.
type Socket struct {
	dir      *os.File
	listener *net.UnixListener
}

// Listen creates the socket at path, however long. It works on Linux only.
// Everyone who can reach the folder can connect.
func Listen(path string) (*Socket, error) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	short := fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)) // an address holds 107 bytes
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: short})
	if err != nil {
		dir.Close()
		return nil, err
	}
	s := &Socket{dir, listener}
	if err := os.Chmod(path, 0o666); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close removes the socket. It may be called again.
func (s *Socket) Close() error {
	s.listener.Close()
	s.dir.Close()
	return nil
}

// Accept waits for the guest and closes s. It also returns the TCP listener
// that the guest made inside the sandbox, which the caller must close.
func (s *Socket) Accept(ctx context.Context) (net.Conn, *net.TCPListener, error) {
	defer s.Close()
	defer context.AfterFunc(ctx, func() { s.listener.Close() })()
	conn, err := s.listener.AcceptUnix()
	if err != nil {
		return nil, nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	listener, err := receiveListener(conn)
	if err != nil {
		conn.Close()
		return nil, nil, err
	}
	return conn, listener, nil
}

// receiveListener returns nil if the guest's greeting carries no descriptor.
func receiveListener(conn *net.UnixConn) (*net.TCPListener, error) {
	control := make([]byte, unix.CmsgLen(4)) // room for one; the kernel closes any others
	_, size, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil || size == 0 {
		return nil, err
	}
	header, data, _, err := unix.ParseOneSocketControlMessage(control[:size])
	if err != nil {
		return nil, err
	}
	fds, err := unix.ParseUnixRights(&unix.SocketControlMessage{Header: header, Data: data})
	if err != nil || len(fds) != 1 {
		return nil, errors.New("the guest's greeting is malformed")
	}
	file := os.NewFile(uintptr(fds[0]), "egress")
	defer file.Close()
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	tcp, ok := listener.(*net.TCPListener)
	if !ok {
		listener.Close()
		return nil, errors.New("the guest did not send a TCP listener")
	}
	return tcp, nil
}

// Dial connects the guest to the socket at path and hands over listener, if not nil.
func Dial(path string, listener *os.File) (net.Conn, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	var control []byte
	if listener != nil {
		control = unix.UnixRights(int(listener.Fd()))
	}
	if _, _, err := conn.WriteMsgUnix([]byte{Version}, control, nil); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}
