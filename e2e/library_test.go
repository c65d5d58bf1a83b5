//go:build linux

package e2e

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"go.uber.org/goleak"

	"github.com/sbx/sbx/e2e/testbed"
	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/runtime/docker"
	"github.com/sbx/sbx/runtime/runtimetest"
	"github.com/sbx/sbx/sandbox"
)

// library runs in this process, which puts the host's side under the race detector.
func library(w *runtimetest.World, d *testbed.Docker) {
	defer goleak.VerifyNone(w, goleak.IgnoreCurrent())
	backend, err := docker.New(docker.Config{Host: "unix://" + d.Socket})
	w.Must(err)
	defer backend.Close()
	runner := sandbox.Runner{Backend: backend, Guest: sandbox.GuestFile(w.Sbx), Environ: w.Env}

	var wg sync.WaitGroup
	for _, egress := range []sandbox.Egress{sandbox.EgressSocket, sandbox.EgressRelay, sandbox.EgressLink} {
		wg.Go(func() {
			var out strings.Builder
			result, err := runner.Run(w.Context(),
				sandbox.Policy{Workspace: w.Workspace, Allow: []string{"a.test"}, Egress: egress},
				sandbox.Command{Args: []string{"sh", "-c", "cat; curl -s b.test >&2"}, Stdin: strings.NewReader("input "), Stdout: &out, Stderr: &out})
			w.Equal("error, passed, denials", []any{err, result.Passed(), len(result.Denied)}, []any{nil, true, 1})
			w.Contains(out.String(), "input sbx: denied b.test")
		})
	}
	wg.Wait()

	ctx, cancel := context.WithCancel(w.Context())
	result, err := runner.Run(ctx, sandbox.Policy{Workspace: w.Workspace}, sandbox.Command{Args: []string{"sleep", "100"}, Starting: cancel})
	w.Equal("a cancelled run", []any{errors.Is(err, context.Canceled), result.Outcome, result.Signal}, []any{true, sandbox.Signaled, 15})

	result, err = runner.Run(w.Context(), sandbox.Policy{Pids: 1}, sandbox.Command{Args: []string{"true"}})
	w.Equal("a bad policy", []any{errors.Is(err, runtime.ErrInvalid), result.Outcome}, []any{true, sandbox.Refused})

	// The examples' test binary is a program that is its own guest.
	examples := exec.Command("go", "test", "-tags", "engine", "-count", "1", "-run", "^Example", "-v",
		"-exec", "env -i "+strings.Join(w.Env, " "), "../sandbox")
	out, _ := examples.CombinedOutput()
	w.Contains(string(out), "--- PASS: ExampleRunner_Run ", "--- PASS: ExampleRunner_Create ", "\nok")
}

// realGoProject runs the tests of one of sbx's dependencies, with this machine's Go and no network.
func realGoProject(w *runtimetest.World, _ *testbed.Docker) {
	goCommand := func(args ...string) string {
		out, err := exec.Command("go", args...).Output()
		w.Must(err)
		return strings.TrimSpace(string(out))
	}
	w.Must(os.CopyFS(w.Workspace, os.DirFS(goCommand("list", "-m", "-f", "{{.Dir}}", "github.com/distribution/reference"))))
	goCommand("mod", "edit", "-require", goCommand("list", "-m", "-f", "{{.Path}}@{{.Version}}", "github.com/opencontainers/go-digest"), w.Path("go.mod"))
	w.Setenv("PATH", filepath.Join(goCommand("env", "GOROOT"), "bin")+":/usr/bin:/bin")
	w.Setenv("GOMODCACHE", goCommand("env", "GOMODCACHE"))
	w.Contains(w.Clean(w.Run("go", "test", "./...")), "ok  \tgithub.com/distribution/reference")
}
