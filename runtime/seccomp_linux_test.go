package runtime

import (
	"slices"
	"testing"

	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
)

func TestSeccompAllowsNothingThatDockerDoesNot(t *testing.T) {
	for _, rule := range Seccomp(OpenNetwork).Syscalls {
		for _, name := range rule.Names {
			allowedByDocker := slices.ContainsFunc(seccomp.DefaultProfile().Syscalls, func(theirs *seccomp.Syscall) bool {
				needsCapability := theirs.Includes != nil && len(theirs.Includes.Caps) > 0
				return slices.Contains(theirs.Names, name) && theirs.Action == specs.ActAllow && !needsCapability &&
					(len(theirs.Args) == 0 || len(rule.Args) > 0)
			})
			if rule.Action == specs.ActAllow && !allowedByDocker {
				t.Errorf("%s is allowed here and not by Docker", name)
			}
		}
	}
}
