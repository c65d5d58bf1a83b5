package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/presets"
	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/workspace"
)

// Options are what a sandbox can have beyond its Policy.
type Options struct {
	// Name lets other processes find the sandbox with FindLive, beside its run's id.
	Name string
	// Idle closes the sandbox once no command has run for that long. 0 means never.
	Idle time.Duration
	// Program is a command on the host's PATH that the host image should have, beside the toolchains that it knows.
	Program string
	// Home is a folder of the caller's to be HOME, which so lasts. The engine must be able to see it.
	Home string
	// Presets are allowed as those that Policy.Allow names are.
	Presets []*presets.Preset
	// Step makes the sandbox one step of a larger job.
	Step *Step

	terminal bool // the first command has one
}

// Step takes its files from earlier steps. Its overlay is thrown away, and it gets the host's caches only if Policy.Caches names some.
type Step struct {
	Seed   *workspace.Changes // to start from, if any
	Caches string             // a folder in a Scratch for its caches, or for its layers over the host's
}

// Sandbox is a running guest and all that serves it. It is safe for concurrent use.
type Sandbox struct {
	runner   *Runner
	planning planning
	plan     *blueprint
	work     *workspace.Run
	outcome  workspace.Outcome // known after close
	stranded bool              // its work is kept, but not where it should be
	session  *link.Session
	instance runtime.Instance
	proxy    *network.Proxy // nil on an open network
	remote   *remoteProxy   // with a cluster's relay
	imageID  string         // a step's, if only its engine knows
	egress   string
	dir      string
	env      environ
	began    time.Time
	log      Log
	undo     undoStack

	open     context.Context // done when the sandbox is torn down
	serving  sync.WaitGroup  // what runs until then
	breached context.Context // done, with the cause, once the boundary no longer holds
	breach   context.CancelCauseFunc
	ending   context.Context // done, with the cause, once no command may go on
	end      context.CancelCauseFunc
	commands sync.WaitGroup
	opening  sync.Mutex // the guest takes a command's streams in a row

	mu       sync.Mutex
	running  int
	ran      bool // a command was started
	unquiet  bool // some command's processes may not have ended
	hurry    bool // the caller was interrupted and is waiting
	idle     *time.Timer
	jobs     []*job
	mourners []func(Result) // wait for the end

	name   *claim
	finish func() (Result, error) // once
	closed chan struct{}
}

// Create starts a sandbox for any number of commands. ctx bounds only the start. The caller must Close it.
func (r *Runner) Create(ctx context.Context, policy Policy, options Options) (*Sandbox, error) {
	s, err := r.create(ctx, runtime.NewRunID(), policy, options)
	if err != nil {
		return nil, err
	}
	go func() { // ends with the sandbox
		select {
		case <-s.ending.Done():
		case <-s.breached.Done():
			s.end(context.Cause(s.breached))
		case <-s.session.CloseChan():
			s.end(s.gone(errors.New("the sandbox has gone")))
		}
		_, _ = s.finish() // Close returns the same
	}()
	return s, nil
}

var (
	errClosed = runtime.Errorf(runtime.ErrUnavailable, "the sandbox was closed")
	errIdle   = runtime.Errorf(runtime.ErrUnavailable, "the sandbox was idle for too long; create it again, with a longer --idle")
)

func (r *Runner) create(ctx context.Context, runID string, policy Policy, options Options) (*Sandbox, error) {
	name, err := r.claimName(options.Name)
	if err != nil {
		return nil, err
	}
	s, err := r.open(ctx, runID, policy, options)
	if err != nil {
		name.release(Result{})
		return nil, err
	}
	finishSweep := r.sweep(s.planning.engine)
	s.name, s.closed = name, make(chan struct{})
	s.finish = sync.OnceValues(func() (Result, error) {
		defer close(s.closed)
		defer finishSweep()
		return s.conclusion()
	})
	if options.Idle > 0 {
		s.idle = time.AfterFunc(options.Idle, func() { s.end(errIdle) })
	}
	if err := s.startControl(); err != nil {
		_, closeErr := s.Close()
		return nil, errors.Join(err, closeErr)
	}
	return s, nil
}

// RunID names the sandbox in its Results, its record and its stored changes.
func (s *Sandbox) RunID() string { return s.plan.RunID }

// Done is closed when the sandbox is gone: by Close, `sbx rm`, its idle time or a failure.
func (s *Sandbox) Done() <-chan struct{} { return s.closed }

// Close kills every command, saves their work and removes the sandbox. The Result has what concerns
// the sandbox as a whole, such as all denials; its Outcome is Exited unless the sandbox failed. It may be called again.
func (s *Sandbox) Close() (Result, error) {
	s.end(errClosed)
	return s.finish()
}

func (s *Sandbox) conclusion() (result Result, err error) {
	s.mu.Lock() // no command is being let in now, nor will one be
	if s.idle != nil {
		s.idle.Stop()
	}
	s.mu.Unlock()
	s.commands.Wait()

	result = Result{Outcome: Exited}
	if cause := context.Cause(s.ending); !errors.Is(cause, errClosed) && !errors.Is(cause, errIdle) {
		result, err = Failure(cause), cause
	}
	if failure := s.bringBack(); failure != nil {
		result, err = Result{Outcome: Lost, ExitCode: ExitFailed}, errors.Join(err, failure)
	}
	if s.instance.ImageID != nil && s.planning.options.Step != nil {
		s.imageID = s.instance.ImageID()
	}
	err = errors.Join(err, s.tearDown())
	if s.planning.lands && s.outcome.Changes > 0 {
		err = errors.Join(err, s.land())
	}
	if s.stranded {
		result = Result{Outcome: Lost, ExitCode: ExitFailed}
	}
	result.Changes, result.Notes = s.outcome.Changes, s.outcome.Notes
	if s.planning.policy.Learn {
		if result.Learned = append([]string{}, s.proxy.Learned()...); s.remote != nil {
			result.Learned = append(result.Learned, s.remote.last.Learned...)
		}
	}
	s.describe(&result, s.began, tally{}, err)
	if len(s.mourners) > 0 {
		s.name.release(Result{})
	} else {
		s.name.release(result)
	}
	for _, tell := range s.mourners {
		tell(result)
	}
	return result, err
}

