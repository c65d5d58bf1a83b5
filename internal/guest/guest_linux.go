package guest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/internal/seccomp"
	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/relay"
)

// setupTimeout ends a guest whose host died before it could speak, if the engine hides that.
const setupTimeout = 5 * time.Minute

type guest struct {
	session  *link.Session
	handover *link.Handover // nil over stdio
	spawner  *spawner       // set once the boundary is proven
	tracked  map[string]tracked
	proxy    *network.Proxy // in a relay Pod
	proxyLog io.Closer
}

func run(options Options) error {
	if os.Getpid() != 1 {
		return errors.New("this is sbx's entry point inside a sandbox, and runs only as its first process")
	}
	if options.Install != "" {
		return load(options)
	}
	// The kernel would end the rest too, but only after closing their stdin, which gives them a moment to act on that.
	defer unix.Kill(-1, unix.SIGKILL) //nolint:errcheck // there may be nobody to kill
	conn, handover, err := connect(options)
	if err != nil {
		return err
	}
	session, err := link.Guest(conn, options.Remote)
	if err != nil {
		return err
	}
	if err := harden(); err != nil { // while the host prepares its first request
		return err
	}
	orphaned := time.AfterFunc(setupTimeout, func() { os.Exit(125) })
	if options.Port != 0 { // whose link has a patience of its own
		orphaned.Stop()
	}
	g := &guest{session: session, handover: handover}
	for {
		stream, err := session.Accept()
		if err != nil {
			return nil // a closed link is the order to exit
		}
		orphaned.Stop()
		if err := g.serve(stream); err != nil {
			return err
		}
	}
}

func connect(options Options) (io.ReadWriteCloser, *link.Handover, error) {
	if options.Port != 0 {
		listener, err := relay.Listen(netip.AddrPortFrom(loopback, options.Port))
		if err != nil {
			return nil, nil, err
		}
		return link.Await(listener, options.Digest, options.Patience, rescue), nil, nil
	} else if options.Socket == "" {
		return link.Pipe{Reader: os.Stdin, WriteCloser: os.Stdout}, nil, nil
	}
	return link.DialHost(options.Socket)
}

func (g *guest) serve(stream net.Conn) error {
	request, err := link.Receive[link.Request](stream, link.MaxHostMessage)
	if err != nil {
		return err
	}
	var reply link.Reply
	switch {
	case request.Version != link.Version:
		err = fmt.Errorf("the guest speaks link version %d, not %d; build both from one release", link.Version, request.Version)
	case request.Setup != nil && g.spawner == nil:
		if err = g.setup(request.Setup); request.Setup.Seccomp != nil {
			reply.Env = os.Environ()
		}
	case request.Proxy != nil && g.proxy == nil:
		if err = g.startProxy(request.Proxy, stream); err == nil {
			return link.Send(stream, reply)
		}
	case request.ProxyOrder != nil && g.proxy != nil:
		reply, err = g.steerProxy(request.ProxyOrder)
	case request.Egress != nil && g.spawner != nil:
		reply, err = g.egress(request.Egress)
	case request.Dial != 0:
		go admit(link.Tunnel(stream), request.Dial)
		return nil
	case request.Relay != nil:
		reply.Proxy, err = g.relay(request.Relay)
	case request.Exec != nil && g.spawner != nil:
		return g.exec(stream, request.Exec)
	case g.tracked[request.Fetch].dir != nil:
		defer stream.Close()
		return g.tracked[request.Fetch].send(stream)
	default:
		return errors.New("a request is out of order")
	}
	if unseen, ok := errors.AsType[unseenError](err); ok {
		reply.Unseen = string(unseen)
	} else if err != nil {
		reply.Error = err.Error()
	}
	defer stream.Close()
	return link.Send(stream, reply)
}

func (g *guest) setup(setup *link.Setup) (err error) {
	sameKernel := bootID() == setup.BootID
	if err := filterSelf(setup.Seccomp); err != nil {
		return err
	}
	if err := prove(setup, sameKernel); err != nil {
		return err
	}
	if err := g.track(setup.Tracked); err != nil {
		return err
	}
	g.spawner, err = newSpawner(func() error {
		if err := confineWrites(setup.Mounts, sameKernel || setup.Seccomp != nil); err != nil || setup.Interfaces != link.UnusableInterfaces {
			return err
		}
		return confineSockets()
	})
	return err
}

// filterSelf loads a profile, if there is one, for the guest and all that it starts.
func filterSelf(profile *specs.LinuxSeccomp) (err error) {
	if profile != nil {
		_, err = seccomp.Load(profile, unix.SECCOMP_FILTER_FLAG_TSYNC|unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH)
	}
	return err
}
