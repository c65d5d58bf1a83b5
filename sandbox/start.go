package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/workspace"
)

const (
	// guestTimeout is how long a started guest may take to connect and prove the boundary.
	guestTimeout = time.Minute
	// inquestTimeout bounds the question to the engine of why a guest ended.
	inquestTimeout = 3 * time.Second
	// hastyTeardown bounds the teardown of an interrupted run. gc does the rest.
	hastyTeardown = 5 * time.Second
)

// sandbox is a running guest and all that serves it.
type sandbox struct {
	runner   *Runner
	plan     *blueprint
	work     *workspace.Run
	outcome  workspace.Outcome // known after close
	session  *link.Session
	instance runtime.Instance
	proxy    *network.Proxy // nil when nothing is allowed
	egress   string
	dir      string
	env      environ

	breached context.Context // done, with the cause, once the boundary no longer holds
	breach   context.CancelCauseFunc
	ran      bool // a command was started
	hurry    bool // the caller was interrupted and is waiting
	quiet    bool // every process but the guest is known to have ended
	undo     undoStack
}

// start builds the sandbox of a blueprint. The caller closes s, even after an error.
func (s *sandbox) start(ctx context.Context, p planning, b *blueprint, filter *network.Filter) (err error) {
	s.breached, s.breach = context.WithCancelCause(context.Background())
	s.dir, s.plan = p.host.workspace, b
	s.undo.push(s.remove)
	if err = makeScratch(b, p); err == nil {
		s.work, err = b.survey.Begin(ctx, b.RunID, b.layout)
	}
	if _, conflict := errors.AsType[*workspace.ConflictError](err); conflict {
		return runtime.Errorf(runtime.ErrInvalid, "%w", err)
	} else if err != nil {
		return runtime.Errorf(runtime.ErrUnavailable, "cannot prepare the scratch folder: %w; free some space, or point SBX_SCRATCH elsewhere", err)
	}
	s.heartbeat(b.Scratch)
	s.watch(b.layout.Watch, p.host.files)

	var socket *link.Socket
	if b.LinkSocket {
		if socket, err = link.Listen(filepath.Join(b.Scratch, mounts.ScratchGuest, linkSocketName)); err != nil {
			return runtime.Errorf(errNoGuest, "the scratch folder cannot hold a socket: %w", err)
		}
		s.undo.pushClose(socket)
	}
	if err := s.launch(ctx, p.host.account.User); err != nil {
		return err
	}

	guestCtx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	proxy, err := s.connect(guestCtx, socket, p, b, filter)
	if errors.Is(err, errNoGuest) && ctx.Err() == nil {
		return runtime.Errorf(runtime.ErrUnavailable, "%w: %s", errNoGuest, s.inquest().Detail)
	}
	if s.env = b.env; proxy.IsValid() {
		s.env = append(s.env, proxyEnv(proxy)...)
	}
	s.env = append(s.env, p.host.env.fill(p.policy.Env)...).settled()
	if err := cmp.Or(context.Cause(ctx), err); err != nil {
		return err
	}
	return s.work.Save()
}

// launch starts the guest, and meanwhile fills the private git folders.
func (s *sandbox) launch(ctx context.Context, owner runtime.User) (err error) {
	var lending errgroup.Group
	lending.Go(func() error {
		defer s.plan.survey.Remember()
		return s.work.Lend(ctx, owner.UID, owner.GID)
	})
	plan := &s.plan.Plan
	if s.plan.upload {
		if err := lending.Wait(); err != nil {
			return err
		}
		plan = s.plan.uploaded()
	}
	s.instance, err = s.runner.Backend.Start(ctx, plan)
	if s.instance.Link != nil {
		s.undo.pushClose(s.instance.Link)
	}
	if s.instance.Relay != nil {
		s.undo.pushClose(s.instance.Relay.Link)
	}
	return cmp.Or(err, lending.Wait())
}

// claimSlot holds a folder for cache layers until the sandbox is gone.
func (s *sandbox) claimSlot(project string) (string, error) {
	slot, err := workspace.ClaimSlot(project)
	if err != nil {
		return "", err
	}
	s.undo.pushClose(slot)
	return slot.Name(), nil
}

