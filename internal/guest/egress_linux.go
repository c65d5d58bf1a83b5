package guest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/relay"
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// egress opens the sandbox's ways to the proxy, for the rest of the guest's life.
func (g *guest) egress(request *link.Egress) (reply link.Reply, err error) {
	ctx, way := context.Background(), relay.Relay{Dial: g.openTunnel}
	forwards := &relay.Loopback{Dial: way.Dial}
	direct := forwards
	switch pod := request.RelayPod; {
	case pod != nil:
		way = relay.Relay{Dial: dialer(pod.Proxy), Secret: pod.Secret}
		if err := proveNetworkPolicy(way, netip.AddrPortFrom(pod.Proxy.Addr(), link.CanaryPort)); err != nil {
			return reply, err
		}
		direct = &relay.Loopback{Dial: way.Dial, Secret: way.Secret}
	case request.Relay.IsValid():
		direct.Dial = dialer(request.Relay)
	case request.HandOver && g.handover != nil:
		direct.HandOver = g.handover.Send
	}
	if err := direct.ServeDNS(ctx, netip.AddrPortFrom(loopback, 53)); err != nil {
		return reply, fmt.Errorf("start the resolver: %w", err)
	}
	for _, port := range request.Forwards {
		if err := forwards.Forward(ctx, port); err != nil {
			return reply, fmt.Errorf("--forward %d: %w", port, err)
		}
	}
	for _, name := range request.Names {
		if _, err := direct.Resolve(ctx, name, true); err != nil {
			return reply, fmt.Errorf("give %s its address: %w", name, err)
		}
	}
	if !request.Listen {
		return reply, nil
	}
	// The kernel picks the port, which leaves every well-known one to the command.
	listener, err := relay.Listen(netip.AddrPortFrom(loopback, 0))
	if err != nil {
		return reply, err
	}
	if reply.Proxy = listener.Addr().(*net.TCPAddr).AddrPort(); direct.HandOver != nil {
		defer listener.Close()
		return reply, direct.HandOver("", listener)
	}
	go way.Serve(ctx, listener)
	return reply, nil
}

// relay makes the guest the relay.
func (g *guest) relay(request *link.Relay) (netip.AddrPort, error) {
	if err := errors.Join(proveProcess(), limitProcesses(request.Pids)); err != nil {
		return netip.AddrPort{}, err
	}
	r := relay.Relay{Secret: request.Secret, Peers: request.Listen.Masked(), Dial: dialer(request.Proxy)}
	if !request.Proxy.IsValid() || r.Probe(context.Background()) != nil {
		r.Dial = g.openTunnel
	}
	listener, err := relay.Listen(netip.AddrPortFrom(request.Listen.Addr(), 0))
	if err != nil {
		return netip.AddrPort{}, err
	}
	go r.Serve(context.Background(), listener)
	return listener.Addr().(*net.TCPAddr).AddrPort(), nil
}

func (g *guest) openTunnel(context.Context) (net.Conn, error) { return link.OpenTunnel(g.session) }

func dialer(addr netip.AddrPort) func(context.Context) (net.Conn, error) {
	return func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", addr.String())
	}
}

// admit joins a connection from the host to a server on the sandbox's loopback.
func admit(client net.Conn, port uint16) {
	defer client.Close()
	for _, addr := range []netip.Addr{loopback, netip.IPv6Loopback()} {
		if server, err := dialer(netip.AddrPortFrom(addr, port))(context.Background()); err == nil {
			network.Splice(context.Background(), client, server)
			return
		}
	}
}
