package link

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// OpenTunnel opens a connection to the proxy over the link.
func OpenTunnel(s *Session) (net.Conn, error) {
	stream, err := s.OpenStream()
	if err != nil {
		return nil, err
	}
	return newTunnel(stream), nil
}

// Tunnel turns a stream into a connection that can be half closed.
func Tunnel(stream net.Conn) net.Conn { return newTunnel(stream) }

// Tunnels returns the connections that the guest opens. Closing it closes s.
func Tunnels(s *Session) net.Listener { return tunnelListener{s} }

type tunnelListener struct{ *Session }

func (l tunnelListener) Accept() (net.Conn, error) {
	stream, err := l.AcceptStream()
	if err != nil {
		return nil, net.ErrClosed
	}
	return newTunnel(stream), nil
}

// tunnel gives a stream the two endings of a TCP connection, where yamux has
// one. Data travels in counted frames: an empty frame is a half-close, and the
// end of the stream means that the peer is gone.
type tunnel struct {
	net.Conn // the reading end of a pipe, for its deadlines
	stream   net.Conn
	peerGone atomic.Bool
	writing  sync.Mutex
}

func newTunnel(stream net.Conn) *tunnel {
	readEnd, writeEnd := net.Pipe()
	t := &tunnel{Conn: readEnd, stream: stream}
	go t.receive(writeEnd) // ends with the stream, and so with the session
	return t
}

func (t *tunnel) receive(to net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		var size uint32
		if binary.Read(t.stream, binary.BigEndian, &size) != nil || size == 0 {
			break
		}
		if _, err := io.CopyBuffer(to, io.LimitReader(t.stream, int64(size)), buffer); err != nil {
			break
		}
	}
	to.Close()
	_, _ = io.Copy(io.Discard, t.stream)
	t.peerGone.Store(true)
}

var errPeerGone = errors.New("the other end of the tunnel is closed")

func (t *tunnel) Write(p []byte) (int, error) {
	if t.peerGone.Load() {
		return 0, errPeerGone
	}
	if len(p) == 0 {
		return 0, nil
	}
	if err := t.writeFrame(p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (t *tunnel) writeFrame(p []byte) error {
	t.writing.Lock()
	defer t.writing.Unlock()
	_, err := t.stream.Write(append(binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(p)), uint32(len(p))), p...))
	return err
}

func (t *tunnel) CloseWrite() error { return t.writeFrame(nil) }

func (t *tunnel) Close() error {
	t.Conn.Close()
	return t.stream.Close()
}

// SetReadDeadline cannot fail once the peer has half-closed, as a pipe's would.
func (t *tunnel) SetReadDeadline(deadline time.Time) error {
	_ = t.Conn.SetReadDeadline(deadline)
	return nil
}

func (t *tunnel) SetWriteDeadline(deadline time.Time) error {
	return t.stream.SetWriteDeadline(deadline)
}

func (t *tunnel) SetDeadline(deadline time.Time) error {
	return errors.Join(t.SetReadDeadline(deadline), t.SetWriteDeadline(deadline))
}
