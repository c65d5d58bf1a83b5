package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/mounts"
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

// start builds the sandbox of a blueprint. The caller closes s, even after an error.
func (s *Sandbox) start(ctx context.Context, p planning, b *blueprint) (err error) {
	s.breached, s.breach = context.WithCancelCause(context.Background())
	s.ending, s.end = context.WithCancelCause(context.Background())
	s.planning, s.dir, s.plan = p, p.host.workspace, b
	s.undo.push(s.remove)
	if err = makeScratch(b, p); err == nil {
		s.work, err = b.survey.Begin(ctx, b.RunID, b.layout)
	}
	if _, conflict := errors.AsType[*workspace.ConflictError](err); conflict || errors.Is(err, workspace.ErrGuarded) {
		return runtime.Errorf(runtime.ErrInvalid, "%w", err)
	} else if err != nil {
		return runtime.Errorf(runtime.ErrUnavailable, "cannot prepare the scratch folder: %w; free some space, or point SBX_SCRATCH elsewhere", err)
	}
	s.heartbeat(b.Scratch)
	if !b.upload { // a copy is out of the host's reach
		s.watch(b.layout.Watch, p.host.files)
	}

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

	guestCtx, cancel := context.WithTimeout(ctx, guestTimeout+p.engine.Patience)
	defer cancel()
	proxy, err := s.connect(guestCtx, socket, p)
	if errors.Is(err, errNoGuest) && ctx.Err() == nil {
		return s.gone(errNoGuest)
	}
	if s.env = slices.Concat(b.inherited, b.imageEnv, b.env); proxy.IsValid() {
		s.env = append(s.env, proxyEnv(proxy)...)
	}
	s.env = s.env.with(p.host.env.fill(p.policy.Env))
	if err := cmp.Or(context.Cause(ctx), err); err != nil {
		return err
	}
	if err := s.work.Save(); err != nil {
		return err
	}
	return s.noteAway()
}

// launch starts the guest, and meanwhile fills the private git folders.
func (s *Sandbox) launch(ctx context.Context, owner runtime.User) (err error) {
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
		plan = s.uploaded()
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
func (s *Sandbox) claimSlot(project string) (string, error) {
	slot, err := workspace.ClaimSlot(project)
	if err != nil {
		return "", err
	}
	s.undo.pushClose(slot)
	return slot.Name(), nil
}

// connect opens the link, proves the boundary and starts egress. It returns the proxy's address inside, if any.
func (s *Sandbox) connect(ctx context.Context, socket *link.Socket, p planning) (proxy netip.AddrPort, err error) {
	conn, remote := s.instance.Link, p.engine.Remote
	var handover *link.Handover
	if socket != nil {
		if conn, handover, err = s.accept(ctx, socket); err != nil {
			return proxy, errNoGuest
		}
		remote = false
		s.undo.pushClose(handover)
	}
	if s.session, err = link.Host(conn, remote); err != nil {
		return proxy, err
	}
	s.undo.pushClose(s.session)
	if err := s.prove(ctx, s.plan, p.host.files); err != nil {
		return proxy, err
	}
	if proxy, err = s.startEgress(ctx, p, handover); err != nil {
		return proxy, err
	}
	s.startServing()
	for _, ports := range p.policy.Publish {
		address, err := s.publish(ports)
		if err != nil {
			return proxy, err
		} else if hostPort, port, _ := parsePublish(ports); hostPort == 0 {
			s.runner.say(fmt.Sprintf("port %d is published at %s", port, address))
		}
	}
	return proxy, nil
}

// accept waits for the guest to connect, or to end without having done so.
func (s *Sandbox) accept(ctx context.Context, socket *link.Socket) (io.ReadWriteCloser, *link.Handover, error) {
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
	conn, handover, err := socket.AcceptGuest(ctx)
	cancel()
	<-watching
	return conn, handover, err
}

func (s *Sandbox) inquest() runtime.Ending {
	ctx, cancel := context.WithTimeout(context.Background(), inquestTimeout)
	defer cancel()
	ending := s.instance.Wait(ctx)
	ending.Detail = cmp.Or(ending.Detail, "the engine gives no reason")
	return ending
}

// gone adds the engine's reason to what has been seen of a sandbox's end.
func (s *Sandbox) gone(seen error) error { return explained(seen, s.inquest()) }

func explained(seen error, ending runtime.Ending) error {
	class := runtime.ErrUnavailable
	if ending.Disrupted {
		class = runtime.ErrDisrupted
	}
	return runtime.Errorf(class, "%w: %s", seen, ending.Detail)
}
