package sandbox

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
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
	Allow   string `json:",omitempty"`
	Publish string `json:",omitempty"`
}

type answer struct {
	Live
	Published netip.AddrPort
	Error     string
}

// Live is a sandbox that is running, in this process or another.
type Live struct {
	RunID     string    `json:"run_id"`
	Workspace string    `json:"workspace"`
	Backend   string    `json:"backend"`
	Began     time.Time `json:"began"`

	socket string
}

// startControl serves orders until the sandbox closes.
func (s *sandbox) startControl() {
	socket, err := link.Listen(filepath.Join(s.plan.Scratch, controlName))
	if err != nil { // the scratch folder is on a share that holds no sockets, and the run does without
		return
	}
	live := Live{RunID: s.plan.RunID, Workspace: s.dir, Backend: s.runner.Backend.Name(), Began: time.Now()}
	s.serving.Go(func() {
		defer socket.Close()
		relay.Accept(s.open, socket.UnixListener, func(conn net.Conn) {
			defer context.AfterFunc(s.open, func() { conn.Close() })()
			if !link.FromOwner(conn.(*net.UnixConn)) {
				return
			}
			if o, err := link.Receive[order](conn, link.MaxHostMessage); err == nil {
				a := answer{Live: live}
				if err := s.obey(o, &a); err != nil {
					a.Error = err.Error()
				}
				_ = link.Send(conn, a)
			}
		})
	})
}

func (s *sandbox) obey(o order, a *answer) (err error) {
	switch {
	case o.Version != controlVersion:
		return errors.New("the run belongs to another release of sbx; use that one")
	case o.Publish != "":
		a.Published, err = s.publish(o.Publish)
	case o.Allow == "":
	case s.proxy == nil:
		return errors.New("the run has --network open, which allows everything already")
	case presets.Is(o.Allow):
		return errors.New("a preset also sets its client up, which is possible only at the start; name its hosts")
	default:
		err = s.proxy.Allow(o.Allow)
	}
	return err
}

func (l Live) tell(o order) (answer, error) {
	conn, err := link.Connect(l.socket)
	if err != nil {
		return answer{}, runtime.Errorf(runtime.ErrNotFound, "the run %s is not live", l.RunID)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(controlTimeout))
	o.Version = controlVersion
	sendErr := link.Send(conn, o)
	a, err := link.Receive[answer](conn, link.MaxHostMessage)
	if err := cmp.Or(sendErr, err); err != nil {
		return a, runtime.Errorf(runtime.ErrUnavailable, "the run %s does not answer; it obeys only its own user, outside any sandbox: %w", l.RunID, err)
	} else if a.Error != "" {
		return a, runtime.Errorf(runtime.ErrInvalid, "%s", a.Error)
	}
	return a, nil
}

// Allow lets the run reach one more host, as a rule in Policy.Allow would have.
func (l Live) Allow(rule string) error {
	_, err := l.tell(order{Allow: cmp.Or(rule, " ")})
	return err
}

// Publish adds to the run's Policy.Publish, and returns the address on the host.
func (l Live) Publish(ports string) (netip.AddrPort, error) {
	a, err := l.tell(order{Publish: cmp.Or(ports, " ")})
	return a.Published, err
}

// ListLive returns the caller's live runs, oldest first. If runID is not "", it returns that one or fails.
func ListLive(hostEnv []string, runID string) (all []Live, _ error) {
	places, err := FindFolders(hostEnv)
	if err != nil {
		return nil, err
	}
	folders, err := listScratch(places.Scratch)
	for _, folder := range folders {
		if runID != "" && folder.RunID != runID {
			continue
		}
		live := Live{RunID: folder.RunID, socket: filepath.Join(folder.Name, controlName)}
		a, err := live.tell(order{})
		if a.socket = live.socket; err == nil {
			all = append(all, a.Live)
		} else if runID != "" {
			return nil, err
		}
	}
	if runID != "" && all == nil {
		return nil, runtime.Errorf(runtime.ErrNotFound, "no run %.40q is live", runID)
	}
	slices.SortFunc(all, func(a, b Live) int { return a.Began.Compare(b.Began) })
	return all, err
}
