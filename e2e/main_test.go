//go:build linux

// Package e2e tests the whole product against real engines.
package e2e

import (
	"flag"
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/sbx/sbx/e2e/testbed"
	"github.com/sbx/sbx/runtime/runtimetest"
)

var bed *testbed.Bed

// ordinaryUser has no account on the machine, and so no home folder there.
var ordinaryUser = syscall.Credential{Uid: 61234, Gid: 61234}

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

func TestDockerConformance(t *testing.T) {
	target := bed.Docker(t).WithImages()
	t.Run("root", func(t *testing.T) {
		target := target
		target.Features.Patient = true
		runtimetest.Run(t, target)
	})
	t.Run("user", func(t *testing.T) {
		target := target
		target.Caller = ordinaryUser
		runtimetest.Run(t, target)
	})
}
