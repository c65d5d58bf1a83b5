package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"

	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/presets"
	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/workspace"
)

// Limits that a Policy can ask for.
const (
	DefaultPids = 512
	minPids     = 32       // the guest's threads count too
	minMemory   = 16 << 20 // and so does its memory
	minCPUs     = 0.01
)

// Policy is what a sandbox may do. Its zero value can write the current folder and reach no network.
// Paths are absolute, start with ~, or are relative to the workspace, and can be globs.
type Policy struct {
	Image         string // "host" or a reference; default: host where the engine can see it, else alpine:3
	Workspace     string // default: the current folder; mounted at its real path
	WorkspaceMode WorkspaceMode
	From          string // a run whose stored changes the workspace starts with; the mode is then Overlay by default
	Runtime       string // an OCI runtime that the engine knows, such as runsc; default: the engine's own

	Write   []string // more paths to show, writable
	Read    []string // more paths to show, read-only
	Protect []string // shown paths that cannot be changed, renamed or removed
	Hide    []string // paths to mask
	Show    []string // .env files, or folders of them, that are not to be masked

	// In these a target that starts with ~ is in the sandbox's home, and there are no globs.
	Mount   []string // SOURCE:TARGET, read-only
	Copy    []string // SOURCE[:TARGET], a writable copy that is thrown away
	Private []string // empty folders that are thrown away
	Volume  []string // folders that last from run to run, in sbx's cache and not in the workspace

	Caches []string // toolchains whose caches are shown; see workspace.CacheNames

	Allow     []string // host, *.domain, host:port or @preset; none means no network
	Deny      []string // wins over Allow
	Resolve   []string // NAME=ADDRESS: pins a name and admits the address
	AllowCIDR []string // private ranges that an allowed host may resolve into
	Secrets   []string // NAME[=env:OTHER|file:PATH|cmd:COMMAND]@HOST: the command gets a placeholder, which only that host gets the value for
	Forward   []string // PORT[=ADDRESS:PORT]: a service of the host's, on the sandbox's loopback
	Publish   []string // [HOSTPORT:]PORT: the reverse
	Learn     bool     // allow every public host, and report which were needed
	Network   Network
	Egress    Egress

	Env []string // NAME=VALUE, or NAME for its value in Runner.Environ

	Timeout time.Duration // of the command, without start-up; 0 means none
	Memory  int64         // bytes; 0 means no limit
	CPUs    float64       // 0 means no limit
	Pids    int64         // processes and threads; 0 means DefaultPids

	// Origins optionally says where values came from, for messages and Explain.
	Origins Origins
}

func (p Policy) origin(flag, value string) string {
	return cmp.Or(p.Origins.of(Setting{flag, value}), flag)
}

// Validate reports every value that is wrong whatever the host.
func (p Policy) Validate() error {
	_, err := p.check()
	return err
}

// WorkspaceMode is how the workspace is mounted.
type WorkspaceMode string

// The values of WorkspaceMode.
const (
	ReadWrite WorkspaceMode = "rw"      // the default
	Overlay   WorkspaceMode = "overlay" // the command's changes are stored, and the workspace stays as it is
	ReadOnly  WorkspaceMode = "ro"
)

func (p Policy) mode() WorkspaceMode {
	if p.From != "" {
		return cmp.Or(p.WorkspaceMode, Overlay)
	}
	return cmp.Or(p.WorkspaceMode, ReadWrite)
}

// Network is whether egress is filtered.
type Network string

// The values of Network.
const (
	Filtered Network = "filtered" // the default
	Open     Network = "open"     // the engine's default network, with the host and its neighbours on it
)

// Egress is how allowed connections get from the sandbox to the proxy.
type Egress string

// The values of Egress.
const (
	EgressAuto   Egress = "auto"   // the default: the first of the next three that works
	EgressSocket Egress = "socket" // the proxy accepts on the sandbox's own loopback
	EgressRelay  Egress = "relay"  // through an internal network and a second container, or a second Pod
	EgressLink   Egress = "link"   // the guest carries them over its link
)

const maxEach = 256

func (p Policy) reaches() bool { return len(p.Allow)+len(p.Secrets)+len(p.Forward) > 0 || p.Learn }

