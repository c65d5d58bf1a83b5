// Package doctor starts real sandboxes on a backend and tries their boundary.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/sandbox"
)

// Status is a check's verdict.
type Status string

// The values of Status.
const (
	OK          Status = "ok"
	Failed      Status = "failed"
	Unsupported Status = "unsupported" // sbx refuses it, which leaves the rest sound
)

// Check is one thing that was tried.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail,omitempty"` // the cause and the fix
}

// Report is one backend's checks.
type Report struct {
	Backend string  `json:"name"`
	OK      bool    `json:"ok"` // no check failed
	Checks  []Check `json:"checks"`
}

const firstCheck = "a sandbox starts"

// Unreachable is the report of a backend that could not be tried at all.
func Unreachable(backend string, err error) Report {
	return Report{Backend: backend, Checks: []Check{{firstCheck, Failed, err.Error()}}}
}

// trial is a check to make: a task for Inside, under a policy.
type trial struct {
	name   string
	policy sandbox.Policy
	task   []string
	want   sandbox.Outcome // default: the task succeeds
}

func trials(origin string, cluster bool) []trial {
	list := []trial{
		{name: firstCheck, task: []string{"nothing"}},
		{name: "only the workspace is writable, and hidden files stay hidden", policy: sandbox.Policy{Hide: []string{secretDir}}, task: []string{"files"}},
		{name: "no setuid file can be made", task: []string{"setuid"}},
		{name: "there is no way to the host or out", task: []string{"isolation", origin}},
		{name: "--pids", policy: sandbox.Policy{Pids: pidsLimit}, task: []string{"processes"}},
		{name: "--memory", policy: sandbox.Policy{Memory: memoryLimit}, task: []string{"memory"}, want: sandbox.OutOfMemory},
		{name: "--cpus", policy: sandbox.Policy{CPUs: 0.5}, task: []string{"nothing"}},
		{name: "--network open", policy: sandbox.Policy{Network: sandbox.Open}, task: []string{"nothing"}},
	}
	for _, egress := range []sandbox.Egress{sandbox.EgressSocket, sandbox.EgressRelay, sandbox.EgressLink} {
		_, port, _ := net.SplitHostPort(origin)
		if cluster && egress == sandbox.EgressRelay { // whose loopback is its own Pod's
			port = fmt.Sprint(link.CanaryPort)
		}
		list = append(list, trial{
			name:   fmt.Sprintf("--egress %s reaches an allowed host, and no other", egress),
			policy: sandbox.Policy{Egress: egress, Allow: []string{allowedHost + ":" + port}, Resolve: []string{allowedHost + "=127.0.0.1", deniedHost + "=127.0.0.1"}},
			task:   []string{"egress", port},
		})
	}
	return list
}

// Examine tries runner's backend. It talks only to a server of its own, on loopback.
func Examine(ctx context.Context, runner *sandbox.Runner, getenv func(string) string) Report {
	name := runner.Backend.Name()
	engine, probeErr := runner.Backend.Probe(ctx)
	if probeErr != nil {
		return Unreachable(name, probeErr)
	}
	self, selfErr := runner.GuestCommand(ctx)
	workspace, workspaceErr := makeWorkspace(getenv)
	defer os.RemoveAll(workspace)
	origin, listenErr := net.Listen("tcp", "127.0.0.1:0")
	if listenErr == nil {
		server := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), ReadHeaderTimeout: time.Second}
		defer server.Close()
		go func() { _ = server.Serve(origin) }()
	}
	if err := errors.Join(selfErr, workspaceErr, listenErr); err != nil {
		return Unreachable(name, err)
	}

	report := Report{Backend: name, OK: true}
	for _, t := range trials(origin.Addr().String(), engine.Cluster) {
		t.policy.Workspace, t.policy.Timeout = workspace, time.Minute
		check := t.try(ctx, runner, self)
		if check.Name == firstCheck && check.Status != OK {
			return Unreachable(name, errors.New(check.Detail))
		}
		report.Checks = append(report.Checks, check)
		report.OK = report.OK && check.Status != Failed
	}
	return report
}

// makeWorkspace picks a place that an engine in a VM or a sidecar is likely to see.
func makeWorkspace(getenv func(string) string) (string, error) {
	parent, err := os.UserCacheDir()
	if scratch := getenv("SBX_SCRATCH"); scratch != "" {
		parent, err = filepath.Abs(scratch + "/..")
	}
	if err := cmp.Or(err, os.MkdirAll(parent, 0o700)); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(parent, "sbx-doctor")
	if err != nil {
		return "", err
	}
	return dir, errors.Join(os.Mkdir(filepath.Join(dir, secretDir), 0o755), os.WriteFile(filepath.Join(dir, secretFile), nil, 0o644))
}

func (t trial) try(ctx context.Context, runner *sandbox.Runner, self []string) Check {
	var words strings.Builder
	result, err := runner.Run(ctx, t.policy, sandbox.Command{Args: slices.Concat(self, []string{InsideCommand}, t.task), Stderr: &words})
	switch {
	case errors.Is(err, runtime.ErrUnsupported):
		return Check{t.name, Unsupported, err.Error()}
	case err != nil:
		return Check{t.name, Failed, err.Error()}
	case t.want == "" && result.Passed(), result.Outcome == t.want:
		return Check{Name: t.name, Status: OK}
	}
	cause := cmp.Or(strings.TrimPrefix(strings.TrimSpace(words.String()), "sbx: "), result.Error, fmt.Sprintf("%s with status %d", result.Outcome, result.ExitCode))
	return Check{t.name, Failed, cause + "; choose another backend with --backend"}
}
