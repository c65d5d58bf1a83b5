package sandbox

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/presets"
	"github.com/sbx/sbx/relay"
	"github.com/sbx/sbx/runtime"
)

const (
	// controlName is a socket in a run's scratch folder, which only its owner can enter and no sandbox has.
	controlName    = "control"
	controlVersion = 1
	controlTimeout = 10 * time.Second
)

// order is what the host can tell a live run. With nothing set, it only asks about it.
type order struct {
	Version int
	Allow   string     `json:",omitempty"`
	Publish string     `json:",omitempty"`
	Exec    *execOrder `json:",omitempty"`
	Job     *jobOrder  `json:",omitempty"`
	Remove  bool       `json:",omitempty"`
}

// execOrder is a Command. Unless it is detached, its three streams follow as descriptors, and then any number of steerings.
type execOrder struct {
	Args, Env      [][]byte
	Dir            string
	Timeout, Grace time.Duration
	Terminal       *link.Size
	SharesOutput   bool
	Detach         bool
	OwnProgram     bool
}

type steering struct {
	Signal syscall.Signal
	Resize *link.Size
}

type answer struct {
	Live
	Published netip.AddrPort
	Jobs      []Job
	Result    Result
	Error     string
}

// startControl serves orders until the sandbox closes. One with no name does without if its scratch folder can hold no socket.
func (s *Sandbox) startControl() error {
	path := filepath.Join(s.plan.Scratch, controlName)
	socket, err := link.Listen(path)
	if err != nil && s.name != nil {
		return runtime.Errorf(runtime.ErrUnsupported, "the scratch folder cannot hold a socket: %w; point SBX_SCRATCH at a local disk", err)
	} else if err != nil {
		return nil //nolint:nilerr // as the comment says
	}
	s.serving.Go(func() {
		defer socket.Close()
		relay.Accept(s.open, socket.UnixListener, func(conn net.Conn) { s.attend(conn.(*net.UnixConn)) })
	})
	if s.name == nil {
		return nil
	}
	return s.name.write(nameplate{Socket: path})
}

func (s *Sandbox) attend(conn *net.UnixConn) {
	// Only reading stops at the end, so that a command that was killed by it still gets its answer.
	defer context.AfterFunc(s.open, func() { _, _ = conn.CloseRead(), conn.SetWriteDeadline(time.Now().Add(time.Second)) })()
	if !link.FromOwner(conn) {
		return
	}
	o, err := link.Receive[order](conn, link.MaxHostMessage)
	if err != nil {
		return
	}
	s.mu.Lock()
	a := answer{Live: Live{
		RunID: s.RunID(), Name: s.planning.options.Name, Workspace: s.dir, Backend: s.runner.Backend.Name(), Began: s.began, Commands: s.running,
	}}
	s.mu.Unlock()
	switch {
	case o.Version != controlVersion:
		err = errors.New("the run belongs to another release of sbx; use that one")
	case o.Remove:
		if err = s.removeFor(conn); err == nil {
			return
		}
	case o.Publish != "":
		a.Published, err = s.publish(o.Publish)
	case o.Allow != "":
		err = s.Allow(o.Allow)
	case o.Job != nil:
		a.Jobs, err = s.tendJobs(*o.Job)
	case o.Exec != nil && o.Exec.Detach:
		a.Jobs, err = s.detach(o.Exec.command())
	case o.Exec != nil:
		a.Result, err = s.execFor(conn, o.Exec)
	}
	if err != nil {
		a.Error = err.Error()
	}
	_ = link.Send(conn, a)
}

// Allow lets the sandbox reach one more host, as a rule in Policy.Allow would have.
func (s *Sandbox) Allow(rule string) error {
	switch {
	case s.proxy == nil:
		return errors.New("the run has --network open, which allows everything already")
	case presets.Is(rule):
		return errors.New("a preset also sets its client up, which is possible only at the start; name its hosts")
	case s.remote != nil:
		_, err := s.remote.order(link.ProxyOrder{Allow: rule})
		return err
	}
	return s.proxy.Allow(rule)
}

// removeFor ends the sandbox, and answers once all of it is gone, which includes conn's own server.
func (s *Sandbox) removeFor(conn *net.UnixConn) error {
	lasting, err := conn.File()
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mourners = append(s.mourners, func(result Result) {
		defer lasting.Close()
		_ = link.Send(lasting, answer{Result: result})
	})
	s.end(errClosed)
	return nil
}

func (o *execOrder) command() Command {
	return Command{Args: link.Texts(o.Args), Env: link.Texts(o.Env), Dir: o.Dir, Timeout: o.Timeout, Grace: o.Grace, ownProgram: o.OwnProgram}
}

// execFor runs a command for another process, straight on that one's descriptors. It dies with that process.
func (s *Sandbox) execFor(conn *net.UnixConn, o *execOrder) (Result, error) {
	_, files, err := link.ReceiveFiles(conn, 1, 3)
	if err != nil {
		return Result{}, err
	}
	for _, file := range files {
		defer file.Close()
	}
	signals, resized := make(chan os.Signal, 16), make(chan os.Signal, 1)
	command := o.command()
	command.Stdin, command.Stdout, command.Stderr, command.Signals = files[0], files[1], files[2], signals
	if o.SharesOutput {
		command.Stderr = command.Stdout
	}
	var mu sync.Mutex
	size := o.Terminal
	if size != nil {
		command.Terminal = &Terminal{Resized: resized, Size: func() (rows, cols int) {
			mu.Lock()
			defer mu.Unlock()
			return int(size.Rows), int(size.Cols)
		}}
	}
	offer := func(to chan<- os.Signal, signal os.Signal) {
		select {
		case to <- signal:
		default:
		}
	}
	var steer sync.WaitGroup
	defer steer.Wait()
	defer conn.CloseRead() //nolint:errcheck // it only ends the steering
	steer.Go(func() {
		defer offer(signals, syscall.SIGKILL)
		for {
			switch next, err := link.Receive[steering](conn, link.MaxGuestMessage); {
			case err != nil:
				return
			case next.Resize != nil:
				mu.Lock()
				size = next.Resize
				mu.Unlock()
				offer(resized, syscall.SIGWINCH)
			default:
				offer(signals, next.Signal)
			}
		}
	})
	result, _ := s.Exec(context.Background(), command) // the Result carries the error's text
	return result, nil
}
