package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/runtime"
)

// remoteProxy is the proxy in a cluster's relay Pod, which serves everything but forwarded ports.
type remoteProxy struct {
	session *link.Session
	mu      sync.Mutex
	last    link.Reply
}

// startRemoteProxy returns how the worker reaches it.
func (s *Sandbox) startRemoteProxy(ctx context.Context, config network.Config) (*link.RelayPod, error) {
	pod := s.instance.Relay
	portable, err := config.Portable(s.planning.access.roots)
	if err != nil {
		return nil, err
	}
	portable.Own = append(portable.Own, pod.Nodes...)
	session, err := link.Host(pod.Link, false)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { session.Close() })()
	log, err := begin(session, link.Request{Proxy: &link.Proxy{Config: portable, Seccomp: runtime.Seccomp(runtime.LoopbackOnly), Pids: runtime.RelayPids}})
	if err != nil {
		err = errNoGuest
	} else {
		_, err = awaitReply(log)
	}
	if err != nil {
		session.Close()
		return nil, err
	}

	s.remote = &remoteProxy{session: session}
	var serving sync.WaitGroup
	recorded := make(chan struct{})
	serving.Go(func() {
		defer close(recorded)
		for records := json.NewDecoder(log); ; {
			var record network.Record
			if records.Decode(&record) != nil {
				return
			}
			s.proxy.Adopt(record)
		}
	})
	s.undo.push(func() error {
		defer serving.Wait()
		defer session.Close()
		if s.hurry {
			ctx, cancel := context.WithTimeout(context.Background(), hastyTeardown)
			defer cancel()
			defer context.AfterFunc(ctx, func() { session.Close() })()
		}
		if _, err := s.remote.order(link.ProxyOrder{Close: true}); err == nil {
			<-recorded
		} else if s.ran {
			return fmt.Errorf("the record of the run's connections is incomplete: %w", s.gone(errRelayLost))
		}
		return nil
	})
	s.dependOn(session)
	return &link.RelayPod{Proxy: netip.AddrPortFrom(pod.Inside.Addr(), link.ProxyPort), Secret: config.Secret}, nil
}

// order returns the last answer if the relay has gone.
func (r *remoteProxy) order(order link.ProxyOrder) (link.Reply, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	stream, err := begin(r.session, link.Request{ProxyOrder: &order})
	if err != nil {
		return r.last, errRelayLost
	}
	defer stream.Close()
	reply, err := link.Receive[link.Reply](stream, link.MaxRelayMessage)
	if err != nil {
		return r.last, errRelayLost
	} else if r.last = reply; reply.Error != "" {
		return reply, errors.New(printableLine(reply.Error))
	}
	return reply, nil
}
