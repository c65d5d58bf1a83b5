package sandbox

import (
	"errors"

	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/runtime"
)

// ResultVersion is the version of a Result's JSON form.
const ResultVersion = 1

// Exit codes that are sbx's own. A command can exit with them too; only the Outcome tells.
const (
	ExitTimeout = 124
	ExitFailed  = 125
)

// Outcome is how a run ended.
type Outcome string

// The values of Outcome.
const (
	Exited      Outcome = "exited"              // with its own code, or with 126 or 127 if it could not start
	Signaled    Outcome = "signaled"            // by a signal; also when one interrupted start-up
	TimedOut    Outcome = "timeout"             // whatever its status then was
	OutOfMemory Outcome = "oom"                 // killed, and the kernel says it was for memory
	Refused     Outcome = "refused"             // the request is wrong, or cannot be enforced
	Unavailable Outcome = "sandbox_unavailable" // the engine or the machine failed before the command started
	NoLogin     Outcome = "no_login"            // an agent has nothing to sign in with
	Lost        Outcome = "lost"                // it started, and its status, some of its output or its changes did not arrive
)

// Result describes a run.
type Result struct {
	Version    int     `json:"version"`
	RunID      string  `json:"run_id"`
	Outcome    Outcome `json:"outcome"`
	ExitCode   int     `json:"exit_code"` // what the sbx CLI exits with
	Signal     int     `json:"signal,omitempty"`
	DurationMS int64   `json:"duration_ms"` // start-up and teardown included
	Backend    string  `json:"backend"`
	Egress     string  `json:"egress"` // the transport used, or "none" or "open"

	Denied         []network.Denial `json:"denied"`
	DeniedUnlisted int              `json:"denied_unlisted,omitempty"` // requests past network.MaxDenials targets
	Learned        []string         `json:"learned,omitzero"`          // with Policy.Learn, the allow list that would have served
	LimitsHit      []string         `json:"limits_hit,omitempty"`      // "pids", "memory"
	Hidden         []string         `json:"hidden,omitempty"`          // the .env files that were masked
	Changes        int              `json:"changes,omitempty"`         // how many an overlay run has stored
	Notes          []string         `json:"notes,omitempty"`           // work that did not simply land, and new repositories
	Hints          []string         `json:"hints,omitempty"`           // restrictions that may explain a failure
	Disrupted      bool             `json:"disrupted,omitempty"`       // a cluster evicted or lost the sandbox, so another try may do
	Error          string           `json:"error,omitempty"`
}

// Passed reports whether the command ran and exited with 0.
func (r Result) Passed() bool { return r.Outcome == Exited && r.ExitCode == 0 }

// Failure returns the Result of a run that err kept from starting.
func Failure(err error) Result {
	result := Result{
		Version: ResultVersion, RunID: runtime.NewRunID(), Outcome: Unavailable, ExitCode: ExitFailed,
		Egress: "none", Denied: []network.Denial{}, Error: err.Error(), Disrupted: errors.Is(err, runtime.ErrDisrupted),
	}
	if errors.Is(err, runtime.ErrInvalid) || errors.Is(err, runtime.ErrUnsupported) {
		result.Outcome = Refused
	}
	return result
}

func (r *Result) signaled(signal int) {
	r.Outcome, r.Signal, r.ExitCode = Signaled, signal, 128+signal
}
