// Package link is the protocol between sbx and the guest in a sandbox: streams
// multiplexed over one connection, with bounded JSON messages on some of them.
//
// The host opens a stream and sends a Request. Most get one Reply.
// After Exec the host opens three more streams (stdin, stdout, stderr), sends
// Controls and receives Events. A stream that the guest opens is a Tunnel.
package link

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/hashicorp/yamux"
)

// Version changes with every change to the protocol. Both ends must have the same.
const Version = 1

// silenceLimit is how long a remote link may stay silent before both ends give it up.
const silenceLimit = time.Minute

// Size limits of one message. The host's carry a command line; the guest's are untrusted.
const (
	MaxHostMessage  = 16 << 20
	MaxGuestMessage = 64 << 10
	MaxRelayMessage = 1 << 20
)

// Window is how many bytes of a stream can be under way. More costs memory and gains no speed.
const Window = 256 << 10

// Session is one end of a link.
type Session = yamux.Session

// Host starts the host's end on conn. A remote link ends after silenceLimit; a
// local one only when it closes, so a suspended sbx keeps its sandbox.
func Host(conn io.ReadWriteCloser, remote bool) (*Session, error) {
	return yamux.Client(conn, config(remote))
}

// Guest starts the guest's end on conn.
func Guest(conn io.ReadWriteCloser, remote bool) (*Session, error) {
	return yamux.Server(conn, config(remote))
}

func config(remote bool) *yamux.Config {
	c := &yamux.Config{
		AcceptBacklog:          64,
		MaxStreamWindowSize:    Window,
		EnableKeepAlive:        remote,
		KeepAliveInterval:      silenceLimit / 4,
		ConnectionWriteTimeout: math.MaxInt64,
		LogOutput:              io.Discard,
	}
	if remote {
		c.ConnectionWriteTimeout = silenceLimit - c.KeepAliveInterval
	}
	return c
}

// Send writes one message.
func Send(w io.Writer, message any) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	if len(body) > MaxHostMessage {
		return fmt.Errorf("a message of %d bytes is past the link's limit of %d", len(body), MaxHostMessage)
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))
	return err
}

// Receive reads one message of at most limit bytes.
func Receive[T any](r io.Reader, limit uint32) (message T, err error) {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return message, err
	}
	if size > limit {
		return message, fmt.Errorf("a message of %d bytes is past the link's limit of %d", size, limit)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return message, err
	}
	return message, json.Unmarshal(body, &message)
}

// Pipe joins a reader and a writer into the connection that a link needs.
type Pipe struct {
	io.Reader
	io.WriteCloser
}
