package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/runtime"
)

const (
	// maxListeners bounds what a guest can hand over.
	maxListeners = 8192
	// maxListedNames bounds the hosts that get a line in /etc/hosts.
	maxListedNames = 256
)

// startEgress starts the proxy and the sandbox's ways to it, and returns its address inside, if it has one. Even with
// nothing allowed there is a resolver, so that a denial explains itself and `sbx allow` can lift it.
func (s *Sandbox) startEgress(ctx context.Context, p planning, handover *link.Handover) (proxy netip.AddrPort, err error) {
	log, err := p.host.createLog(p.runID)
	if err != nil {
		return proxy, runtime.Errorf(runtime.ErrUnavailable, "cannot start the run's record: %w; free some space, or point XDG_STATE_HOME elsewhere", err)
	}
	s.log = Log{p.runID, log.Name()}
	s.undo.pushClose(log)
	if p.policy.Network == Open {
		return proxy, nil
	}
	config := p.access.Config
	if config.Log, config.RunID = log, p.runID; p.egress == EgressRelay && !p.engine.Cluster {
		config.Secret = rand.Text()
	}
	s.proxy = network.NewProxy(config)
	s.undo.push(func() error {
		if err := s.proxy.Close(); err != nil {
			return fmt.Errorf("the record of the run's connections is incomplete: %w", err)
		}
		return nil
	})

	request := &link.Egress{Listen: p.egress != "", Forwards: config.Filter.Forwards(), Names: s.plan.names}
	if config.Secret != "" {
		request.Listen = false
		request.Relay, err = s.startRelay(ctx, p.engine.Remote)
	} else if s.proxy.Serve(link.Tunnels(s.session)); p.egress == EgressRelay {
		config.Secret = rand.Text()
		request.RelayPod, err = s.startRemoteProxy(ctx, config)
	} else if request.HandOver = handover != nil && p.egress != EgressLink; request.HandOver {
		s.takeListeners(handover)
	}
	if err != nil {
		return proxy, err
	}
	reply, err := ask(ctx, s.session, link.Request{Egress: request})
	if request.Relay.IsValid() {
		return request.Relay, err
	}
	return reply.Proxy, err
}

func (s *Sandbox) takeListeners(handover *link.Handover) {
	var taking sync.WaitGroup
	taking.Go(func() {
		defer handover.Close()
		for range maxListeners {
			if target, listener, err := handover.Receive(); err != nil {
				return
			} else if target == "" {
				s.proxy.Serve(listener)
			} else {
				s.proxy.ServeTarget(listener, target)
			}
		}
	})
	s.undo.push(func() error {
		handover.Close()
		taking.Wait()
		return nil
	})
}

// startRelay returns once the relay listens and has a working way to the proxy.
func (s *Sandbox) startRelay(ctx context.Context, remote bool) (netip.AddrPort, error) {
	relay := s.instance.Relay
	session, err := link.Host(relay.Link, remote)
	if err != nil {
		return netip.AddrPort{}, err
	}
	request := &link.Relay{Listen: relay.Inside, Secret: s.proxy.Secret, Pids: runtime.RelayPids}
	s.proxy.Serve(link.Tunnels(session))
	if relay.Gateway.IsValid() {
		// This fails if the engine is on another machine, and then tunnels ride the relay's link.
		if listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(relay.Gateway, 0))); err == nil {
			request.Proxy = listener.Addr().(*net.TCPAddr).AddrPort()
			s.proxy.Serve(listener)
		}
	}
	reply, err := ask(ctx, session, link.Request{Relay: request})
	if errors.Is(err, errNoGuest) {
		err = runtime.Errorf(runtime.ErrUnavailable, "the relay did not start; try --egress link")
	}
	s.dependOn(session)
	return reply.Proxy, err
}

// dependOn ends the run when a relay's link ends, which it does at the latest with the sandbox.
func (s *Sandbox) dependOn(relay *link.Session) {
	go func() {
		if <-relay.CloseChan(); s.planning.engine.Cluster {
			s.breach(s.gone(errRelayLost))
		}
		s.breach(errRelayLost)
	}()
}

var errRelayLost = runtime.Errorf(runtime.ErrUnavailable, "the run was ended because its relay stopped")
