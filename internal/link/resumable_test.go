package link

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// wires is a listener for connections in memory.
type wires struct {
	net.Listener
	conns  chan net.Conn
	closed chan struct{}
}

func newWires() *wires { return &wires{conns: make(chan net.Conn), closed: make(chan struct{})} }

func (w *wires) Close() error {
	close(w.closed)
	return nil
}

func (w *wires) Accept() (net.Conn, error) {
	select {
	case conn := <-w.conns:
		return conn, nil
	case <-w.closed:
		return nil, net.ErrClosed
	}
}

func (w *wires) connect(context.Context) (io.ReadWriteCloser, error) {
	near, far := net.Pipe()
	select {
	case w.conns <- far:
		_, err := io.ReadFull(near, make([]byte, len(Greeting)))
		return near, err
	case <-w.closed:
		return nil, net.ErrClosed
	}
}

// brittle breaks in the middle of a write once it has carried enough.
type brittle struct {
	io.ReadWriteCloser
	left int
}

func (b *brittle) Write(p []byte) (int, error) {
	n, err := b.ReadWriteCloser.Write(p[:min(len(p), b.left)])
	if b.left -= n; b.left == 0 {
		return n, errors.Join(io.ErrClosedPipe, b.Close())
	}
	return n, err
}

func TestResumableLosesNothing(t *testing.T) {
	w, key, random, breaks := newWires(), NewKey(), rand.New(rand.NewPCG(1, 2)), atomic.Int32{}
	guest := Await(w, key.Digest(), time.Minute, nil)
	host := Dial(t.Context(), key, time.Minute, func(ctx context.Context) (io.ReadWriteCloser, error) {
		conn, err := w.connect(ctx)
		breaks.Add(1)
		return &brittle{conn, 1 + random.IntN(400_000)}, err
	})
	sent := make([]byte, 3*resumeWindow)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	var wg sync.WaitGroup
	wg.Go(func() { _, _ = io.Copy(guest, guest) })
	wg.Go(func() { _, _ = host.Write(sent) })
	got := make([]byte, len(sent))
	if _, err := io.ReadFull(host, got); err != nil || !bytes.Equal(got, sent) || breaks.Load() < 20 {
		t.Errorf("after %d connections: %v, equal: %v", breaks.Load(), err, bytes.Equal(got, sent))
	}
	host.Close()
	guest.Close()
	wg.Wait()
}

// deaf takes everything and delivers nothing, as a connection does whose route has gone.
type deaf struct {
	io.ReadWriteCloser
	on *atomic.Bool
}

func (d deaf) Write(p []byte) (int, error) {
	if d.on.Load() {
		return len(p), nil
	}
	return d.ReadWriteCloser.Write(p)
}

func TestResumablePatience(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, key, cut := newWires(), NewKey(), new(atomic.Bool)
		guest := Await(w, key.Digest(), 5*time.Minute, nil)
		stranger := Dial(t.Context(), NewKey(), time.Minute, w.connect)
		host := Dial(t.Context(), key, 5*time.Minute, func(ctx context.Context) (io.ReadWriteCloser, error) {
			conn, err := w.connect(ctx)
			return deaf{conn, cut}, err
		})
		_, _ = stranger.Write([]byte("wrong"))
		time.Sleep(time.Hour) // idle
		cut.Store(true)
		_, _ = host.Write([]byte("right"))
		time.Sleep(4 * time.Minute)
		cut.Store(false)
		got := make([]byte, 10)
		if n, err := guest.Read(got); string(got[:n]) != "right" || !errors.Is(stranger.Err(), ErrSilent) {
			t.Fatalf("got %q, %v; the stranger %v", got[:n], err, stranger.Err())
		}
		cut.Store(true)
		began := time.Now()
		if _, err := guest.Read(got); !errors.Is(err, ErrSilent) || time.Since(began) > 5*time.Minute+maxBeat {
			t.Errorf("after %s: %v", time.Since(began), err)
		}
		<-host.Done()
	})
}

func TestResumableCloseDeliversTheRest(t *testing.T) {
	w, key := newWires(), NewKey()
	guest, host := Await(w, key.Digest(), time.Minute, nil), Dial(t.Context(), key, time.Minute, w.connect)
	_, _ = host.Write([]byte("last"))
	host.Close()
	if got, err := io.ReadAll(guest); string(got) != "last" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func FuzzResumable(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x00\x00\x00\x01" + "\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x02hi"))
	f.Add([]byte("\x00\x00\x00\x00\x00\x00\x00\x00" + "\xff\x00\x00\x00\x00\x00\x00\x00\xff\xff\xff\xfe"))
	f.Fuzz(func(t *testing.T, wire []byte) {
		r := newResumable(time.Minute)
		_, _ = r.Write([]byte("sent"))
		_ = r.carry(Pipe{bytes.NewReader(wire), discard{}})
		r.end(io.EOF)
		if got, _ := io.ReadAll(r); len(got) > len(wire) || r.acked > 4 {
			t.Fatalf("%d bytes gave %d, and %d are acknowledged", len(wire), len(got), r.acked)
		}
	})
}

type discard struct{}

func (discard) Write(p []byte) (int, error) { return len(p), nil }
func (discard) Close() error                { return nil }
