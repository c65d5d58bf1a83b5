package sandbox

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/runtime"
)

// Run runs one command in a fresh sandbox and removes the sandbox.
//
// The Result is always complete. The error is sbx's own trouble, never the
// command's status: a refusal, a failing engine, or ctx ending, which stops the
// command as SIGTERM would. If only the teardown failed, the Result still holds
// the command's status.
func (r *Runner) Run(ctx context.Context, policy Policy, command Command) (Result, error) {
	return r.RunWith(ctx, policy, Options{}, command)
}

// RunWith is Run with Options.
func (r *Runner) RunWith(ctx context.Context, policy Policy, options Options, command Command) (Result, error) {
	began, runID := time.Now(), runtime.NewRunID()
	result, err := r.run(ctx, runID, policy, options, command)
	r.stamp(&result, runID, began, err)
	return result, err
}

func (r *Runner) run(ctx context.Context, runID string, policy Policy, options Options, command Command) (Result, error) {
	if err := command.check(); err != nil {
		err = runtime.Errorf(runtime.ErrInvalid, "%w", err)
		return Failure(err), err
	}
	startCtx, started := interruptible(ctx, command.Signals)
	options.Program, options.terminal = cmp.Or(options.Program, command.Args[0]), command.Terminal != nil
	s, err := r.create(startCtx, runID, policy, options)
	if signal := started(); signal != 0 {
		if s != nil {
			s.hurry = true
			_, err = s.Close()
		}
		leftover, _ := errors.AsType[teardownError](err)
		err = errors.Join(errors.New("interrupted before the command started"), leftover.error)
		result := Failure(err)
		result.signaled(int(signal))
		return result, err
	} else if err != nil {
		return Failure(err), err
	}
	result, err := s.Exec(ctx, command)
	closed, closeErr := s.Close()
	return result.Merge(closed), errors.Join(err, closeErr)
}

// Build returns the reference of a recipe's image, which it builds if it is missing or again is set. A stopping signal ends that.
func (r *Runner) Build(ctx context.Context, signals <-chan os.Signal, recipe images.Recipe, again bool) (string, error) {
	builder, can := r.Backend.(runtime.Builder)
	if !can {
		return "", runtime.Errorf(runtime.ErrUnsupported, "the %s backend cannot build an image; use Docker, or --image host", r.Backend.Name())
	}
	ctx, done := interruptible(ctx, signals)
	defer done()
	return builder.Build(ctx, recipe, again, r.notices())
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
func (r *Runner) begin(ctx context.Context, runID string, policy Policy, options Options, dryRun bool) (p planning, _ error) {
	filter, err := policy.check()
	if err := errors.Join(err, r.check()); err != nil {
		return p, runtime.Errorf(runtime.ErrInvalid, "%w", err)
	}
	p = planning{runID: runID, policy: policy, options: options}
	if options.Step != nil {
		p.from = options.Step.Seed
	} else if p.from, err = r.openFrom(policy); err != nil {
		return p, err
	}
	if p.engine, err = r.Backend.Probe(ctx); err != nil {
		return p, err
	}
	if err := policy.Unsupported(r.Backend.Name(), p.engine); err != nil {
		return p, err
	}
	if p.lands = p.engine.Cluster && policy.mode() == ReadWrite; p.lands {
		if p.policy.WorkspaceMode = Overlay; options.Step != nil {
			return p, runtime.Errorf(runtime.ErrUnsupported, "a gate on a cluster cannot write to the checkout; drop its workspace_mode, and declare outputs or artifacts")
		}
	}
	if p.access, err = r.gatherAccess(ctx, policy, options.Presets, filter, dryRun); err != nil {
		return p, err
	}
	p.approach, err = firstApproach(policy, filter, p.engine)
	return p, err
}

// open returns a proven sandbox, trying one approach after another.
func (r *Runner) open(ctx context.Context, runID string, policy Policy, options Options) (*Sandbox, error) {
	began := time.Now()
	p, err := r.begin(ctx, runID, policy, options, false)
	if err != nil {
		return nil, err
	}
	r.catchUp(ctx)
	for first := true; ; first = false {
		s := &Sandbox{runner: r, began: began, egress: cmp.Or(string(p.egress), "none")}
		p.slot = sync.OnceValues(func() (string, error) {
			if options.Step != nil {
				return options.Step.Caches, nil
			}
			return s.claimSlot(p.host.project())
		})
		b, err := r.draw(ctx, &p)
		if err != nil {
			return nil, errors.Join(err, s.tearDown())
		}
		if first {
			if r.say(p.notices(b)...); options.terminal {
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
		if closeErr := s.tearDown(); closeErr != nil || ctx.Err() != nil {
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
	if p.engine.Cluster {
		if p.bundle, err = p.guest.Bundle(); err != nil {
			return nil, runtime.Errorf(runtime.ErrInvalid, "%w", err)
		}
	}
	if p.host, err = surveyHost(r.Environ, places, p.policy.Workspace); err != nil {
		return nil, err
	}
	return p.draw(ctx)
}
