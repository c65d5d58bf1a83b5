//go:build linux

package testbed

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sbx/sbx/runtime/runtimetest"
)

// Containerd is a daemon with no Docker around it.
type Containerd struct{ *Daemon }

// ContainerdNamespace is not sbx's default, which shows that the variable is honoured.
const ContainerdNamespace = "tests"

// StartContainerd starts a daemon that has Images.
func (b *Bed) StartContainerd(t testing.TB, options Options) Containerd {
	t.Helper()
	c := Containerd{b.newDaemon(t)}
	c.script = options.apply(spyRuntime + `
		printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n' >config.toml
		PATH=$PWD:$PATH
		exec containerd --config config.toml --root "$PWD/root" --state "$PWD/state" --address ` + c.Socket)
	c.answers = func() bool { return c.Command("--connect-timeout", "100ms", "version").Run() == nil }
	c.Start()
	c.CLI("images", "import", b.ImageArchive(t))
	return c
}

// Command returns ctr, set up for this daemon.
func (c Containerd) Command(args ...string) *exec.Cmd {
	cmd := exec.Command("ctr", args...)
	cmd.Env = c.Env()
	return cmd
}

// CLI runs ctr and returns its output.
func (c Containerd) CLI(args ...string) string {
	c.t.Helper()
	return c.output(c.Command(args...))
}

// Env points at the daemon.
func (c Containerd) Env() []string {
	return []string{"CONTAINERD_ADDRESS=" + c.Socket, "CONTAINERD_NAMESPACE=" + ContainerdNamespace}
}

// Target describes the daemon to the conformance suite.
func (c Containerd) Target() runtimetest.Target {
	target := c.bed.Target()
	target.Env = append(c.Env(), "SBX_BACKEND=containerd")
	target.Features = runtimetest.Features{Images: &Images, Transports: []string{"socket", "link"}, Limits: true}
	target.Metadata = func(runID string) string { return c.CLI("containers", "info", "sbx-"+runID) }
	target.Leftovers = func(runID string) []string {
		all := strings.Fields(c.CLI("containers", "list", "-q") + " " + c.CLI("leases", "list", "-q") + " " + c.CLI("snapshots", "list"))
		return append(slices.DeleteFunc(all, func(name string) bool { return name != "sbx-"+runID }), cgroups("/sys/fs/cgroup/*/sbx/"+runID)...)
	}
	return target
}

func cgroups(pattern string) []string {
	paths, _ := filepath.Glob(pattern)
	return paths
}
