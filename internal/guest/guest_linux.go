package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/relay"
)

// setupTimeout ends a guest whose host died before it could speak, if the engine hides that.
const setupTimeout = 5 * time.Minute

type guest struct {
	session *link.Session
	spawner *spawner // set once the boundary is proven
	tracked map[string]tracked
}

func run(options Options) error {
	if os.Getpid() != 1 {
		return errors.New("this is sbx's entry point inside a sandbox, and runs only as its first process")
	}
	// The kernel would end the rest too, but only after closing their stdin, which gives them a moment to act on that.
	defer unix.Kill(-1, unix.SIGKILL) //nolint:errcheck // there may be nobody to kill
	conn, err := connect(options)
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
	g := &guest{session: session}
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

func connect(options Options) (io.ReadWriteCloser, error) {
	if options.Socket == "" {
		return link.Pipe{Reader: os.Stdin, WriteCloser: os.Stdout}, nil
	}
	if !options.Listen {
		return link.Dial(options.Socket, nil)
	}
	listener, err := listen(loopback)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	file, err := listener.File()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return link.Dial(options.Socket, file)
}

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// listen takes a port that the kernel picks, which leaves every well-known one to the command.
func listen(addr netip.Addr) (*net.TCPListener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp4", netip.AddrPortFrom(addr, 0).String())
	if err != nil {
		return nil, err
	}
	return listener.(*net.TCPListener), nil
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
		reply.Proxy, err = g.setup(request.Setup)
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

func (g *guest) setup(setup *link.Setup) (proxy netip.AddrPort, err error) {
	sameKernel := bootID() == setup.BootID
	if err := prove(setup, sameKernel); err != nil {
		return proxy, err
	}
	if err := g.track(setup.Tracked); err != nil {
		return proxy, err
	}
	if g.spawner, err = newSpawner(func() error { return confineWrites(setup.Mounts, sameKernel) }); err != nil {
		return proxy, err
	}
	if setup.Tunnel {
		return serveRelay(relay.Relay{Dial: g.openTunnel}, loopback)
	}
	return proxy, nil
}

func (g *guest) relay(request *link.Relay) (netip.AddrPort, error) {
	if err := errors.Join(proveProcess(), limitProcesses(request.Pids)); err != nil {
		return netip.AddrPort{}, err
	}
	r := relay.Relay{Secret: request.Secret, Peers: request.Listen.Masked()}
	r.Dial = func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", request.Proxy.String())
	}
	if !request.Proxy.IsValid() || r.Probe(context.Background()) != nil {
		r.Dial = g.openTunnel
	}
	return serveRelay(r, request.Listen.Addr())
}

func (g *guest) openTunnel(context.Context) (net.Conn, error) { return link.OpenTunnel(g.session) }

// serveRelay runs r on addr for the rest of the guest's life.
func serveRelay(r relay.Relay, addr netip.Addr) (netip.AddrPort, error) {
	listener, err := listen(addr)
	if err != nil {
		return netip.AddrPort{}, err
	}
	go r.Serve(context.Background(), listener)
	return listener.Addr().(*net.TCPAddr).AddrPort(), nil
}