// Exec runs a command in the sandbox, beside any others, and returns as Run does. All that the command starts ends with it.
// Its Result has the denials of that time, whichever command met them.
func (s *Sandbox) Exec(ctx context.Context, command Command) (result Result, err error) {
	began, before := time.Now(), s.tally()
	if err = command.check(); err != nil {
		err = runtime.Errorf(runtime.ErrInvalid, "%w", err)
	} else if err = s.admit(); err == nil {
		defer s.dismiss()
		result, err = s.exec(ctx, command)
	}
	if result.Outcome == "" {
		result = Failure(err)
	}
	if result.Outcome == Exited && result.ExitCode != 0 {
		if screened := s.plan.layout.Screened; len(screened) > 0 {
			result.Hints = append(result.Hints, fmt.Sprintf("to guard credentials, nothing could be created or renamed directly in %q", screened))
		}
		if !s.planning.options.terminal { // which was told at the start
			result.Hints = append(result.Hints, s.plan.survey.HiddenNote()...)
		}
	}
	s.describe(&result, began, before, err)
	return result, err
}

// maxCommands bounds those that run at once. Each takes four streams and at least one process.
const maxCommands = 1024

func (s *Sandbox) admit() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ending.Err() != nil {
		return context.Cause(s.ending)
	} else if s.running == maxCommands {
		return runtime.Errorf(runtime.ErrUnavailable, "a sandbox runs at most %d commands at once; wait for one to end", maxCommands)
	}
	if s.running, s.ran = s.running+1, true; s.idle != nil {
		s.idle.Stop()
	}
	s.commands.Add(1)
	return nil
}

func (s *Sandbox) dismiss() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running--; s.running == 0 && s.idle != nil && s.ending.Err() == nil {
		s.idle.Reset(s.planning.options.Idle)
	}
	s.commands.Done()
}

// tally is the denials up to some moment.
type tally struct {
	listed   []network.Denial
	unlisted int
}

func (s *Sandbox) tally() (t tally) {
	if s.proxy != nil {
		t.listed, t.unlisted = s.proxy.Denials()
	}
	if s.remote != nil {
		reply, _ := s.remote.order(link.ProxyOrder{})
		t.listed, t.unlisted = append(t.listed, reply.Denied...), t.unlisted+reply.DeniedUnlisted
	}
	return t
}

// Denials returns what the sandbox has been refused so far.
func (s *Sandbox) Denials() []network.Denial { return s.tally().listed }

// Peek puts an overlay's changes to files, as they are now, in the new folder dir. It returns nil if the workspace has no overlay.
func (s *Sandbox) Peek(dir string) (*workspace.Changes, error) {
	if s.plan.upload && s.work.Layer != nil {
		s.opening.Lock()
		defer s.opening.Unlock()
		if err := s.fetch(s.plan); err != nil {
			return nil, err
		}
	}
	return s.work.Peek(dir)
}

// describe completes a Result of the time since began.
func (s *Sandbox) describe(result *Result, began time.Time, before tally, err error) {
	now := s.tally()
	for _, earlier := range before.listed {
		if i := slices.IndexFunc(now.listed, func(d network.Denial) bool { return d.Host == earlier.Host && d.Port == earlier.Port }); i >= 0 {
			now.listed[i].Count -= earlier.Count
		}
	}
	result.Denied = append([]network.Denial{}, slices.DeleteFunc(now.listed, func(d network.Denial) bool { return d.Count == 0 })...)
	result.DeniedUnlisted, result.Egress, result.Hidden = now.unlisted-before.unlisted, s.egress, s.plan.survey.EnvFiles
	s.runner.stamp(result, s.RunID(), began, err)
}

func (r *Runner) stamp(result *Result, runID string, began time.Time, err error) {
	result.Version, result.RunID, result.DurationMS = ResultVersion, runID, time.Since(began).Milliseconds()
	if r.Backend != nil {
		result.Backend = r.Backend.Name()
	}
	if err != nil {
		result.Error, result.Disrupted = err.Error(), errors.Is(err, runtime.ErrDisrupted)
	}
}

// Merge returns a command's Result with what closing its sandbox added.
func (r Result) Merge(closed Result) Result {
	if closed.Outcome == Lost {
		r.Outcome, r.ExitCode, r.Signal = closed.Outcome, closed.ExitCode, 0
	}
	r.Denied, r.DeniedUnlisted, r.Learned, r.Changes, r.Notes = closed.Denied, closed.DeniedUnlisted, closed.Learned, closed.Changes, closed.Notes
	if r.DurationMS = closed.DurationMS; r.Error != "" && closed.Error != "" && r.Error != closed.Error {
		r.Error += "\n" + closed.Error
	}
	r.Error, r.Disrupted = cmp.Or(r.Error, closed.Error), r.Disrupted || closed.Disrupted
	return r
}
