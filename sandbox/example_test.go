//go:build engine

// These examples need a Docker daemon: go test -tags engine ./sandbox

package sandbox_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/sbx/sbx/runtime/docker"
	"github.com/sbx/sbx/sandbox"
)

// guest is set before any test runs. In a program, call sandbox.Self first thing in main.
var guest = sandbox.Self()

func ExampleRunner_Create() {
	backend, err := docker.New(docker.FromEnv(os.Getenv))
	if err != nil {
		log.Fatal(err)
	}
	defer backend.Close()

	ctx, runner := context.Background(), sandbox.Runner{Backend: backend, Guest: guest, Environ: os.Environ()}
	box, err := runner.Create(ctx, sandbox.Policy{}, sandbox.Options{Idle: time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	defer box.Close()
	for _, script := range []string{"echo kept >/tmp/state", "cat /tmp/state"} {
		if _, err := box.Exec(ctx, sandbox.Command{Args: []string{"sh", "-c", script}, Stdout: os.Stdout}); err != nil {
			log.Fatal(err)
		}
	}
	// Output: kept
}

func ExampleRunner_Run() {
	backend, err := docker.New(docker.FromEnv(os.Getenv))
	if err != nil {
		log.Fatal(err)
	}
	defer backend.Close()
	runner := sandbox.Runner{Backend: backend, Guest: guest, Environ: os.Environ()}

	result, err := runner.Run(context.Background(),
		sandbox.Policy{WorkspaceMode: sandbox.ReadOnly, Timeout: time.Minute},
		sandbox.Command{Args: []string{"sh", "-c", "echo hello; touch file"}, Stdout: os.Stdout})
	fmt.Println(result.Outcome, result.ExitCode, err)
	// Output:
	// hello
	// exited 1 <nil>
}

func ExampleRunner_Run_allowlist() {
	backend, err := docker.New(docker.FromEnv(os.Getenv))
	if err != nil {
		log.Fatal(err)
	}
	defer backend.Close()
	runner := sandbox.Runner{Backend: backend, Guest: guest, Environ: os.Environ()}

	result, _ := runner.Run(context.Background(),
		sandbox.Policy{Allow: []string{"*.allowed.test"}},
		sandbox.Command{Args: []string{"curl", "https://other.test"}})
	fmt.Println(result.Denied)
	// Output:
	// [denied other.test:443: no rule allows it; to allow it, add --allow other.test]
}

func ExampleRunner_GC() {
	backend, err := docker.New(docker.FromEnv(os.Getenv))
	if err != nil {
		log.Fatal(err)
	}
	defer backend.Close()
	runner := sandbox.Runner{Backend: backend, Environ: os.Environ()}

	_, err = runner.GC(context.Background())
	left, _ := runner.Garbage(context.Background())
	fmt.Println(len(left), err)
	// Output:
	// 0 <nil>
}
