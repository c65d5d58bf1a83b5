// Package relay is the sandbox's side of egress: it takes a command's proxy
// connections and hands them to the filtering proxy outside. It decides nothing.
package relay

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sbx/sbx/network"
)

// probeTimeout bounds the wait for a proxy behind a firewall that drops packets.
const probeTimeout = 2 * time.Second

// Relay forwards connections to the proxy.
type Relay struct {
	Dial   func(context.Context) (net.Conn, error) // connects to the proxy
	Secret string                                  // when set, added to each connection's first request
	Peers  netip.Prefix                            // when set, the only addresses that are served
}

// Serve forwards l's connections until ctx is done, then closes them and l.
func (r Relay) Serve(ctx context.Context, l net.Listener) {
	Accept(ctx, l, func(client net.Conn) { r.forward(ctx, client) })
}

// Accept serves each of l's connections and closes it, until ctx is done and all have been served. It closes l.
func Accept(ctx context.Context, l net.Listener, serve func(net.Conn)) {
	var wg sync.WaitGroup
	defer wg.Wait()
	context.AfterFunc(ctx, func() { l.Close() })
	slots := make(chan struct{}, network.MaxConnections+1) // the one more gets the proxy's refusal
	for ctx.Err() == nil {
		client, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, until a connection ends
			continue
		}
		slots <- struct{}{}
		wg.Go(func() {
			defer func() { <-slots }()
			defer client.Close()
			serve(client)
		})
	}
}

func (r Relay) forward(ctx context.Context, client net.Conn) {
	if peer, _ := netip.ParseAddrPort(client.RemoteAddr().String()); r.Peers.IsValid() && !r.Peers.Contains(peer.Addr()) {
		return
	}
	proxy, err := r.Dial(ctx)
	if err != nil {
		return
	}
	var total atomic.Int64
	network.Join(ctx, client, proxy, &total, func() error {
		if err := r.authorize(proxy, client); err != nil {
			return err
		}
		return network.Copy(proxy, client, &total)
	})
}

// authorize copies the request line and puts the secret right behind it, where
// nothing that the client sends can turn it into part of a URL, a field or a body.
func (r Relay) authorize(proxy io.Writer, client io.Reader) error {
	if r.Secret == "" {
		return nil
	}
	reader := bufio.NewReader(io.LimitReader(client, network.MaxHeadBytes))
	line, err := reader.ReadBytes('\n')
	if err != nil {
		return err
	}
	rest, _ := reader.Peek(reader.Buffered())
	_, err = fmt.Fprintf(proxy, "%s%s: Bearer %s\r\n%s", line, network.AuthorizationHeader, r.Secret, rest)
	return err
}

// Probe reports whether the proxy answers and accepts the secret.
func (r Relay) Probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	proxy, err := r.Dial(ctx)
	if err != nil {
		return err
	}
	defer proxy.Close()
	context.AfterFunc(ctx, func() { proxy.Close() })
	if err := r.authorize(proxy, strings.NewReader("OPTIONS / HTTP/1.0\r\n\r\n")); err != nil {
		return err
	}
	resp, err := http.ReadResponse(bufio.NewReader(proxy), nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusNoContent {
		return fmt.Errorf("the proxy answered %s", resp.Status)
	}
	return nil
}
