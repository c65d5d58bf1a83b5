//go:build linux

// Package e2e tests the whole product against real engines.
package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/sbx/sbx/e2e/testbed"
	"github.com/sbx/sbx/runtime/runtimetest"
)

var bed *testbed.Bed

// ordinaryUser has no account on the machine, and so no home folder there.
var ordinaryUser = syscall.Credential{Uid: 61234, Gid: 61234}

var everyEngine = flag.Bool("every-engine", false, "also run the conformance suite where it adds least, and takes four minutes")

func TestMain(m *testing.M) {
	if flag.Parse(); testing.Short() && os.Getenv("CI") == "" {
		fmt.Println("-short leaves out the tests that need an engine")
		return
	}
	os.Exit(testbed.Main(func(b *testbed.Bed) int {
		bed = b
		return m.Run()
	}))
}

// newerEngines is where `make deps` puts Debian 13's Docker 26.1 and containerd 1.7.
func newerEngines(t *testing.T) string {
	dir, _ := filepath.Abs("../.tools/trixie-bin")
	if _, err := os.Stat(dir + "/dockerd"); err != nil {
		t.Fatalf("%v; run `make deps`", err)
	}
	return dir
}

func TestConformance(t *testing.T) {
	root := syscall.Credential{}
	// The suite is long, so each engine gets one kind of caller, and each backend both.
	for _, c := range []struct {
		name   string
		caller syscall.Credential
		start  func(*testing.T) runtimetest.Target
	}{
		{"native as root", root, func(*testing.T) runtimetest.Target { return bed.Native(root) }},
		{"native", ordinaryUser, func(*testing.T) runtimetest.Target { return bed.Native(ordinaryUser) }},
		{"containerd as root", root, func(t *testing.T) runtimetest.Target { return bed.StartContainerd(t, testbed.Options{}).Target() }},
		{"containerd 1.7", ordinaryUser, func(t *testing.T) runtimetest.Target {
			return bed.StartContainerd(t, testbed.Options{Bin: newerEngines(t)}).Target()
		}},
		{"docker as root", root, func(t *testing.T) runtimetest.Target {
			target := bed.Docker(t).WithImages()
			target.Features.Patient = true
			return target
		}},
		{"docker 26.1", ordinaryUser, func(t *testing.T) runtimetest.Target {
			return bed.StartDocker(t, testbed.Options{Bin: newerEngines(t)}).WithImages()
		}},
		{"rootless docker", ordinaryUser, func(t *testing.T) runtimetest.Target {
			target := bed.StartRootlessDocker(t, ordinaryUser).WithImages()
			target.Features.Rootless, target.Features.Limits = true, false
			return target
		}},
		{"podman", root, func(t *testing.T) runtimetest.Target {
			target := bed.StartPodman(t, root).WithImages()
			target.Features.PlainPaths, target.Features.Transports = true, []string{"socket", "link"}
			return target
		}},
		{"rootless podman", ordinaryUser, func(t *testing.T) runtimetest.Target {
			target := bed.StartPodman(t, ordinaryUser).WithImages()
			target.Features.PlainPaths, target.Features.Transports = true, []string{"socket", "link"}
			target.Features.Rootless, target.Features.Limits = true, false
			return target
		}},
	} {
		if !*everyEngine && slices.Contains([]string{"containerd 1.7", "podman", "rootless podman"}, c.name) {
			continue
		}
		t.Run(c.name, func(t *testing.T) {
			target := c.start(t)
			target.Caller = c.caller
			runtimetest.Run(t, target)
		})
	}
}
