// Package gates runs a project's checks, each in a fresh sandbox, and reports on them. The code
// under test controls neither which run, nor their policy, nor what is reported.
package gates

import (
	"errors"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/sandbox"
)

const (
	// DefaultPids is a gate's limit on processes and threads, unless its policy has one.
	DefaultPids = 4096
	// maxGates bounds a Set.
	maxGates = 500
	maxGlobs = 100
)

// Gate is one check. Its globs are relative to the workspace, and one that matches a folder stands for all in it.
type Gate struct {
	Name      string
	Args      []string
	Needs     []string // gates that must pass first
	Outputs   []string // globs of what the gates that need this one receive
	Artifacts []string // globs of the files that go into the evidence; they can be absolute
	FromBase  []string // globs of what is as the base commit has it, whatever the workspace has
	Oracles   []string // SOURCE:TARGET, as in Policy.Mount; every other gate has SOURCE hidden

	// Policy's WorkspaceMode is by default Overlay, and an overlay's changes are thrown away.
	Policy sandbox.Policy
}

// Set is a project's gates, in the order that they are reported in.
type Set []Gate

func invalid(format string, args ...any) error {
	return runtime.Errorf(runtime.ErrInvalid, format, args...)
}

func (s Set) index(name string) int {
	return slices.IndexFunc(s, func(g Gate) bool { return g.Name == name })
}

func (s Set) names() (names []string) {
	for _, g := range s {
		names = append(names, g.Name)
	}
	return names
}

// Select returns the named gates with all that they need, or every gate if none is named. It checks the whole set.
func (s Set) Select(names ...string) (Set, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	all, err := s.closure(s.names())
	if err == nil && len(names) > 0 {
		all, err = s.closure(names)
	}
	// One that is left out must still have its oracles kept from the others.
	return slices.DeleteFunc(s.withOraclesHidden(), func(g Gate) bool { return !all[g.Name] }), err
}

func (s Set) closure(names []string) (map[string]bool, error) {
	done := map[string]bool{}
	var visit func(name string, chain []string) error
	visit = func(name string, chain []string) error {
		switch i := s.index(name); {
		case done[name]:
			return nil
		case i < 0 && chain == nil:
			return invalid("there is no gate %.70q; the gates are %s", name, strings.Join(s.names(), ", "))
		case i < 0:
			return invalid("the gate %s needs %.70q, which does not exist; the gates are %s", chain[len(chain)-1], name, strings.Join(s.names(), ", "))
		case slices.Contains(chain, name):
			return invalid("the gates need each other in a cycle: %s; take one of those needs out", strings.Join(append(chain[slices.Index(chain, name):], name), " > "))
		default:
			for _, need := range s[i].Needs {
				if err := visit(need, append(chain, name)); err != nil {
					return err
				}
			}
		}
		done[name] = true
		return nil
	}
	for _, name := range names {
		if err := visit(name, nil); err != nil {
			return nil, err
		}
	}
	return done, nil
}

func (s Set) withOraclesHidden() Set {
	source := func(oracle string) string { return oracle[:max(strings.LastIndex(oracle, ":"), 0)] }
	var sources []string
	for _, g := range s {
		for _, oracle := range g.Oracles {
			sources = append(sources, source(oracle))
		}
	}
	s = slices.Clone(s)
	for i, g := range s {
		others := slices.DeleteFunc(slices.Clone(sources), func(path string) bool {
			return slices.ContainsFunc(g.Oracles, func(own string) bool { return source(own) == path })
		})
		s[i].Policy.Hide, s[i].Policy.Mount, s[i].Oracles = slices.Concat(g.Policy.Hide, others), slices.Concat(g.Policy.Mount, g.Oracles), nil
	}
	return s
}

func (s Set) check() (err error) {
	if len(s) == 0 {
		return invalid("the policy has no gate; add one to sbx.toml, as in [gates.test] with run = \"make test\" below it")
	} else if len(s) > maxGates {
		return invalid("the policy has more than %d gates; join some", maxGates)
	}
	var valid sandbox.Policy // most gates have the same, which can have thousands of rules
	for i, g := range s.withOraclesHidden() {
		failure := sandbox.CheckName(g.Name)
		if !reflect.DeepEqual(g.Policy, valid) {
			if failure = errors.Join(failure, g.Policy.Validate()); failure == nil {
				valid = g.Policy
			}
		}
		switch seeded := len(g.FromBase) > 0 || slices.ContainsFunc(s, func(need Gate) bool { return slices.Contains(g.Needs, need.Name) && need.Outputs != nil }); {
		case failure != nil:
		case slices.ContainsFunc(s[:i], func(earlier Gate) bool { return strings.EqualFold(earlier.Name, g.Name) }):
			failure = errors.New("another gate has that name; rename one")
		case len(g.Args) == 0 || strings.TrimSpace(g.Args[len(g.Args)-1]+g.Args[0]) == "":
			failure = errors.New("it has nothing to run; add run = \"...\"")
		case seeded && g.Policy.WorkspaceMode == sandbox.ReadWrite:
			failure = errors.New("it is given files, which would change the checkout; take workspace_mode = \"rw\" out")
		case g.Policy.From != "":
			failure = errors.New("--from is for runs; use `sbx apply` first")
		default:
			failure = errors.Join(checkGlobs(g.Outputs, false), checkGlobs(g.FromBase, false), checkGlobs(g.Artifacts, true))
		}
		if failure != nil {
			err = errors.Join(err, invalid("the gate %.70s: %w", g.Name, failure))
		}
	}
	return err
}

func checkGlobs(globs []string, absolute bool) error {
	for _, glob := range globs {
		clean := path.Clean(glob)
		if glob == "" || !doublestar.ValidatePattern(glob) || strings.Count(glob, "**") > 2 || strings.Count(glob, "{") > 4 || len(globs) > maxGlobs ||
			clean == ".." || strings.HasPrefix(clean, "../") || strings.HasPrefix(glob, "~") || path.IsAbs(glob) && !absolute {
			return fmt.Errorf("%.200q will not do; write up to %d globs inside the workspace, such as bin or **/*_test.go", glob, maxGlobs)
		}
	}
	return nil
}

// Unsupported reports each thing that a gate asks for and a backend's engine lacks.
func (s Set) Unsupported(backend string, engine runtime.Engine) error {
	for _, g := range s {
		if err := g.Policy.Unsupported(backend, engine); err != nil {
			return fmt.Errorf("the gate %s: %w", g.Name, err)
		}
	}
	return nil
}
