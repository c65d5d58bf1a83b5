package guest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/internal/link"
)

// setupTimeout ends a guest whose host died before it could speak, if the engine hides that.
const setupTimeout = 5 * time.Minute

type guest struct {
	session  *link.Session
	handover *link.Handover // nil over stdio
	spawner  *spawner       // set once the boundary is proven
	tracked  map[string]tracked
}

func run(options Options) error {
	if os.Getpid() != 1 {
		return errors.New("this is sbx's entry point inside a sandbox, and runs only as its first process")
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
	if options.Socket == "" {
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
		err = g.setup(request.Setup)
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
	if err := prove(setup, sameKernel); err != nil {
		return err
	}
	if err := g.track(setup.Tracked); err != nil {
		return err
	}
	g.spawner, err = newSpawner(func() error { return confineWrites(setup.Mounts, sameKernel) })
	return err
}
