package network

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"
)

const (
	dialTimeout = 30 * time.Second
	// nextAddressDelay is how long one address may stay silent before the next is tried beside it.
	nextAddressDelay = 300 * time.Millisecond
)

// Upstream is the proxy's way out. A nil field uses this machine's network.
type Upstream struct {
	Lookup       func(ctx context.Context, name string) ([]netip.Addr, error)
	Dial         func(ctx context.Context, addr netip.AddrPort) (net.Conn, error)
	OwnAddresses func() ([]netip.Addr, error)
}

func (u Upstream) withDefaults() Upstream {
	if u.Lookup == nil {
		u.Lookup = func(ctx context.Context, name string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
		}
	}
	if u.Dial == nil {
		u.Dial = func(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", addr.String())
		}
	}
	if u.OwnAddresses == nil {
		u.OwnAddresses = interfaceAddresses
	}
	return u
}

func interfaceAddresses() ([]netip.Addr, error) {
	assigned, err := net.InterfaceAddrs()
	var addrs []netip.Addr
	for _, a := range assigned {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			addrs = append(addrs, prefix.Addr())
		}
	}
	return addrs, err
}

// dial is the only way out of the proxy. It judges the name, resolves it once,
// judges every address and connects to one of those. A denial is a Decision.
func (p *Proxy) dial(ctx context.Context, t Target) (net.Conn, error) {
	if decision := p.filter.Judge(t); !decision.Allowed {
		return nil, decision
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()

	var own []netip.Addr
	addrs, pinned := p.filter.pinned[t.Host]
	if !pinned {
		var err error
		if addrs, err = p.resolve(ctx, t.Host); err != nil {
			return nil, err
		}
		if own, err = p.upstream.OwnAddresses(); err != nil {
			return nil, fmt.Errorf("list this machine's addresses: %w", err)
		}
	}
	for _, addr := range addrs {
		if decision := p.filter.judgeAddress(t, addr, own); !decision.Allowed {
			return nil, decision
		}
	}
	return p.dialFirst(ctx, addrs, t.Port)
}

func (p *Proxy) resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr}, nil
	}
	addrs, err := p.upstream.Lookup(ctx, host)
	if err == nil && len(addrs) == 0 {
		err = fmt.Errorf("%s has no address", host)
	}
	return addrs, err
}

// dialFirst returns the first connection that any of addrs accepts. Attempts
// overlap, so an unreachable address family costs only nextAddressDelay.
func (p *Proxy) dialFirst(ctx context.Context, addrs []netip.Addr, port uint16) (net.Conn, error) {
	dialHead := func(ctx context.Context) (net.Conn, error) {
		return p.upstream.Dial(ctx, netip.AddrPortFrom(addrs[0].Unmap(), port))
	}
	if len(addrs) == 1 {
		return dialHead(ctx)
	}
	ctx, won := context.WithCancel(ctx)
	defer won()
	delay, headDone := context.WithTimeout(ctx, nextAddressDelay)
	defer headDone()

	var other net.Conn
	otherDone := make(chan struct{})
	go func() {
		defer close(otherDone)
		if <-delay.Done(); ctx.Err() == nil {
			if other, _ = p.dialFirst(ctx, addrs[1:], port); other != nil {
				won()
			}
		}
	}()
	conn, err := dialHead(ctx)
	if err == nil {
		won()
	}
	headDone()
	<-otherDone
	switch {
	case other == nil:
		return conn, err
	case err != nil:
		return other, nil
	}
	other.Close()
	return conn, nil
}
