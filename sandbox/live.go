package sandbox

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/runtime"
)

// Live is a sandbox of the same user's, in any process. It obeys only callers that are in no sandbox.
type Live struct {
	RunID     string    `json:"run_id"`
	Name      string    `json:"name,omitempty"`
	Workspace string    `json:"workspace"`
	Backend   string    `json:"backend"`
	Began     time.Time `json:"began"`
	Commands  int       `json:"commands"` // that are running

	socket  string
	environ environ
}

// ListLive returns the caller's live sandboxes, oldest first.
func ListLive(hostEnv []string) (all []Live, _ error) {
	places, err := FindFolders(hostEnv)
	if err != nil {
		return nil, err
	}
	folders, err := listScratch(places.Scratch)
	for _, folder := range folders {
		if live, err := askLive(hostEnv, folder.RunID, filepath.Join(folder.Name, controlName)); err == nil {
			all = append(all, live)
		}
	}
	slices.SortFunc(all, func(a, b Live) int { return a.Began.Compare(b.Began) })
	return all, err
}

// FindLive returns a live sandbox by its name or its run's id.
func FindLive(hostEnv []string, name string) (Live, error) {
	places, err := FindFolders(hostEnv)
	if err := errors.Join(err, CheckName(name)); err != nil {
		return Live{}, err
	}
	if file, err := os.Open(places.nameFile(name)); err == nil {
		defer file.Close()
		if plate := readNameplate(file); plate.Farewell != nil {
			return Live{}, runtime.Errorf(runtime.ErrNotFound, "the sandbox %s has ended, saying:\n%s", name, strings.Join(plate.Farewell, "\n"))
		} else if plate.Socket != "" {
			return askLive(hostEnv, name, plate.Socket)
		}
	}
	folders, _ := listScratch(places.Scratch)
	if i := slices.IndexFunc(folders, func(r runtime.Resource) bool { return r.RunID == name }); i >= 0 {
		return askLive(hostEnv, name, filepath.Join(folders[i].Name, controlName))
	}
	return Live{}, notLive(name)
}

func notLive(name string) error {
	return runtime.Errorf(runtime.ErrNotFound, "no sandbox %s is live; `sbx ls` shows those that are", name)
}

func askLive(hostEnv []string, name, socket string) (Live, error) {
	a, err := Live{RunID: name, socket: socket}.tell(order{}, controlTimeout)
	a.socket, a.environ = socket, hostEnv
	return a.Live, err
}

// tell waits for the answer for up to patience, or for ever if that is 0.
func (l Live) tell(o order, patience time.Duration) (answer, error) {
	conn, err := l.send(o)
	if err != nil {
		return answer{}, err
	}
	defer conn.Close()
	if patience > 0 {
		_ = conn.SetDeadline(time.Now().Add(patience))
	}
	return l.hear(conn)
}

func (l Live) send(o order) (*net.UnixConn, error) {
	conn, err := link.Connect(l.socket)
	if err != nil {
		return nil, notLive(cmp.Or(l.Name, l.RunID))
	}
	o.Version = controlVersion
	if err := link.Send(conn, o); err != nil && !errors.Is(err, syscall.EPIPE) { // hear explains that
		conn.Close()
		return nil, runtime.Errorf(runtime.ErrInvalid, "%w", err)
	}
	return conn, nil
}

func (l Live) hear(conn net.Conn) (answer, error) {
	a, err := link.Receive[answer](conn, link.MaxHostMessage)
	if err != nil {
		return a, runtime.Errorf(runtime.ErrUnavailable, "the sandbox %s does not answer; it has ended, or obeys only its own user outside any sandbox: %w", cmp.Or(l.Name, l.RunID), err)
	} else if a.Error != "" {
		return a, runtime.Errorf(runtime.ErrInvalid, "%s", a.Error)
	}
	return a, nil
}

// Allow is Sandbox.Allow.
func (l Live) Allow(rule string) error {
	_, err := l.tell(order{Allow: cmp.Or(rule, " ")}, controlTimeout)
	return err
}