// connect opens the link, proves the boundary and starts egress. It returns the proxy's address inside, if any.
func (s *sandbox) connect(ctx context.Context, socket *link.Socket, p planning, b *blueprint, filter *network.Filter) (proxy netip.AddrPort, err error) {
	conn, remote := s.instance.Link, p.engine.Remote
	var inside *net.TCPListener
	if socket != nil {
		if conn, inside, err = s.accept(ctx, socket); err != nil {
			return proxy, errNoGuest
		}
		if remote = false; inside != nil {
			s.undo.pushClose(inside)
		}
	}
	if s.session, err = link.Host(conn, remote); err != nil {
		return proxy, err
	}
	s.undo.pushClose(s.session)
	reply, err := s.prove(ctx, b, p.host.files, p.egress == EgressLink)
	if err != nil {
		return proxy, err
	}

	switch p.egress {
	case EgressSocket:
		if inside == nil {
			return proxy, errNoGuest
		}
		s.startProxy(filter, "").Serve(inside)
		return inside.Addr().(*net.TCPAddr).AddrPort(), nil
	case EgressLink:
		s.startProxy(filter, "").Serve(link.Tunnels(s.session))
		return reply.Proxy, nil
	case EgressRelay:
		return s.startRelay(ctx, filter, p.engine.Remote)
	default:
		return proxy, nil
	}
}

// accept waits for the guest to connect, or to end without having done so.
func (s *sandbox) accept(ctx context.Context, socket *link.Socket) (io.ReadWriteCloser, *net.TCPListener, error) {
	ctx, cancel := context.WithCancel(ctx)
	watching := make(chan struct{})
	go func() {
		defer close(watching)
		defer cancel()
		select {
		case <-time.After(100 * time.Millisecond): // a healthy guest needs no call to the engine
			s.instance.Wait(ctx)
		case <-ctx.Done():
		}
	}()
	conn, listener, err := socket.Accept(ctx)
	cancel()
	<-watching
	return conn, listener, err
}

func (s *sandbox) inquest() runtime.Ending {
	ctx, cancel := context.WithTimeout(context.Background(), inquestTimeout)
	defer cancel()
	ending := s.instance.Wait(ctx)
	ending.Detail = cmp.Or(ending.Detail, "the engine gives no reason")
	return ending
}

func (s *sandbox) startProxy(filter *network.Filter, secret string) *network.Proxy {
	s.proxy = network.NewProxy(network.Config{Filter: filter, Secret: secret})
	s.undo.pushClose(s.proxy)
	return s.proxy
}

// startRelay returns once the relay listens and has a working way to the proxy.
func (s *sandbox) startRelay(ctx context.Context, filter *network.Filter, remote bool) (netip.AddrPort, error) {
	relay := s.instance.Relay
	session, err := link.Host(relay.Link, remote)
	if err != nil {
		return netip.AddrPort{}, err
	}
	request := &link.Relay{Listen: relay.Inside, Secret: rand.Text(), Pids: runtime.RelayPids}
	proxy := s.startProxy(filter, request.Secret)
	proxy.Serve(link.Tunnels(session))
	if relay.Gateway.IsValid() {
		// This fails if the engine is on another machine, and then tunnels ride the relay's link.
		if listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(relay.Gateway, 0))); err == nil {
			request.Proxy = listener.Addr().(*net.TCPAddr).AddrPort()
			proxy.Serve(listener)
		}
	}
	reply, err := ask(ctx, session, link.Request{Relay: request})
	if errors.Is(err, errNoGuest) {
		err = runtime.Errorf(runtime.ErrUnavailable, "the relay did not start; try --egress link")
	}
	go func() { // ends when the proxy closes the session
		<-session.CloseChan()
		s.breach(errRelayLost)
	}()
	return reply.Proxy, err
}

var errRelayLost = runtime.Errorf(runtime.ErrUnavailable, "the run was ended because its relay stopped")
