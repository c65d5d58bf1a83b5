package gates

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"time"

	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/sandbox"
	"github.com/sbx/sbx/workspace"
)

const (
	// ClusterJobs is how many gates run at once on a cluster, unless Jobs says otherwise.
	ClusterJobs = 32
	// maxAttempts bounds how often a gate is started if a cluster keeps evicting or losing it.
	maxAttempts = 3
)

// Runner runs gates.
type Runner struct {
	Sandboxes sandbox.Runner
	Base      string             // the commit that FromBase restores from, which gates get as SBX_BASE_SHA; "" for none
	From      *workspace.Changes // what every gate has on top of the workspace; nil for nothing
	Jobs      int                // how many run at once; 0 means one for each CPU, or ClusterJobs
	FailFast  bool               // stop all at the first that does not pass
	Reports   *Dir               // nil for none
	Progress  Progress
}

// Progress hears of gates, from one goroutine. A nil one hears nothing.
type Progress interface {
	Started(name string)
	// Finished gets the file with the gate's output, which is hostile and lasts until Run returns. A gate that was skipped has none.
	Finished(result Result, output string)
}

// Run runs the named gates and those that they need, or all. The error is sbx's own trouble with the run as a whole.
func (r Runner) Run(ctx context.Context, all Set, names ...string) (report Report, err error) {
	gates, err := all.Select(names...)
	if err != nil {
		return Report{}, err
	}
	scratch, err := r.Sandboxes.NewScratch()
	if err != nil {
		return Report{}, err
	}
	defer func() { err = errors.Join(err, scratch.Remove()) }()
	if engine, _ := r.Sandboxes.Backend.Probe(ctx); engine.Cluster { // each gate reports a failure
		r.Jobs = cmp.Or(r.Jobs, ClusterJobs)
	}
	s := &session{Runner: r, gates: gates, dir: scratch.Dir}
	s.evidenceRoom.Store(maxEvidence)
	if r.From != nil && len(r.From.Files) > 0 {
		sheet, err := r.From.Sheet(s.path(".from"))
		if err != nil {
			return Report{}, err
		}
		s.sheets = []workspace.Sheet{sheet}
	}
	report = s.schedule(ctx)
	return report, errors.Join(r.Reports.write(report, s), context.Cause(ctx))
}

// schedule starts each gate once its needs have passed, in the order of the set.
func (s *session) schedule(ctx context.Context) Report {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	results, started := make([]Result, len(s.gates)), make([]bool, len(s.gates))
	type ending struct {
		i int
		Result
	}
	ended, running := make(chan ending), 0
	finish := func(i int, result Result) {
		output := s.path(result.Name, outputFile)
		if _, err := os.Stat(output); err != nil {
			output = ""
		}
		if results[i] = result; s.Progress != nil {
			s.Progress.Finished(result, output)
		}
		if s.FailFast && !result.Passed() {
			stop(fmt.Errorf("%s did not pass", result.Name))
		}
	}
	for {
		for i := 0; i < len(s.gates); i++ {
			g := s.gates[i]
			waiting := slices.ContainsFunc(g.Needs, func(need string) bool { return results[s.gates.index(need)].Outcome == "" })
			if started[i] || waiting {
				continue
			}
			failed := slices.IndexFunc(g.Needs, func(need string) bool { return !results[s.gates.index(need)].Passed() })
			if failed >= 0 || ctx.Err() != nil {
				why := context.Cause(ctx)
				if failed >= 0 {
					why = fmt.Errorf("it needs %s, which did not pass", g.Needs[failed])
				}
				started[i] = true
				finish(i, skipped(g.Name, why))
				i = -1 // an earlier gate may need this one
			} else if running < cmp.Or(s.Jobs, goruntime.NumCPU()) {
				if started[i], running = true, running+1; s.Progress != nil {
					s.Progress.Started(g.Name)
				}
				go func(i int) { ended <- ending{i, s.run(ctx, g)} }(i)
			}
		}
		if running == 0 {
			return Report{Version: ReportVersion, Gates: results}
		}
		e := <-ended
		running--
		finish(e.i, e.Result)
	}
}

