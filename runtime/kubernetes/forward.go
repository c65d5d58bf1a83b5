package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	protocol "k8s.io/apimachinery/pkg/util/portforward"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/websocket"
	"k8s.io/klog/v2"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/sbx/sbx/internal/link"
)

// forwarder reaches ports on a Pod's loopback, as `kubectl port-forward` does. Unlike an attachment,
// that writes nothing to the Pod's log; unlike an exec, it needs no process that a command could kill.
type forwarder struct {
	socket  io.Closer // closing it ends all that is built on it, even if the other end is silent
	streams httpstream.Connection
	opened  int
}

// forward is one call to the API server.
func (b *Backend) forward(ctx context.Context, pod string) (*forwarder, error) {
	transport, holder, err := websocket.RoundTripperFor(b.rest)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(quiet(ctx), http.MethodGet, b.request(http.MethodGet, pods).Name(pod).SubResource("portforward").URL().String(), nil)
	if err := errors.Join(err, b.client.GetRateLimiter().Wait(ctx)); err != nil {
		return nil, err
	}
	socket, err := websocket.Negotiate(transport, holder, request, protocol.WebsocketsSPDYTunnelingPortForwardV1)
	if failure, failed := errors.AsType[*httpstream.UpgradeFailureError](err); failed {
		return nil, failure.Cause
	} else if err != nil {
		return nil, err
	}
	streams, err := spdy.NewClientConnection(portforward.NewTunnelingConnectionWithLogger(klog.Logger{}, socket))
	if err != nil {
		socket.Close()
		return nil, err
	}
	return &forwarder{socket: socket, streams: streams}, nil
}

// dial returns a connection to a guest that has greeted.
func (b *Backend) dial(ctx context.Context, pod string, port uint16) (io.ReadWriteCloser, error) {
	f, err := b.forward(ctx, pod)
	if err != nil {
		return nil, err
	}
	conn, err := f.open(ctx, port)
	if err != nil {
		f.Close()
	}
	return conn, err
}

// closedPort is a node's word that nothing listens. The forwarder can be used again after it.
type closedPort string

func (e closedPort) Error() string { return string(e) }

// open returns once a guest has greeted. Closing the connection closes f.
func (f *forwarder) open(ctx context.Context, port uint16) (io.ReadWriteCloser, error) {
	var conn io.ReadWriteCloser
	opened := make(chan error, 1)
	go func() { // which can wait half a minute for a stream, even on a connection that has closed
		var err error
		conn, err = f.greet(port)
		opened <- err
	}()
	select {
	case err := <-opened:
		return conn, err
	case <-f.streams.CloseChan():
		return nil, io.ErrUnexpectedEOF
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (f *forwarder) greet(port uint16) (io.ReadWriteCloser, error) {
	f.opened++
	stream := func(kind string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, fmt.Sprint(port))
		headers.Set(corev1.PortForwardRequestIDHeader, fmt.Sprint(f.opened))
		return f.streams.CreateStream(headers)
	}
	complaints, err := stream(corev1.StreamTypeError)
	if err != nil {
		return nil, err
	}
	data, err := stream(corev1.StreamTypeData)
	if err != nil {
		return nil, err
	}
	complaint := make(chan []byte, 1)
	go func() { // ends with the stream. It must be read, or its frames would hold up the others
		text, _ := io.ReadAll(complaints)
		complaint <- text
	}()
	if _, err = io.ReadFull(data, make([]byte, len(link.Greeting))); err == nil {
		return forwarded{data, f}, nil
	} else if text := <-complaint; len(text) > 0 {
		err = closedPort(printable(string(text)))
	}
	return nil, err
}

func (f *forwarder) Close() error {
	defer f.streams.Close() // which frees a reader of frames that is waiting to hand one over
	return f.socket.Close()
}

type forwarded struct {
	io.ReadWriter
	io.Closer
}
