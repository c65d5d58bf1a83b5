package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/runtime"
)

const (
	// killWait is how long a killed command may take to be reported before its link is cut.
	killWait = 2 * time.Second
	// stallLimit is how long a guest may keep the host waiting for the output of a command that has ended.
	stallLimit = 30 * time.Second
	// sigKill is Linux's number, which is what the guest reports.
	sigKill = 9
)

// supervision follows one command to its end.
type supervision struct {
	*process
	grace    time.Duration
	patience time.Duration // for a link that may be away

	exit      *link.Exit
	timedOut  bool
	stopping  bool             // it was asked to stop
	killed    bool             // and then killed
	escalate  <-chan time.Time // when to take the next of those steps
	hurry     bool             // its caller wants out
	evicted   bool             // its sandbox is closing
	abandoned bool             // nobody waits for its output any more
}

func (s *Sandbox) exec(ctx context.Context, command Command) (Result, error) {
	if command.Starting != nil {
		command.Starting()
	}
	p, err := s.startProcess(command)
	if err != nil {
		s.note(true, false)
		return Result{Outcome: Lost, ExitCode: ExitFailed}, s.gone(fmt.Errorf("cannot hand the command to the sandbox: %w", err))
	}
	v := &supervision{process: p, grace: cmp.Or(command.Grace, DefaultGrace), patience: s.planning.engine.Patience}
	s.supervise(ctx, v, command, cmp.Or(command.Timeout, s.planning.policy.Timeout))
	s.note(v.exit == nil, v.hurry && !v.evicted)
	result, err := s.conclude(v, command.Args[0])
	if ctx.Err() != nil && v.stopping {
		err = errors.Join(context.Cause(ctx), err)
	} else if v.evicted && err == nil && result.Outcome == Signaled {
		err = context.Cause(s.ending)
	}
	return result, err
}

// note remembers how a command ended, for the teardown.
func (s *Sandbox) note(unquiet, hurry bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unquiet, s.hurry = s.unquiet || unquiet, hurry
}

func (s *Sandbox) supervise(ctx context.Context, v *supervision, command Command, timeout time.Duration) {
	var deadline, stallCheck <-chan time.Time
	var received int64
	if timeout > 0 {
		deadline = time.After(timeout)
	}
	var resized <-chan os.Signal
	if command.Terminal != nil {
		resized = command.Terminal.Resized
	}
	cancelled, breached, ending := ctx.Done(), s.breached.Done(), s.ending.Done()
	for {
		select {
		case exit := <-v.exited:
			v.exit, deadline, breached, stallCheck = &exit, nil, nil, time.Tick(stallLimit+v.patience)
		case <-stallCheck:
			if v.writing.Load() == 0 && v.received.Load() == received {
				s.session.Close()
			}
			received = v.received.Load()
		case <-v.done:
			if len(v.exited) == 0 {
				return
			}
		case <-resized:
			v.order(link.Control{Resize: command.Terminal.size()})
		case signal := <-command.Signals:
			if number, ok := signal.(syscall.Signal); ok {
				v.hurry = v.hurry || stops(signal) || number == syscall.SIGKILL
				v.signal(number)
			}
		case <-cancelled:
			cancelled, v.hurry = nil, true
			v.signal(syscall.SIGTERM)
		case <-ending:
			ending, v.evicted, v.hurry = nil, true, true
			v.kill()
		case <-deadline:
			v.timedOut = true
			v.signal(syscall.SIGTERM)
		case <-breached:
			breached = nil
			s.session.Close()
		case <-v.escalate:
			switch {
			case v.exit == nil && !v.killed:
				v.kill()
			case v.hurry: // the caller wants out, and its reader may never come back
				v.abandoned = true
				return
			case v.exit == nil:
				s.session.Close()
			}
		}
	}
}

func (v *supervision) signal(signal syscall.Signal) {
	if stops(signal) && v.stopping || signal == syscall.SIGKILL {
		v.kill()
		return
	}
	v.order(link.Control{Signal: unix.SignalName(signal)})
	if stops(signal) {
		v.stopping, v.escalate = true, time.After(v.grace)
	}
}

func (v *supervision) kill() {
	v.order(link.Control{Signal: "SIGKILL"})
	if v.killed, v.escalate = true, time.After(killWait); !v.hurry {
		v.escalate = time.After(killWait + v.patience)
	}
}

// conclude turns what was observed into a Result. Anything short of a status and all the output is not a success.
func (s *Sandbox) conclude(v *supervision, program string) (result Result, err error) {
	if v.exit != nil {
		result = exitResult(*v.exit, program)
	}
	lost := func(err error) (Result, error) {
		return Result{Outcome: Lost, ExitCode: ExitFailed, LimitsHit: result.LimitsHit}, err
	}
	switch breach := context.Cause(s.breached); {
	case errors.Is(breach, runtime.ErrUnsupported):
		return Result{Outcome: Refused, ExitCode: ExitFailed}, breach
	case v.timedOut:
		return Result{Outcome: TimedOut, ExitCode: ExitTimeout, LimitsHit: result.LimitsHit}, nil
	case v.abandoned && result.Outcome == Signaled:
		return result, nil
	case v.abandoned:
		return lost(errors.New("the run was stopped before the command's status and output had arrived"))
	case v.exit == nil && breach != nil:
		return lost(breach)
	case v.exit == nil || !v.drained:
		ending := s.inquest()
		if ending.OOM && v.exit == nil {
			return exitResult(link.Exit{Signal: sigKill, OOMKilled: true}, program), nil
		}
		return lost(explained(errors.New("the sandbox ended before the command's status and output had arrived"), ending))
	}
	if err := errors.Join(v.writeErrors[:]...); err != nil {
		return lost(err)
	}
	return result, nil
}

func exitResult(exit link.Exit, program string) Result {
	result := Result{Outcome: Exited, ExitCode: int(exit.Code)}
	if exit.Signal != 0 {
		result.signaled(int(exit.Signal & 0x7f))
	}
	if exit.StartError != "" {
		result.Error = fmt.Sprintf("cannot run %q in the sandbox: %s", program, printableLine(exit.StartError))
	}
	if exit.PidsHit {
		result.LimitsHit = append(result.LimitsHit, "pids")
	}
	if exit.OOMKilled {
		result.LimitsHit = append(result.LimitsHit, "memory")
		if result.ExitCode == 128+sigKill { // itself, or a shell that reports its child
			result.Outcome = OutOfMemory
		}
	}
	return result
}

// printableLine keeps the guest's words from acting on a terminal.
func printableLine(text string) string {
	quoted := fmt.Sprintf("%.500q", text)
	return quoted[1 : len(quoted)-1]
}
