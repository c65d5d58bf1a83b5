//go:build linux

package testbed

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/sbx/sbx/runtime/runtimetest"
)

// Native describes the native backend, as caller has it, to the conformance suite.
func (b *Bed) Native(caller syscall.Credential) runtimetest.Target {
	target := b.Target()
	target.Env, target.Caller = []string{"SBX_BACKEND=native"}, caller
	target.Features = runtimetest.Features{Transports: []string{"socket", "link"}, Limits: caller.Uid == 0}
	target.Leftovers = func(runID string) (left []string) {
		membership, _ := os.ReadFile("/proc/self/cgroup")
		for line := range strings.Lines(string(membership)) {
			fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
			own := filepath.Join("/sys/fs/cgroup", fields[1], fields[2])
			for _, parent := range []string{own, filepath.Dir(own)} {
				left = append(left, cgroups(parent+"/sbx-"+runID+".*")...)
			}
		}
		return left
	}
	// With no engine, all that others can see of a run is its guest's entry in /proc.
	target.Metadata = func(string) (metadata string) {
		paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
		for _, path := range paths {
			if cmdline, _ := os.ReadFile(path); strings.Contains(string(cmdline), "\x00__guest\x00") {
				environ, _ := os.ReadFile(filepath.Dir(path) + "/environ")
				metadata += string(cmdline) + string(environ)
			}
		}
		return metadata
	}
	return target
}
