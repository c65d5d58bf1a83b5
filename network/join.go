package network

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// probeInterval is how often a peer that has stopped sending is checked for life.
const probeInterval = time.Second

// Join carries bytes both ways until both directions end, either fails or ctx
// is done, and closes both connections. send copies from client to origin; the
// end of one direction is passed on as a half-close. received counts the other direction.
func Join(ctx context.Context, client, origin net.Conn, received *atomic.Int64, send func() error) {
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	closeBoth := sync.OnceFunc(func() {
		client.Close()
		origin.Close()
	})
	defer closeBoth()
	context.AfterFunc(ctx, closeBoth)

	var first sync.Once
	carry := func(to, from net.Conn, copyAll func() error) {
		defer abort()
		if copyAll() != nil || closeWrite(to) != nil {
			return
		}
		isFirst := false
		first.Do(func() { isFirst = true })
		if isFirst {
			awaitDeath(ctx, from)
		}
	}
	var wg sync.WaitGroup
	wg.Go(func() { carry(origin, client, send) })
	carry(client, origin, func() error { return Copy(client, origin, received) })
	wg.Wait()
}

// Splice is Join for two connections whose bytes nobody looks at.
func Splice(ctx context.Context, client, origin net.Conn) {
	var total atomic.Int64
	Join(ctx, client, origin, &total, func() error { return Copy(origin, client, &total) })
}

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}

// awaitDeath returns when ctx is done or conn's peer is gone. An end of input
// cannot tell a half-close from a peer that left, but TCP keep-alive can, and an
// empty write collects its finding.
func awaitDeath(ctx context.Context, conn net.Conn) {
	probe := time.NewTicker(probeInterval)
	defer probe.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-probe.C:
			if _, err := conn.Write(nil); err != nil {
				return
			}
		}
	}
}
