package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/runtime"
)

// Run runs one command in a fresh sandbox and removes the sandbox.
//
// The Result is always complete. The error is sbx's own trouble, never the
// command's status: a refusal, a failing engine, or ctx ending, which stops the
// command as SIGTERM would. If only the teardown failed, the Result still holds
// the command's status.
func (r *Runner) Run(ctx context.Context, policy Policy, command Command) (Result, error) {
	began, runID := time.Now(), runtime.NewRunID()
	result, err := r.run(ctx, runID, policy, command)
	result.Version, result.RunID, result.DurationMS = ResultVersion, runID, time.Since(began).Milliseconds()
	if r.Backend != nil {
		result.Backend = r.Backend.Name()
	}
	if err != nil {
		result.Error = err.Error()
	}
	return result, err
}

func (r *Runner) run(ctx context.Context, runID string, policy Policy, command Command) (Result, error) {
	startCtx, started := interruptible(ctx, command.Signals)
	s, err := r.open(startCtx, runID, policy, command)
	if signal := started(); signal != 0 {
		if s != nil {
			s.hurry = true
			err = s.close()
		}
		leftover, _ := errors.AsType[teardownError](err)
		err = errors.Join(errors.New("interrupted before the command started"), leftover.error)
		result := Failure(err)
		result.signaled(int(signal))
		return result, err
	} else if err != nil {
		return Failure(err), err
	}

	finishSweep := r.sweep()
	defer finishSweep()
	result, err := s.exec(ctx, command, policy.Timeout)
	if s.plan.upload {
		if failure := s.fetch(s.plan); failure != nil {
			s.work.Abandon()
			result = Result{Outcome: Lost, ExitCode: ExitFailed}
			err = errors.Join(err, runtime.Errorf(runtime.ErrUnavailable, "the command's changes could not be brought back: %w", failure))
		}
	}
	s.ran = true
	err = errors.Join(err, s.close())
	result.Hidden, result.Changes, result.Notes = s.plan.survey.EnvFiles, s.outcome.Changes, s.outcome.Notes
	result.Egress, result.Denied = s.egress, []network.Denial{}
	if s.proxy != nil {
		denied, unlisted := s.proxy.Denials()
		result.Denied, result.DeniedUnlisted = append(result.Denied, denied...), unlisted
		if policy.Learn {
			result.Learned = append([]string{}, s.proxy.Learned()...)
		}
	}
	if result.Outcome == Exited && result.ExitCode != 0 {
		if screened := s.plan.layout.Screened; len(screened) > 0 {
			result.Hints = append(result.Hints, fmt.Sprintf("to guard credentials, nothing could be created or renamed directly in %q", screened))
		}
		if command.Terminal == nil { // which was told at the start
			result.Hints = append(result.Hints, s.plan.survey.HiddenNote()...)
		}
	}
	return result, err
}

// interruptible returns a context that a stopping signal ends, until started is called and returns that signal.
func interruptible(ctx context.Context, signals <-chan os.Signal) (_ context.Context, started func() syscall.Signal) {
	ctx, cancel := context.WithCancel(ctx)
	caught := make(chan syscall.Signal, 1)
	go func() {
		defer close(caught)
		for {
			select {
			case signal := <-signals:
				if stops(signal) {
					caught <- signal.(syscall.Signal)
					cancel()
				}
			case <-ctx.Done():
			}
			if ctx.Err() != nil {
				return
			}
		}
	}()
	return ctx, func() syscall.Signal {
		cancel()
		return <-caught
	}
}

// begin checks a policy against the engine, and picks the first approach.
func (r *Runner) begin(ctx context.Context, runID string, policy Policy, program string, dryRun bool) (p planning, _ error) {
	filter, err := policy.check()
	if err := errors.Join(err, r.check()); err != nil {
		return p, runtime.Errorf(runtime.ErrInvalid, "%w", err)
	}
	p = planning{runID: runID, policy: policy, command: program}
	if p.from, err = r.openFrom(policy); err != nil {
		return p, err
	}
	if p.engine, err = r.Backend.Probe(ctx); err != nil {
		return p, err
	}
	if err := policy.Unsupported(r.Backend.Name(), p.engine); err != nil {
		return p, err
	}
	if p.access, err = r.gatherAccess(ctx, policy, filter, dryRun); err != nil {
		return p, err
	}
	p.approach, err = firstApproach(policy, filter)
	return p, err
}

// open returns a proven sandbox, trying one approach after another.
func (r *Runner) open(ctx context.Context, runID string, policy Policy, command Command) (*sandbox, error) {
	if err := command.check(); err != nil {
		return nil, runtime.Errorf(runtime.ErrInvalid, "%w", err)
	}
	p, err := r.begin(ctx, runID, policy, command.Args[0], false)
	if err != nil {
		return nil, err
	}
	r.catchUp(ctx)
	for first := true; ; first = false {
		s := &sandbox{runner: r, egress: cmp.Or(string(p.egress), "none")}
		p.slot = sync.OnceValues(func() (string, error) { return s.claimSlot(p.host.project()) })
		b, err := r.draw(ctx, &p)
		if err != nil {
			return nil, errors.Join(err, s.close())
		}
		if first {
			if r.say(p.notices(b)...); command.Terminal != nil {
				r.say(b.survey.HiddenNote()...)
			}
		}
		if policy.Network == Open {
			s.egress = string(Open)
		}
		if err = s.start(ctx, p, b); err == nil {
			return s, nil
		}
		s.hurry = ctx.Err() != nil
		if closeErr := s.close(); closeErr != nil || ctx.Err() != nil {
			return nil, errors.Join(err, closeErr)
		}
		if p.approach, err = p.next(err, b); err != nil {
			return nil, err
		}
	}
}

func (r *Runner) check() error {
	if r.Backend == nil || r.Guest.path == "" {
		return errors.New("a Runner needs a Backend and a Guest")
	}
	return nil
}

// draw gathers the facts for p's approach and plans it.
func (r *Runner) draw(ctx context.Context, p *planning) (*blueprint, error) {
	places, err := FindFolders(r.Environ)
	if err != nil {
		return nil, err
	}
	if p.image != images.HostRef {
		if p.root, err = r.Backend.Image(ctx, p.image, r.notices()); err != nil {
			return nil, err
		}
	}
	// sbx's folders come first, so that the planner finds them and masks them.
	if err := os.MkdirAll(places.Scratch, 0o700); err != nil {
		return nil, runtime.Errorf(runtime.ErrUnavailable, "cannot make the scratch folder: %w; point SBX_SCRATCH at a writable one", err)
	}
	if p.guest, err = r.Guest.cache(ctx, places); err != nil {
		return nil, err
	}
	if p.host, err = surveyHost(r.Environ, places, p.policy.Workspace); err != nil {
		return nil, err
	}
	return p.draw(ctx)
}
