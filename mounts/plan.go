package mounts

import (
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// point is a planned mount.
type point struct {
	Mount
	scratch string // Source relative to the scratch folder, if it lies there
	guards  bool   // it takes away access that the mount above it gives
	layered bool   // writes to it must not reach Source
	copied  bool   // and it must be a copy
}

func (pt point) mountPoint(path string) Entry {
	if pt.IsDir {
		return Entry{Path: path, Type: fs.ModeDir}
	}
	return Entry{Path: path}
}

type planner struct {
	Request
	view
	facts    *Facts
	rules    []rule
	screened map[string]bool
	points   map[string]point // by target
	layout   Layout
}

// Plan returns the mounts that carry out a request, or every conflict in it.
func Plan(facts *Facts, request Request) (*Layout, error) {
	p := &planner{
		Request:  request,
		facts:    facts,
		rules:    resolveRules(facts, slices.Concat(request.Rules, graftRules(request.Grafts))),
		screened: map[string]bool{},
		points:   map[string]point{},
	}
	var err error
	if p.view, err = newView(facts, p.Workspace, p.rules); err != nil {
		return nil, err
	}
	if err := p.checkGrafts(); err != nil {
		return nil, err
	}
	if err := p.chooseScreens(); err != nil {
		return nil, err
	}
	p.placeRules()
	if err := p.placeScreens(); err != nil {
		return nil, err
	}
	p.placeSubmounts()
	p.pinAndWatch()
	p.placeHarmless()
	p.placeAliases()
	if p.placeOwn(); p.RootFolder {
		p.placeRoot()
	}
	if err := p.placeGrafts(); err != nil {
		return nil, err
	}
	p.placeLayers()
	p.noteIdleRules()
	return p.finish(), nil
}

// bind shows a host path at its own place, with the access that the view gives it.
func (p *planner) bind(path, origin string) {
	if _, placed := p.points[path]; placed {
		return
	}
	access := p.access(path)
	above := p.parentAccess(path)
	p.points[path] = point{
		Mount:   Mount{Target: path, Source: path, ReadOnly: !access.Writable(), IsDir: p.facts.Lstat(path).IsDir(), Origin: origin},
		guards:  above.Writable() && access > above,
		layered: access == Layer || p.Seeded && path == p.Workspace,
	}
}

// mask covers a folder with a tmpfs and anything else with an empty file.
func (p *planner) mask(path, origin string) {
	pt := point{Mount: Mount{Target: path, ReadOnly: true, IsDir: true, Origin: origin}}
	if !p.facts.Lstat(path).IsDir() {
		pt = p.fromScratch(path, Entry{Path: ScratchEmpty}, true, origin)
	}
	pt.guards = true
	p.points[path] = pt
}

func (p *planner) fromScratch(target string, source Entry, readOnly bool, origin string) point {
	p.layout.Scratch = append(p.layout.Scratch, source)
	return point{
		Mount:   Mount{Target: target, Source: filepath.Join(p.Scratch, source.Path), ReadOnly: readOnly, IsDir: source.Type.IsDir(), Origin: origin},
		scratch: source.Path,
	}
}

func (p *planner) placeRules() {
	for _, rules := range []map[string]rule{p.hidden, p.shown, p.protected} {
		for path, r := range rules {
			_, placed := p.points[path]
			switch access, above := p.access(path), p.parentAccess(path); {
			case placed || !r.Exists():
			case access == Hide:
				// A screen leaves out a hidden file; nothing is mounted just to be hidden.
				if above != Hide && (r.IsDir() || !p.screened[r.Parent]) {
					p.mask(path, r.Origin)
				}
			case r.Access != Protect || above.Writable():
				p.bind(path, r.Origin)
			}
		}
	}
}

// placeSubmounts binds each one again: older kernels and engines make only the top of a bind read-only.
func (p *planner) placeSubmounts() {
	for path := range p.facts.MountPoints {
		if p.access(path) == Read && p.facts.Lstat(path).Exists() {
			p.bind(path, "submount")
		}
	}
}

// pinAndWatch keeps restrictions in place. A mount point cannot be renamed, so
// every writable folder above a restriction becomes one.
func (p *planner) pinAndWatch() {
	for _, path := range slices.Sorted(maps.Keys(p.points)) {
		if !p.points[path].guards {
			continue
		}
		p.pin(path)
		// Below a screen the mount point is sbx's own, out of the host's reach.
		if p.parentAccess(path) != Hide && !p.screened[filepath.Dir(path)] {
			p.layout.Watch = append(p.layout.Watch, path)
		}
	}
}

// pin makes mount points of path and the folders above it. placeLayers drops those in an overlay, whose folders cannot be renamed anyway.
func (p *planner) pin(path string) {
	for dir := range upward(path) {
		if p.parentAccess(dir).Writable() && p.facts.Lstat(dir).Exists() {
			p.bind(dir, "holds a restriction below it in place")
		}
	}
}

func (p *planner) placeHarmless() {
	for _, path := range p.Harmless {
		file := p.facts.Resolve(path)
		mask, _ := nearest(p.hidden, file.Real)
		if _, masked := p.points[file.Parent]; masked && mask.Store && mask.Real == file.Parent &&
			file.Exists() && file.Mode().IsRegular() && filepath.Base(file.Real) == filepath.Base(path) {
			p.bind(file.Real, "harmless part of a credential store")
		}
	}
}

// placeAliases repeats a tree at the path that the user gave, where that leads
// through a symlink which the sandbox does not have.
func (p *planner) placeAliases() {
	original := maps.Clone(p.points)
	byPath := slices.SortedFunc(slices.Values(p.rules), func(a, b rule) int { return strings.Compare(a.Path, b.Path) })
	for _, r := range byPath {
		if r.Access > Read || len(r.Links) == 0 || p.shown[r.Real].Access == 0 || p.access(r.Real) == Hide ||
			slices.ContainsFunc(p.RootLinks, func(link Entry) bool { return "/"+link.Path == r.Links[0] }) || checkTarget(r.Path) != nil {
			continue
		}
		if _, covered := nearest(p.points, r.Path); covered {
			continue
		}
		p.repeat(original, r.Real, r.Path, false)
	}
}

// repeat places the points of a tree again, at another path. A layer can be in only one place, so there it is empty.
func (p *planner) repeat(points map[string]point, source, target string, readOnly bool) {
	var layers []string
	for _, path := range slices.Sorted(maps.Keys(points)) {
		if !Within(path, source) || slices.ContainsFunc(layers, func(layer string) bool { return Within(path, layer) }) {
			continue
		}
		pt := points[path]
		if pt.layered {
			layers, pt = append(layers, path), point{Mount: Mount{ReadOnly: true, IsDir: true, Origin: pt.Origin}}
		}
		pt.Target, pt.ReadOnly = target+strings.TrimPrefix(path, source), pt.ReadOnly || readOnly
		p.points[pt.Target] = pt
	}
}

func (p *planner) placeOwn() {
	own := func(target string, source Entry, readOnly bool) {
		p.points[target] = p.fromScratch(target, source, readOnly, originOwn)
	}
	p.layout.TempDir = "/tmp"
	if _, taken := p.points["/tmp"]; taken {
		p.layout.TempDir = GuestDir + "/tmp"
	}
	own(GuestDir, Entry{Path: ScratchGuest, Type: fs.ModeDir}, true)
	own(HomeDir, Entry{Path: ScratchHome, Type: fs.ModeDir}, false)
	if home := p.points[HomeDir]; p.Home != "" {
		home.Source = p.Home
		p.points[HomeDir] = home
	}
	own(p.layout.TempDir, Entry{Path: ScratchTemp, Type: fs.ModeDir}, false)
	if p.HostImage {
		own("/etc", Entry{Path: "etc", Type: fs.ModeDir}, true)
	}
	for _, file := range p.Etc {
		file.Path = filepath.Join("etc", file.Path)
		if _, taken := nearest(p.points, "/"+file.Path); !taken || slices.Contains(p.EtcMounts, filepath.Base(file.Path)) {
			own("/"+file.Path, file, true)
		} else if _, byUser := nearest(p.shown, "/"+file.Path); !byUser {
			p.layout.Scratch = append(p.layout.Scratch, file)
		}
	}
}

func (p *planner) placeRoot() {
	p.points["/"] = p.fromScratch("/", Entry{Path: ScratchRoot, Type: fs.ModeDir}, true, originOwn)
	for _, entry := range append([]Entry{{"proc", fs.ModeDir, ""}, {"sys", fs.ModeDir, ""}, {"dev", fs.ModeDir, ""}}, p.RootLinks...) {
		entry.Path = filepath.Join(ScratchRoot, entry.Path)
		p.layout.Scratch = append(p.layout.Scratch, entry)
	}
}

func (p *planner) noteIdleRules() {
	for _, r := range p.rules {
		var why string
		switch access := p.access(r.Real); {
		case r.Optional || r.Real == p.Workspace:
			continue
		case !r.Exists() && Within(r.Real, p.Workspace):
			why = "it does not exist, and an absent path in the workspace is not guarded"
		case r.Access <= Read && access == Hide:
			mask, _ := nearest(p.hidden, r.Real)
			why = "it is hidden by " + mask.String()
		case r.Access == Write && access != Write:
			why = "a stricter rule keeps the host's copy from being written"
		default:
			continue
		}
		p.layout.Notices = append(p.layout.Notices, fmt.Sprintf("%s has no effect: %s", r, why))
	}
}

// finish orders the mounts, and adds the mount points that lie in the scratch
// folder: the engine could not create them there, or would own them.
func (p *planner) finish() *Layout {
	for _, target := range slices.Sorted(maps.Keys(p.points)) {
		if target == "/" {
			continue
		}
		pt := p.points[target]
		p.layout.Mounts = append(p.layout.Mounts, pt.Mount)
		if above, _ := nearest(p.points, filepath.Dir(target)); above.scratch != "" {
			p.layout.Scratch = append(p.layout.Scratch, pt.mountPoint(filepath.Join(above.scratch, strings.TrimPrefix(target, above.Target))))
		}
	}
	slices.SortStableFunc(p.layout.Scratch, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	p.layout.Scratch = slices.CompactFunc(p.layout.Scratch, func(a, b Entry) bool { return a.Path == b.Path })
	return &p.layout
}