func skipped(name string, why error) Result {
	result := sandbox.Result{Version: sandbox.ResultVersion, Outcome: Skipped, ExitCode: 1, Egress: "none", Denied: []network.Denial{}, Error: why.Error()}
	return Result{Name: name, Result: result}
}

// run starts a gate again only if it has no verdict because of a disruption.
func (s *session) run(ctx context.Context, g Gate) Result {
	began, retried := time.Now(), []string(nil)
	for {
		result := s.attempt(ctx, g)
		if !result.Disrupted || !result.SandboxFailed() || len(retried)+1 == maxAttempts || ctx.Err() != nil || os.RemoveAll(s.path(g.Name)) != nil {
			result.DurationMS, result.Notes = time.Since(began).Milliseconds(), append(retried, result.Notes...)
			result.Retries = len(retried)
			return result
		}
		retried = append(retried, "it was started again, since "+result.Error)
	}
}

// attempt turns every failure into the gate's Result.
func (s *session) attempt(ctx context.Context, g Gate) Result {
	result, err := s.runInSandbox(ctx, g)
	switch {
	case ctx.Err() != nil && (err != nil || result.Outcome == sandbox.Signaled || result.Error != ""):
		stopped := skipped(g.Name, fmt.Errorf("it was stopped: %w", context.Cause(ctx)))
		result.Outcome, result.ExitCode, result.Signal, result.Error = stopped.Outcome, stopped.ExitCode, 0, stopped.Error
		result.Version, result.Egress, result.Denied = stopped.Version, cmp.Or(result.Egress, stopped.Egress), append(stopped.Denied, result.Denied...)
	case err != nil && result.Outcome == "":
		result = sandbox.Failure(err)
	case err != nil: // the command has run, but what it was to leave is missing
		if result.Error = err.Error(); result.Passed() {
			failure := sandbox.Failure(err)
			result.Outcome, result.ExitCode = failure.Outcome, failure.ExitCode
		}
	}
	return Result{Name: g.Name, Result: result}
}

func (s *session) runInSandbox(ctx context.Context, g Gate) (result sandbox.Result, err error) {
	if err := os.Mkdir(s.path(g.Name), 0o700); err != nil {
		return result, err
	}
	output, err := createOutput(s.path(g.Name, outputFile))
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, output.Close()) }()
	step, err := s.prepare(ctx, g)
	if err != nil {
		return result, err
	}

	policy, runner := g.Policy, s.Sandboxes
	policy.WorkspaceMode, policy.Pids, runner.Notices = cmp.Or(policy.WorkspaceMode, sandbox.Overlay), cmp.Or(policy.Pids, DefaultPids), output
	if s.Base != "" {
		policy.Env = append(slices.Clip(policy.Env), "SBX_BASE_SHA="+s.Base)
	}
	box, err := runner.Create(ctx, policy, sandbox.Options{Program: g.program(), Step: step})
	if err != nil {
		return result, err
	}
	redactor := box.Redactor()
	redacted := redactor.Writer(output)
	result, _ = box.Exec(ctx, sandbox.Command{Args: g.Args, Stdout: redacted, Stderr: redacted}) // the Result carries the error's text
	err = redacted.Close()
	if ran := slices.Contains([]sandbox.Outcome{sandbox.Exited, sandbox.Signaled, sandbox.TimedOut, sandbox.OutOfMemory}, result.Outcome); ran && ctx.Err() == nil {
		err = errors.Join(err, s.takeOutputs(ctx, g, box, result), s.takeArtifacts(ctx, g, box))
	}
	closed, _ := box.Close()
	result = redactResult(result.Merge(closed), redactor)
	if err = errors.Join(err, s.describe(g, box)); err != nil {
		err = redactor.Error(err)
	}
	return result, err
}

func (s *session) path(gate string, names ...string) string {
	return filepath.Join(append([]string{s.dir, gate}, names...)...)
}
