package network

import (
	"cmp"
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
	// optionalLookupTimeout bounds the wait for a resolver that may know no outside names.
	optionalLookupTimeout = 2 * time.Second
	maxLookups            = 1000
)

// Upstream is the proxy's way out. A nil field uses this machine's network.
type Upstream struct {
	Lookup       func(ctx context.Context, name string) ([]netip.Addr, error)
	Dial         func(ctx context.Context, addr netip.AddrPort) (net.Conn, error)
	OwnAddresses func() ([]netip.Addr, error)
	Remember     time.Duration // how long a lookup counts; 0 means 5 seconds
}

func (u Upstream) withDefaults() Upstream {
	u.Remember = cmp.Or(u.Remember, 5*time.Second)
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

// dial is the only way out of the proxy for a sandbox. It judges the name, resolves it
// once, judges every address and connects to one of those. A denial is a Decision.
func (p *Proxy) dial(ctx context.Context, t Target) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if address := p.filter.Load().forwardOf(t); address != "" {
		outside, _ := parseTarget(address, 0)
		return p.dialUnjudged(ctx, outside)
	}
	company := p.companyFor("https", t)
	addrs, err := p.vet(ctx, t, company != nil)
	switch {
	case err != nil:
		return nil, err
	case company != nil:
		return p.tunnelThrough(ctx, company, t)
	}
	return p.dialFirst(ctx, addrs, t.Port)
}

// vet returns a target's addresses if it and all of them are allowed. Behind a company proxy, a name may well have none here.
func (p *Proxy) vet(ctx context.Context, t Target, viaCompany bool) ([]netip.Addr, error) {
	filter := p.filter.Load()
	if decision := filter.Judge(t); !decision.Allowed {
		return nil, decision
	} else if decision.Rule == byForward {
		return nil, nil
	}
	found := lookup{addrs: filter.pinned[t.Host]}
	if found.addrs == nil {
		if found = p.lookUp(ctx, t.Host, viaCompany); found.err != nil {
			return nil, found.err
		}
	}
	for _, addr := range found.addrs {
		if decision := filter.judgeAddress(t, addr, found.own); !decision.Allowed {
			return nil, decision
		}
	}
	return found.addrs, nil
}

// lookup is a name's addresses, with this machine's own at that time.
type lookup struct {
	addrs, own []netip.Addr
	err        error
	expires    time.Time
}

// lookUp remembers an answer briefly, which spares a burst of connections most of their cost.
func (p *Proxy) lookUp(ctx context.Context, host string, optional bool) (found lookup) {
	p.mu.Lock()
	found = p.lookups[host]
	p.mu.Unlock()
	if time.Now().Before(found.expires) && (optional || found.addrs != nil) {
		return found
	}
	if optional {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, optionalLookupTimeout)
		defer cancel()
	}
	if found.addrs, found.err = p.resolve(ctx, host); found.err != nil && !optional {
		return found
	}
	if found.own, found.err = p.Upstream.OwnAddresses(); found.err != nil {
		return lookup{err: fmt.Errorf("list this machine's addresses: %w", found.err)}
	}
	found.expires = time.Now().Add(p.Upstream.Remember)
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.lookups) >= maxLookups {
		clear(p.lookups)
	}
	p.lookups[host] = found
	return found
}

// dialUnjudged connects to a place that the operator named.
func (p *Proxy) dialUnjudged(ctx context.Context, t Target) (net.Conn, error) {
	addrs, err := p.resolve(ctx, t.Host)
	if err != nil {
		return nil, err
	}
	return p.dialFirst(ctx, addrs, t.Port)
}

func (p *Proxy) resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr}, nil
	}
	if host == Localhost {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, nil
	}
	addrs, err := p.Upstream.Lookup(ctx, host)
	if err == nil && len(addrs) == 0 {
		err = fmt.Errorf("%s has no address", host)
	}
	return addrs, err
}

// dialFirst returns the first connection that any of addrs accepts. Attempts
// overlap, so an unreachable address family costs only nextAddressDelay.
func (p *Proxy) dialFirst(ctx context.Context, addrs []netip.Addr, port uint16) (net.Conn, error) {
	dialHead := func(ctx context.Context) (net.Conn, error) {
		return p.Upstream.Dial(ctx, netip.AddrPortFrom(addrs[0].Unmap(), port))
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