// Publish adds to the run's Policy.Publish, and returns the address on the host.
func (l Live) Publish(ports string) (netip.AddrPort, error) {
	a, err := l.tell(order{Publish: cmp.Or(ports, " ")}, controlTimeout)
	return a.Published, err
}

// Remove is Sandbox.Close. If only the teardown failed, the Result says so.
func (l Live) Remove() (Result, error) {
	a, err := l.tell(order{Remove: true}, 0)
	return a.Result, err
}

func (l Live) execOrder(command Command) (*execOrder, error) {
	o := &execOrder{
		Args: link.Bytes(command.Args), Env: link.Bytes(l.environ.fill(command.Env)), Dir: command.Dir,
		Timeout: command.Timeout, Grace: command.Grace, SharesOutput: command.sharesOutput(), OwnProgram: command.ownProgram,
	}
	if err := command.check(); err != nil {
		return nil, runtime.Errorf(runtime.ErrInvalid, "%w", err)
	} else if command.Terminal != nil {
		o.Terminal = command.Terminal.size()
	}
	return o, nil
}

// Exec is Sandbox.Exec. The command is killed if this process dies.
func (l Live) Exec(ctx context.Context, command Command) (Result, error) {
	o, err := l.execOrder(command)
	var conn *net.UnixConn
	if err == nil {
		conn, err = l.send(order{Exec: o})
	}
	if err != nil {
		return Failure(err), err
	}
	defer conn.Close()
	if command.Starting != nil {
		command.Starting()
	}
	var copying sync.WaitGroup
	defer copying.Wait()
	if err := lendStreams(conn, command, &copying); err != nil {
		return Failure(err), err
	}
	steerCtx, stop := context.WithCancel(context.Background())
	defer stop()
	copying.Go(func() { steer(ctx, steerCtx.Done(), conn, command) })

	a, err := l.hear(conn)
	if err != nil {
		a.Result = Failure(err)
		a.Result.Outcome, a.Result.RunID, a.Result.Backend = Lost, l.RunID, l.Backend
	} else if a.Result.Error != "" && a.Result.Outcome != Exited {
		err = runtime.Errorf(runtime.ErrUnavailable, "%s", a.Result.Error)
	}
	return a.Result, errors.Join(err, context.Cause(ctx))
}

// lendStreams passes a file as it is, and anything else through a pipe. Stdin is always
// piped, or the sandbox's process would go on reading it after the command has ended.
func lendStreams(conn *net.UnixConn, command Command, copying *sync.WaitGroup) error {
	var files []syscall.Conn
	for fd, output := range []io.Writer{nil, command.Stdout, command.Stderr} {
		if file, ok := output.(*os.File); ok {
			files = append(files, file)
			continue
		}
		reader, writer, err := os.Pipe()
		if err != nil {
			return err
		}
		if fd == 0 {
			defer reader.Close()
			files = append(files, reader)
			go func() { // Command.Stdin says what becomes of a read that is pending
				defer writer.Close()
				_, _ = io.Copy(writer, cmp.Or(command.Stdin, io.Reader(strings.NewReader(""))))
			}()
			continue
		}
		defer writer.Close()
		if files = append(files, writer); output == nil || fd == 2 && command.sharesOutput() {
			output = io.Discard
		}
		copying.Go(func() {
			defer reader.Close()
			_, _ = io.Copy(output, reader)
		})
	}
	_ = link.SendFiles(conn, "x", files...) // a failure shows as no answer
	return nil
}

func steer(ctx context.Context, done <-chan struct{}, conn net.Conn, command Command) {
	var resized <-chan os.Signal
	if command.Terminal != nil {
		resized = command.Terminal.Resized
	}
	for cancelled := ctx.Done(); ; {
		var next steering
		select {
		case <-done:
			return
		case <-cancelled:
			cancelled, next.Signal = nil, syscall.SIGTERM
		case signal := <-command.Signals:
			next.Signal, _ = signal.(syscall.Signal)
		case <-resized:
			next.Resize = command.Terminal.size()
		}
		_ = link.Send(conn, next)
	}
}
