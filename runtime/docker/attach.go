package docker

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"
)

// attachment is a container's stdin and stdout. It keeps the start of stderr.
type attachment struct {
	*io.PipeReader
	conn   types.HijackedResponse
	stderr headWriter
	ended  chan struct{}
}

func (b *Backend) attach(ctx context.Context, name string) (*attachment, error) {
	// The client ignores ctx during this call, so it runs aside and cleans up after itself if it comes late.
	attached, failed := make(chan types.HijackedResponse), make(chan error, 1)
	go func() {
		conn, err := b.client.ContainerAttach(ctx, name, container.AttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
		if err != nil {
			failed <- err
			return
		}
		select {
		case attached <- conn:
		case <-ctx.Done():
			conn.Close()
		}
	}()

	select {
	case conn := <-attached:
		stdout, w := io.Pipe()
		a := &attachment{PipeReader: stdout, conn: conn, ended: make(chan struct{})}
		go func() {
			defer close(a.ended)
			_, err := stdcopy.StdCopy(w, &a.stderr, conn.Reader)
			w.CloseWithError(err)
		}()
		return a, nil
	case err := <-failed:
		return nil, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (a *attachment) Write(p []byte) (int, error) { return a.conn.Conn.Write(p) }

func (a *attachment) Close() error {
	a.conn.Close()
	a.PipeReader.Close()
	<-a.ended
	return nil
}

// lastWords returns what an ended guest wrote to stderr, ready to append to a message.
func (a *attachment) lastWords(ctx context.Context) string {
	select {
	case <-a.ended:
		if words := strings.TrimSpace(string(a.stderr)); words != "" {
			return fmt.Sprintf(", saying %q", words)
		}
	case <-ctx.Done():
	}
	return ""
}

// headWriter keeps the first bytes written to it.
type headWriter []byte

func (w *headWriter) Write(p []byte) (int, error) {
	const limit = 500
	*w = append(*w, p[:min(len(p), limit-len(*w))]...)
	return len(p), nil
}
