package sandbox

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/sbx/sbx/internal/guest"
	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/mounts"
)

// process is the host's end of one command's streams.
type process struct {
	orders chan link.Control
	exited chan link.Exit // gets the status, if it arrives
	done   chan struct{}  // closed when the streams have ended and the output is delivered

	writing  atomic.Int32 // how many outputs wait for their reader
	received atomic.Int64 // bytes

	drained     bool // valid after done
	writeErrors [3]error
}

func (s *Sandbox) startProcess(command Command) (*process, error) {
	args, env := command.Args, s.env.with(environ(s.runner.Environ).fill(command.Env))
	if command.ownProgram {
		args, env = append(s.planning.guest.Command(), args...), guest.Env()
	}
	request := &link.Exec{
		Args: link.Bytes(args), Env: link.Bytes(env), Dir: Folders{Home: mounts.HomeDir}.expand(command.Dir, s.dir), MergeStderr: command.sharesOutput(),
	}
	if command.Terminal != nil {
		request.Terminal = command.Terminal.size()
	}
	s.opening.Lock()
	control, err := begin(s.session, link.Request{Exec: request})
	var streams [3]net.Conn
	for fd := range streams {
		if err == nil {
			streams[fd], err = s.session.Open()
		}
	}
	if s.opening.Unlock(); err != nil {
		return nil, err
	}

	p := &process{orders: make(chan link.Control, 64), exited: make(chan link.Exit, 1), done: make(chan struct{})}
	go func() {
		defer streams[0].Close()
		if command.Stdin != nil {
			_, _ = io.Copy(streams[0], command.Stdin)
		}
	}()
	go p.sendOrders(control)
	var receiving sync.WaitGroup
	receiving.Go(func() { p.deliver(1, command.Stdout, streams[1]) })
	receiving.Go(func() { p.deliver(2, command.Stderr, streams[2]) })
	receiving.Go(func() { p.receiveEvents(control) })
	go func() {
		receiving.Wait()
		streams[0].Close()
		close(p.done)
	}()
	return p, nil
}

func (t *Terminal) size() *link.Size {
	rows, cols := t.Size()
	return &link.Size{Rows: uint16(rows), Cols: uint16(cols)}
}

// order never blocks, so a guest that stops listening cannot stall the host.
func (p *process) order(order link.Control) {
	select {
	case p.orders <- order:
	default:
	}
}

func (p *process) sendOrders(control net.Conn) {
	defer control.Close()
	for {
		select {
		case order := <-p.orders:
			_ = link.Send(control, order)
		case <-p.done:
			return
		}
	}
}

func (p *process) receiveEvents(control net.Conn) {
	first, err := link.Receive[link.Event](control, link.MaxGuestMessage)
	if err != nil || first.Exit == nil {
		return
	}
	p.exited <- *first.Exit
	second, _ := link.Receive[link.Event](control, link.MaxGuestMessage)
	p.drained = second.Drained
}

// deliver copies one output. If its reader goes away, the command learns of it as it would outside, by SIGPIPE.
func (p *process) deliver(fd int, to io.Writer, from net.Conn) {
	defer from.Close()
	buffer := make([]byte, 4<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		if p.received.Add(int64(n)); to != nil {
			p.writing.Add(1)
			_, err := to.Write(buffer[:n])
			p.writing.Add(-1)
			if err != nil {
				to = nil
				p.order(link.Control{CloseOutput: fd})
				if !errors.Is(err, syscall.EPIPE) && !errors.Is(err, io.ErrClosedPipe) {
					p.writeErrors[fd] = fmt.Errorf("some of the command's output is lost: %w", err)
				}
			}
		}
		if n == len(buffer) && n < link.Window {
			buffer = make([]byte, link.Window)
			if file, ok := to.(*os.File); ok {
				link.Widen(file)
			}
		}
	}
}
