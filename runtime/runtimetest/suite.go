//go:build linux

// Package runtimetest is the conformance suite that defines a backend. It runs
// the sbx binary and tries each promise from inside a real sandbox. A case that
// shows a denial also shows the same action succeeding where it is permitted.
//
// The suite must run as root, in private mount and network namespaces that have
// no route out. Cases branch on Features, never on a backend's name.
package runtimetest

import (
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"
)

// Target is a backend under test.
type Target struct {
	Sbx   string   // the sbx binary
	Probe string   // a static build of ./probe
	Dir   string   // where cases make their folders; the engine and Caller can reach it
	Env   []string // what selects the backend

	Caller   syscall.Credential // who runs sbx
	Features Features
	Network  Network

	// Leftovers lists what the engine holds for a run.
	Leftovers func(runID string) []string
	// Metadata returns all that the engine would tell anyone about a live run.
	Metadata func(runID string) string
}

// Features is what a backend has. The suite checks that the rest is refused.
type Features struct {
	Images      *Images  // nil if only the host image works
	Transports  []string // the values of --egress
	OpenNetwork bool
	Limits      bool // memory and CPU
	Rootless    bool // the caller is uid 0 inside
	PlainPaths  bool // a comma, colon or quote in a path is refused
	// Cluster means Pods on other machines. Files are uploaded, and changes land at the end. There is no host
	// image, but the default one has its programs. A run has a user of its own, and its link can resume.
	Cluster bool
	// Patient adds the cases that take minutes.
	Patient bool
}

// Images are references that the engine has.
type Images struct {
	Empty   string // no files at all
	Busybox string // with a C library of no kind
	Musl    string // busybox, and musl as its loader
	// Busy is Busybox with an entrypoint that fails, a health check that creates /tmp/health,
	// a volume /data that holds the file seed, FROM_IMAGE=yes and LD_PRELOAD=/absent.so.
	Busy string
}

// Network is the world that the suite's namespace is in.
type Network struct {
	// Far is another machine, with a public address. Its resolver, which is also the
	// suite's, gives Far for names under .test, except those in Names.
	Far netip.Addr
	// Near is this machine's address on the way to Far.
	Near netip.Addr
	// Private is a second, private address of Far.
	Private netip.Addr
	// Nodes are services on a cluster's machines.
	Nodes []netip.AddrPort
	// ListenFar listens on all of Far's addresses.
	ListenFar func(port int) (net.Listener, error)
	// Asked reports whether any resolver was asked for a name.
	Asked func(name string) bool
}

// Names returns the names that do not resolve to Far alone.
func (n Network) Names() map[string][]netip.Addr {
	return map[string][]netip.Addr{
		"private.test":  {n.Private},
		"mixed.test":    {n.Far, n.Private},
		"own.test":      {n.Near},
		"loopback.test": {netip.AddrFrom4([4]byte{127, 0, 0, 1})},
	}
}

type testCase struct {
	name string
	run  func(*World)
}

// Run runs the suite.
func Run(t *testing.T, target Target) {
	origin := startOrigin(t, target)
	run := func(t *testing.T, cases []testCase, flags ...string) {
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				t.Parallel()
				w := NewWorld(t, target)
				w.origin, w.flags = origin, flags
				c.run(w)
			})
		}
	}
	if target.Features.Patient {
		defer startPauses(t, target, origin)()
	}
	t.Run("process", func(t *testing.T) { run(t, processCases) })
	t.Run("fork bomb", func(t *testing.T) { forkBomb(NewWorld(t, target)) })
	t.Run("stdio", func(t *testing.T) { run(t, stdioCases) })
	t.Run("files", func(t *testing.T) { run(t, fileCases) })
	t.Run("masks", func(t *testing.T) { run(t, maskCases) })
	t.Run("git", func(t *testing.T) { run(t, gitCases) })
	t.Run("layers", func(t *testing.T) { run(t, layerCases) })
	t.Run("warm", func(t *testing.T) { run(t, warmCases) })
	t.Run("policy", func(t *testing.T) { run(t, policyCases) })
	t.Run("network", func(t *testing.T) { run(t, networkCases) })
	for _, transport := range target.Features.Transports {
		t.Run("egress/"+transport, func(t *testing.T) { run(t, slices.Concat(egressCases, reachCases), "--egress", transport) })
	}
	// One at a time, since any run's sweep would collect another case's orphans.
	for _, c := range crashCases {
		t.Run("crash/"+c.name, func(t *testing.T) { c.run(NewWorld(t, target)) })
	}
}
