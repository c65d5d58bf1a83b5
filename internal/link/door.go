package link

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"slices"
	"time"
)

// Ports of a Pod. Nothing in use has them, so every usual port is left to the command.
const (
	GuestPort  = 1 // on loopback, for the link
	LoaderPort = 4 // the same, while the files arrive
	ProxyPort  = 2 // the relay's
	CanaryPort = 3 // the relay listens there too, and a worker's NetworkPolicy does not allow it
)

const (
	// knockTimeout is how long a connection has to present the Key.
	knockTimeout = 10 * time.Second
	maxKnocking  = 64
	maxRedial    = 5 * time.Second
)

// Greeting is what a guest sends first on each connection.
const Greeting = "sbx"

// Key opens a guest's door. The guest has only its Digest, which anyone may see.
type Key [32]byte

// NewKey returns a random one.
func NewKey() (k Key) {
	rand.Read(k[:])
	return k
}

// Digest is what a guest knows a key by.
func (k Key) Digest() string { return fmt.Sprintf("%x", sha256.Sum256(k[:])) }

// reversed is what a rescuer presents.
func (k Key) reversed() Key {
	slices.Reverse(k[:])
	return k
}

// Rescue asks a guest that has greeted, and whose host has died, to end its commands and send a whole folder as a gzipped tar archive.
func Rescue(conn io.Writer, key Key, folder Tracked) error {
	key = key.reversed()
	if _, err := conn.Write(key[:]); err != nil {
		return err
	}
	return Send(conn, folder)
}

// Dial returns the host's end of a link at once, and connects whenever it has no connection. It ends with ctx, with its cause.
// connect must have read the Greeting.
func Dial(ctx context.Context, key Key, patience time.Duration, connect func(context.Context) (io.ReadWriteCloser, error)) *Resumable {
	r := newResumable(patience)
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		select {
		case <-r.done:
			cancel(nil)
		case <-ctx.Done():
			r.end(context.Cause(ctx))
		}
	}()
	go func() {
		for pause := time.Duration(0); ctx.Err() == nil; {
			attempt, giveUp := context.WithTimeout(ctx, 2*missedBeats*r.beat)
			conn, err := connect(attempt)
			giveUp()
			began := time.Now()
			if err == nil {
				_, _ = conn.Write(key[:]) // or carry fails too
				err = r.carry(conn)
			}
			r.mu.Lock()
			if r.trouble = err; r.heard.After(began) {
				pause = 0
			}
			r.mu.Unlock()
			pause = min(2*pause+20*time.Millisecond, maxRedial, patience/10)
			select {
			case <-time.After(pause/2 + mathrand.N(pause)): // so that a fleet does not come back all at once
			case <-ctx.Done():
			}
		}
	}()
	return r
}

// Await returns the guest's end of a link at once. A connection from l that presents the key takes it over. It closes l when it ends.
// rescue answers a call of Rescue, and the link's patience does not run out meanwhile.
func Await(l net.Listener, digest string, patience time.Duration, rescue func(Tracked, io.Writer)) *Resumable {
	r := newResumable(patience)
	go func() {
		<-r.done
		l.Close()
	}()
	go func() {
		for knocking := make(chan struct{}, maxKnocking); ; {
			conn, err := l.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(10 * time.Millisecond) // out of descriptors, until a connection ends
				continue
			}
			knocking <- struct{}{}
			go func() {
				defer conn.Close()
				var key Key
				_ = conn.SetDeadline(time.Now().Add(knockTimeout))
				_, _ = io.WriteString(conn, Greeting) // or reading fails too
				_, err := io.ReadFull(conn, key[:])
				switch <-knocking; {
				case err != nil || conn.SetDeadline(time.Time{}) != nil:
				case key.Digest() == digest:
					_ = r.carry(conn) // the host comes again
				case key.reversed().Digest() == digest:
					if folder, err := Receive[Tracked](conn, MaxHostMessage); err == nil {
						rescue(folder, io.MultiWriter(conn, signOfLife{r}))
					}
				}
			}()
		}
	}()
	return r
}

// signOfLife counts each write as word from the other end.
type signOfLife struct{ *Resumable }

func (s signOfLife) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard = time.Now()
	return len(p), nil
}
