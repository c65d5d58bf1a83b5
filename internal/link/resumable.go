package link

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"sync"
	"time"
)

const (
	// resumeWindow is how many bytes can be sent and not yet read by the other end's user.
	resumeWindow = 2 << 20
	maxFrame     = 32<<10 - frameHeader
	frameHeader  = 12             // how much the sender has read, and the size of what follows
	farewell     = math.MaxUint32 // a size that means the sender has closed
	// A connection that misses missedBeats is dropped for another.
	maxBeat, missedBeats = 5 * time.Second, 3
	farewellWait         = time.Second
)

// ErrSilent means that the other end of a Resumable was not heard for as long as its patience.
var ErrSilent = errors.New("the link was silent")

var errProtocol = errors.New("the other end of the link has lost count")

// Resumable is one stream of bytes over any number of connections in a row. It keeps what it
// has sent until the other end has read that, so a connection that breaks loses nothing.
type Resumable struct {
	patience, beat time.Duration
	done           chan struct{} // closed once err is set
	carrying       sync.Mutex    // held for a connection's life

	mu              sync.Mutex
	changed         sync.Cond
	outbox          []byte // from the offset acked on
	acked, sent     uint64
	inbox           bytes.Buffer // up to the offset received
	received        uint64
	current         io.Closer
	heard, attached time.Time
	trouble         error // why the last attempt to connect failed
	beatDue         bool
	closing         bool
	err             error
}

func newResumable(patience time.Duration) *Resumable {
	r := &Resumable{patience: patience, beat: min(maxBeat, patience/(2*missedBeats)), done: make(chan struct{}), heard: time.Now()}
	r.changed.L = &r.mu
	go r.keepTime()
	return r
}

func (r *Resumable) keepTime() {
	for ticks := time.Tick(r.beat); ; {
		select {
		case <-r.done:
			return
		case <-ticks:
		}
		r.mu.Lock()
		silence, age, current, trouble := time.Since(r.heard), time.Since(r.attached), r.current, r.trouble
		r.beatDue = true
		r.changed.Broadcast()
		r.mu.Unlock()
		if silence >= r.patience {
			r.end(errors.Join(fmt.Errorf("%w for %s", ErrSilent, r.patience), trouble))
		} else if current != nil && min(silence, age) > missedBeats*r.beat {
			current.Close()
		}
	}
}

// Done is closed when the link has ended for good.
func (r *Resumable) Done() <-chan struct{} { return r.done }

// Err says why it has: io.EOF if the other end closed it. Until then it is why the last attempt to connect failed, if it did.
func (r *Resumable) Err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err == nil {
		return r.trouble
	}
	return r.err
}

func (r *Resumable) end(cause error) {
	r.mu.Lock()
	current := r.current
	if r.err == nil {
		r.err = cause
		close(r.done)
		r.changed.Broadcast()
	}
	r.mu.Unlock()
	if current != nil {
		current.Close()
	}
}

func (r *Resumable) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.inbox.Len() == 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.changed.Wait()
	}
	r.changed.Broadcast()
	return r.inbox.Read(p)
}

func (r *Resumable) Write(p []byte) (n int, _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for n < len(p) {
		switch room := min(len(p)-n, resumeWindow-len(r.outbox)); {
		case r.err != nil:
			return n, r.err
		case r.closing:
			return n, net.ErrClosed
		case room == 0:
			r.changed.Wait()
		default:
			r.outbox, n = append(r.outbox, p[n:n+room]...), n+room
			r.changed.Broadcast()
		}
	}
	return n, nil
}

// Close sends the rest and tells the other end, if that takes no more than a moment.
func (r *Resumable) Close() error {
	r.mu.Lock()
	r.closing = true
	r.changed.Broadcast()
	r.mu.Unlock()
	select {
	case <-r.done:
	case <-time.After(farewellWait):
	}
	r.end(net.ErrClosed)
	return nil
}

