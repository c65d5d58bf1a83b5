package mounts

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// Graft puts something at a path that is not its own, over whatever the rules show there.
type Graft struct {
	Kind   GraftKind
	Target string // absolute, as the sandbox sees it
	Source string
	Origin string

	// For Provided only.
	ReadOnly, IsFile bool
	MakesPoint       bool // an absent Target is created on the host, as an empty folder
	Builtin          bool // sbx chose Target itself, which may be in its own folders
}

// GraftKind says what a Graft's Source is.
type GraftKind int

// The values of GraftKind.
const (
	Shown    GraftKind = iota + 1 // a host path, read-only, with all that is hidden in it still hidden
	Copied                        // a host path, as a writable copy that is thrown away
	Provided                      // a path that sbx vouches for; one in the scratch folder must be made by the caller
	Private                       // nothing: the Target is an empty folder that is thrown away
)

func (g Graft) String() string { return fmt.Sprintf("%s %q", g.Origin, g.Target) }

// graftRules shows each Shown source at its own place too, which gives it its masks.
func graftRules(grafts []Graft) (rules []Rule) {
	for _, g := range grafts {
		if g.Kind == Shown {
			rules = append(rules, Rule{Path: g.Source, Access: Read, Origin: g.Origin})
		}
	}
	return rules
}

// sourceOf looks only at the user's paths, since sbx's own may not exist yet.
func (p *planner) sourceOf(g Graft) rule {
	if g.Kind > Copied {
		return rule{Resolved: Resolved{Node: Node{Err: fs.ErrNotExist}, Real: "/"}}
	}
	return rule{Rule{Path: g.Source}, p.facts.Resolve(g.Source)}
}

func (p *planner) copied(path string) bool {
	return slices.ContainsFunc(p.Grafts, func(g Graft) bool { return g.Kind == Copied && Within(path, p.sourceOf(g).Real) })
}

func (p *planner) checkGrafts() error {
	p.Grafts = slices.Compact(slices.SortedFunc(slices.Values(p.Grafts), func(a, b Graft) int {
		return cmp.Or(strings.Compare(a.Target, b.Target), strings.Compare(a.Origin, b.Origin), strings.Compare(a.Source, b.Source), int(a.Kind-b.Kind))
	}))
	var conflicts []error
	for i, g := range p.Grafts {
		var err error
		source := p.sourceOf(g)
		mask, hidden := nearest(p.hidden, source.Real)
		_, inHome := Relative(g.Target, HomeDir)
		switch {
		case i > 0 && p.Grafts[i-1].Target == g.Target:
			err = fmt.Errorf("%s is there already; keep one of them", p.Grafts[i-1].Origin)
		case Within(p.Workspace, g.Target):
			err = errors.New("it would cover the workspace; choose a path inside it or beside it")
		case g.Kind <= Copied && hidden:
			err = fmt.Errorf("its source is hidden by %s", mask)
		case g.Kind == Copied:
			err = checkShowable(source, p.controlled)
		}
		if err == nil && !inHome && !g.Builtin {
			err = checkTarget(g.Target)
		}
		if err != nil {
			conflicts = append(conflicts, fmt.Errorf("%s: %w", g, err))
		}
	}
	return errors.Join(conflicts...)
}

// placeGrafts goes from the top down, so that one graft can lie in another.
func (p *planner) placeGrafts() error {
	original := maps.Clone(p.points)
	for _, g := range p.Grafts {
		if dir := filepath.Dir(g.Target); p.facts.Resolve(dir).Links == nil { // or findMountPoint refuses it
			p.pin(dir)
		}
	}
	var conflicts []error
	for i, g := range p.Grafts {
		maps.DeleteFunc(p.points, func(path string, _ point) bool { return Within(path, g.Target) })
		source := p.sourceOf(g)
		pt := point{Mount: Mount{Target: g.Target, Source: source.Real, IsDir: source.IsDir(), Origin: g.Origin}}
		switch g.Kind {
		case Shown:
			p.repeat(original, source.Real, g.Target, true)
			pt = p.points[g.Target]
			pt.Origin = g.Origin
		case Copied:
			pt.layered, pt.copied = true, true
		case Provided:
			pt.Source, pt.ReadOnly, pt.IsDir = g.Source, g.ReadOnly, !g.IsFile
			if name, ok := Relative(g.Source, p.Scratch); ok {
				pt.scratch = name
			}
		case Private:
			pt = p.fromScratch(g.Target, Entry{Path: fmt.Sprint("private", i), Type: fs.ModeDir}, false, g.Origin)
		}
		if err := p.findMountPoint(pt, g.MakesPoint); err != nil {
			conflicts = append(conflicts, fmt.Errorf("%s: %w", g, err))
		}
		p.points[g.Target] = pt
	}
	return errors.Join(conflicts...)
}

// findMountPoint keeps the engine from following a symlink to pt's place, or creating that place on the host.
// A read-only folder that lacks it gets a layer that has it.
func (p *planner) findMountPoint(pt point, create bool) error {
	above, _ := nearest(p.points, filepath.Dir(pt.Target))
	rest := strings.TrimPrefix(pt.Target, above.Target)
	if above.Source == "" || above.scratch != "" && !slices.ContainsFunc(p.layout.Scratch, func(e Entry) bool {
		return e.Type == fs.ModeSymlink && Within(above.scratch+rest, e.Path)
	}) {
		return nil
	} else if above.scratch != "" {
		return errors.New("it leads through a symlink; choose a path without one")
	}
	switch place := p.facts.Resolve(above.Source + rest); {
	case len(place.Links) > 0:
		return fmt.Errorf("%q is a symlink that a sandboxed command could have planted; choose a path without one", place.Links[0])
	case place.Exists() && place.IsDir() == pt.IsDir:
	case !errors.Is(place.Err, fs.ErrNotExist):
		return errors.New("a file can go only over a file, and a folder over a folder; choose another path")
	case above.ReadOnly || above.layered:
		above.layered = true
		p.points[above.Target] = above
	case create && place.Parent == filepath.Dir(place.Real):
		p.layout.Create = append(p.layout.Create, place.Real)
	default:
		return errors.New("it does not exist, and sbx leaves no placeholder in your folders; create it, or use --workspace-mode overlay")
	}
	return nil
}