// check is Validate, and also compiles the network rules.
func (p Policy) check() (*network.Filter, error) {
	hosts := func(rules []string) []string { return slices.DeleteFunc(slices.Clone(rules), presets.Is) }
	rules := network.Rules{Allow: hosts(p.Allow), Deny: hosts(p.Deny), Resolve: p.Resolve, AllowCIDR: p.AllowCIDR, Forward: p.Forward, Learn: p.Learn}
	filter, err := rules.Compile()
	errs := []error{
		err,
		oneOf("--workspace-mode", p.WorkspaceMode, ReadWrite, Overlay, ReadOnly),
		oneOf("--network", p.Network, Filtered, Open),
		oneOf("--egress", p.Egress, EgressAuto, EgressSocket, EgressRelay, EgressLink),
	}
	require := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	require(p.Network != Open || !p.reaches() && len(p.Deny)+len(p.Resolve)+len(p.AllowCIDR) == 0,
		"--network open filters nothing, so --allow, --deny, --resolve, --allow-cidr, --secret, --forward and --learn would be ignored; drop one or the other")
	for _, rule := range slices.Concat(p.Allow, p.Deny) {
		if presets.Is(rule) {
			errs = append(errs, presets.Check(rule))
		}
	}
	for _, text := range p.Secrets {
		_, err := parseSecret(text)
		errs = append(errs, err)
	}
	for _, text := range p.Publish {
		_, _, err := parsePublish(text)
		errs = append(errs, err)
	}
	require(max(len(p.Secrets), len(p.Forward), len(p.Publish)) <= maxEach, "a policy can have up to %d each of --secret, --forward and --publish", maxEach)
	require(p.Timeout >= 0, "--timeout %s is negative; give a time such as 90s or 10m", p.Timeout)
	require(p.Memory == 0 || p.Memory >= minMemory, "--memory of %d bytes is too little; give at least %dm", p.Memory, minMemory>>20)
	require(p.CPUs == 0 || p.CPUs >= minCPUs && p.CPUs < 1<<16, "--cpus %v is out of range; give a number from %v to the engine's CPU count", p.CPUs, minCPUs)
	require(p.Pids == 0 || p.Pids >= minPids && p.Pids <= 1<<22, "--pids %d is out of range; give a number from %d to %d", p.Pids, minPids, 1<<22)
	if p.Image != "" {
		_, err := reference.ParseAnyReference(p.Image)
		require(err == nil, "--image %q: %v; write NAME, NAME:TAG or host", p.Image, err)
	}
	for _, variable := range p.Env {
		errs = append(errs, checkVariable(variable))
	}
	require(p.From == "" || p.mode() != ReadWrite, "--from needs --workspace-mode overlay or ro; to put a run's changes into the workspace, use `sbx apply`")
	for _, name := range p.Caches {
		errs = append(errs, oneOf("--caches", name, workspace.CacheNames()...))
	}
	for _, text := range p.Mount {
		require(strings.Contains(text, ":"), "--mount %q has no target; write SOURCE:TARGET, or use --read", text)
	}
	for _, text := range slices.Concat(p.Mount, p.Copy) {
		source, target := splitGraft(text)
		require(source != "" && target != "" && target != "ro" && target != "rw", "%q is malformed; write SOURCE:TARGET, with no options after it", text)
	}
	paths := slices.Concat(p.Write, p.Read, p.Protect, p.Hide, p.Show, p.Mount, p.Copy, p.Private, p.Volume)
	require(len(paths) <= maxPaths, "the policy has more than %d paths; name folders instead", maxPaths)
	require(!slices.Contains(paths, ""), "a path is empty; for the workspace write .")
	return filter, errors.Join(errs...)
}

// Unsupported reports each thing that p asks for and a backend's engine lacks.
func (p Policy) Unsupported(backend string, engine runtime.Engine) error {
	var errs []error
	for _, want := range []struct {
		feature runtime.Feature
		asked   bool
	}{
		{runtime.NamedImages, p.Image != "" && p.Image != images.HostRef},
		{runtime.HostImage, p.Image == images.HostRef},
		{runtime.SocketEgress, p.Egress == EgressSocket && p.reaches()},
		{runtime.OpenNet, p.Network == Open},
		{runtime.RelayEgress, p.Egress == EgressRelay && p.reaches()},
		{runtime.MemoryLimit, p.Memory != 0},
		{runtime.CPULimit, p.CPUs != 0},
		{runtime.OCIRuntimes, p.Runtime != ""},
	} {
		if want.asked && !engine.Has(want.feature) {
			errs = append(errs, runtime.Errorf(runtime.ErrUnsupported, "the %s backend cannot do %s: %s", backend, want.feature, engine.Lacks[want.feature]))
		}
	}
	return errors.Join(errs...)
}

func oneOf[T ~string](flag string, value T, valid ...T) error {
	if slices.Contains(valid, cmp.Or(value, valid[0])) {
		return nil
	}
	return fmt.Errorf("%s %q is unknown; choose one of %v", flag, value, valid)
}

func checkVariable(variable string) error {
	if name, _, _ := strings.Cut(variable, "="); name == "" || strings.ContainsAny(name, " \t\n") || strings.Contains(variable, "\x00") {
		return fmt.Errorf("--env %q is malformed; write NAME or NAME=VALUE", name)
	}
	return nil
}

// Clone returns a policy that can be added to without changing p.
func (p Policy) Clone() Policy {
	for _, list := range []*[]string{
		&p.Write, &p.Read, &p.Protect, &p.Hide, &p.Show, &p.Mount, &p.Copy, &p.Private, &p.Volume, &p.Caches,
		&p.Allow, &p.Deny, &p.Resolve, &p.AllowCIDR, &p.Secrets, &p.Forward, &p.Publish, &p.Env,
	} {
		*list = slices.Clip(*list)
	}
	p.Origins = Origins{base: new(p.Origins)}
	return p
}
