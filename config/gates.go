package config

import (
	"slices"
	"strings"

	"github.com/sbx/sbx/gates"
	"github.com/sbx/sbx/sandbox"
)

const (
	gatesKey = "gates"
	runKey   = "run"
	// argumentKey is what an item of run becomes when that is a list.
	argumentKey = "run[]"
)

// gateKey is a key that only a gate has. All but oracle are the gate's command, and need no trust.
type gateKey struct {
	name, help string
	field      func(*gates.Gate) *[]string
}

var gateKeys = []gateKey{
	{runKey, "a shell line, or a program and its arguments", func(g *gates.Gate) *[]string { return &g.Args }},
	{"needs", "gates that must pass first", func(g *gates.Gate) *[]string { return &g.Needs }},
	{"outputs", "globs of the files that the gates which need this one receive", func(g *gates.Gate) *[]string { return &g.Outputs }},
	{"artifacts", "globs of the files that go into the evidence", func(g *gates.Gate) *[]string { return &g.Artifacts }},
	{"from_base", "globs of the files to restore from the commit of --policy-ref", func(g *gates.Gate) *[]string { return &g.FromBase }},
	{"oracle", "SOURCE:TARGET, mounted read-only here and hidden from every other gate", func(g *gates.Gate) *[]string { return &g.Oracles }},
}

func findGateKey(name string) (gateKey, bool) {
	i := slices.IndexFunc(gateKeys, func(k gateKey) bool { return k.name == strings.TrimSuffix(name, "[]") })
	return gateKeys[max(i, 0)], i >= 0
}

// forGate returns what a gate starts from: the policy of the whole, with an overlay unless that is read-only.
func (c Config) forGate() Config {
	policy := c.Policy.Clone()
	if policy.WorkspaceMode != sandbox.ReadOnly {
		policy.WorkspaceMode = sandbox.Overlay
		policy.Origins.Set(sandbox.Setting{Flag: "--workspace-mode"}, "")
	}
	if policy.Pids == 0 {
		policy.Pids = gates.DefaultPids
	}
	return Config{Policy: policy}
}

// splitGates returns the settings of the whole, the gates' names in order, and each gate's own.
func splitGates(settings []Setting) (whole []Setting, names []string, own map[string][]Setting) {
	own = map[string][]Setting{}
	for _, s := range settings {
		if s.Gate == "" {
			whole = append(whole, s)
			continue
		} else if own[s.Gate] == nil {
			names = append(names, s.Gate)
		}
		own[s.Gate] = append(own[s.Gate], s)
	}
	return whole, names, own
}

// applyWithGates gives each gate the files' settings of the whole, then its own, and then the flags.
func (c *Config) applyWithGates(files, flags []Setting) error {
	whole, names, own := splitGates(files)
	if err := c.Apply(whole...); err != nil {
		return err
	}
	for _, name := range names {
		g, policy := gates.Gate{Name: name}, c.forGate()
		var runOrigin string
		for _, s := range slices.Concat(own[name], flags) {
			key, forGates := findGateKey(s.Key)
			if key.name == runKey && forGates && s.Origin != runOrigin { // a later file's replaces an earlier one's
				g.Args, runOrigin = nil, s.Origin
			}
			if s.Key == runKey {
				g.Args = []string{"sh", "-ec", s.Value}
			} else if forGates {
				*key.field(&g) = append(*key.field(&g), s.Value)
			} else if err := policy.Apply(s); err != nil {
				return err
			}
		}
		g.Policy = policy.Policy
		c.Gates = append(c.Gates, g)
	}
	return c.Apply(flags...)
}