// carry moves the link to conn, and returns when that has broken or been replaced.
func (r *Resumable) carry(conn io.ReadWriteCloser) error {
	defer conn.Close()
	r.mu.Lock()
	earlier, ended := r.current, r.err
	r.current, r.attached = conn, time.Now()
	r.mu.Unlock()
	if ended != nil {
		return ended
	} else if earlier != nil {
		earlier.Close()
	}
	r.carrying.Lock()
	defer r.carrying.Unlock()

	// Each end starts by saying how much it has, and the other goes on from there.
	var sending sync.WaitGroup
	var resumed, broken bool
	sending.Go(func() {
		if r.send(conn, &resumed, &broken) != nil {
			conn.Close()
		}
	})
	err := r.receive(conn, &resumed)
	conn.Close()
	r.mu.Lock()
	broken = true
	r.changed.Broadcast()
	hungUp := r.closing && r.sent > r.acked+uint64(len(r.outbox))
	r.mu.Unlock()
	if sending.Wait(); errors.Is(err, errProtocol) {
		r.end(err)
	} else if hungUp {
		r.end(net.ErrClosed)
	}
	return err
}

// send has resumed and broken under r.mu.
func (r *Resumable) send(conn io.Writer, resumed, broken *bool) error {
	r.mu.Lock()
	frame := binary.BigEndian.AppendUint64(make([]byte, 0, frameHeader+maxFrame), r.received)
	r.mu.Unlock()
	for told := uint64(0); ; {
		if _, err := conn.Write(frame); err != nil {
			return err
		}
		r.mu.Lock()
		read := func() uint64 { return r.received - uint64(r.inbox.Len()) }
		written := func() uint64 { return r.acked + uint64(len(r.outbox)) }
		for !*broken && (!*resumed || r.sent > written() || r.sent == written() && !r.closing && !r.beatDue && read()-told < resumeWindow/4) {
			r.changed.Wait()
		}
		if *broken {
			r.mu.Unlock()
			return nil
		}
		data := r.outbox[r.sent-r.acked:]
		data, told, r.beatDue = data[:min(len(data), maxFrame)], read(), false
		size := uint32(len(data))
		if r.sent += uint64(size); size == 0 && r.closing {
			size, r.sent = farewell, r.sent+1 // which counts as a byte
		}
		frame = append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(frame[:0], told), size), data...)
		r.mu.Unlock()
	}
}

func (r *Resumable) receive(conn io.ReadWriter, resumed *bool) error {
	buffer := make([]byte, maxFrame)
	if _, err := io.ReadFull(conn, buffer[:8]); err != nil {
		return err
	}
	r.mu.Lock()
	from := binary.BigEndian.Uint64(buffer)
	if *resumed = r.acked <= from && from <= r.acked+uint64(len(r.outbox)); !*resumed {
		r.mu.Unlock()
		return errProtocol
	}
	r.sent, r.trouble, r.beatDue = from, nil, true
	r.changed.Broadcast()
	r.mu.Unlock()
	for {
		if _, err := io.ReadFull(conn, buffer[:frameHeader]); err != nil {
			return err
		}
		read, size := binary.BigEndian.Uint64(buffer), binary.BigEndian.Uint32(buffer[8:])
		if size == farewell {
			if !r.isClosing() {
				_, _ = conn.Write(buffer[:frameHeader]) // the answer, which spares the other end its wait
			}
			r.end(io.EOF)
			return io.EOF
		} else if size > maxFrame {
			return errProtocol
		} else if _, err := io.ReadFull(conn, buffer[:size]); err != nil {
			return err
		} else if !r.take(read, buffer[:size]) {
			return errProtocol
		}
	}
}

func (r *Resumable) isClosing() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.closing
}

// take reports whether a frame keeps to the window.
func (r *Resumable) take(read uint64, data []byte) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if read < r.acked || read > min(r.sent, r.acked+uint64(len(r.outbox))) || r.inbox.Len()+len(data) > resumeWindow {
		return false
	}
	r.outbox, r.acked = r.outbox[read-r.acked:], read
	r.inbox.Write(data)
	r.received, r.heard = r.received+uint64(len(data)), time.Now()
	r.changed.Broadcast()
	return true
}
