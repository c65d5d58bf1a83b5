package mounts

import (
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// Folders in an overlay's LayerDir.
const (
	LayerUpper  = "upper"  // what the command writes
	LayerWork   = "work"   // the kernel's own
	LayerPoints = "points" // mount points that the source lacks
)

// Layering is a layer or a copy that must be made before the sandbox starts.
type Layering struct {
	Target, Source string
	Dir            string // the LayerDir, or where the copy goes
	Copied         bool

	Points  []Entry  // the mounts inside it, relative to it
	Hidden  []string // what a copy must leave out
	Guarded []string // those, and all else that no change may touch, even if it is absent
}

// OverlayOptions returns the options of an overlay mount, with prefix before each path.
//
// The extended attributes are the user's own kind, so that whoever called sbx can read the layer afterwards.
// That rules out redirects and metadata-only copies, which leaves a layer of whole files.
func (m Mount) OverlayOptions(prefix string) []string {
	escape := func(path ...string) string {
		return strings.NewReplacer(`\`, `\\`, ",", `\,`, ":", `\:`).Replace(prefix + filepath.Join(path...))
	}
	options := []string{
		"lowerdir=" + escape(m.LayerDir, LayerPoints) + ":" + escape(m.Source),
		"upperdir=" + escape(m.LayerDir, LayerUpper), "workdir=" + escape(m.LayerDir, LayerWork),
		"userxattr", "index=off", "xino=off",
	}
	if m.Volatile {
		options = append(options, "volatile")
	}
	return options
}

// CanOverlay reports whether an overlay can show all of dir, and keep its layer in layerDir.
func (f *Facts) CanOverlay(dir, layerDir string) bool {
	for point := range f.MountPoints {
		if _, below := Relative(point, dir); below {
			return false
		}
	}
	kind, _ := nearest(f.MountPoints, layerDir)
	return !Within(layerDir, dir) && !slices.Contains([]string{"overlay", "nfs", "nfs4", "cifs", "9p", "virtiofs"}, kind) && !strings.HasPrefix(kind, "fuse")
}

// placeLayers turns each layered point into an overlay or a copy.
func (p *planner) placeLayers() {
	for _, target := range slices.Sorted(maps.Keys(p.points)) {
		pt := p.points[target]
		if !pt.layered {
			continue
		}
		l := Layering{Target: target, Source: pt.Source, Dir: filepath.Join(p.Scratch, fmt.Sprint(ScratchLayer, len(p.layout.Layers)))}
		if lasting := p.shown[pt.Source].LayerDir; lasting != "" && pt.Source == target && !pt.copied {
			l.Dir = lasting
		}
		if l.Copied = pt.copied || !p.Overlay || !p.facts.CanOverlay(pt.Source, l.Dir); l.Copied {
			l.Dir = filepath.Join(p.Scratch, fmt.Sprint("copy", len(p.layout.Layers)))
		}
		p.settlePins(l)
		p.describe(&l)

		switch above, _ := nearest(p.points, filepath.Dir(target)); {
		case pt.copied && above.scratch != "" && above.Source != p.Home && !above.ReadOnly && len(l.Points) == 0:
			// In a private folder a copy needs no mount, and so can be renamed like any file.
			l.Dir = above.Source + strings.TrimPrefix(target, above.Target)
			p.layout.Scratch = append(p.layout.Scratch, Entry{Path: filepath.Dir(above.scratch + strings.TrimPrefix(target, above.Target)), Type: fs.ModeDir})
			delete(p.points, target)
		case l.Copied:
			pt.Source = l.Dir
			p.points[target] = pt
		default:
			pt.LayerDir, pt.Volatile = l.Dir, p.Volatile
			p.points[target] = pt
		}
		p.layout.Layers = append(p.layout.Layers, l)
	}
}

// settlePins points the pins inside a layer at its copy, or drops them from an overlay.
func (p *planner) settlePins(l Layering) {
	for path, pin := range p.points {
		name, inside := Relative(path, l.Target)
		if governing, _ := nearest(p.shown, path); !inside || !pin.layered || pin.copied || pin.ReadOnly || governing.Real != l.Target {
			continue
		}
		if pin.layered, pin.Source = false, filepath.Join(l.Dir, name); l.Copied {
			p.points[path] = pin
		} else {
			delete(p.points, path)
		}
	}
}

func (p *planner) describe(l *Layering) {
	isPin := func(pt point) bool { return Within(pt.Source, l.Dir) }
	for path, pt := range p.points {
		name, inside := Relative(path, l.Target)
		if above, _ := nearest(p.points, filepath.Dir(path)); inside && !isPin(pt) && (above.Target == l.Target || isPin(above)) {
			l.Points, l.Guarded = append(l.Points, pt.mountPoint(name)), append(l.Guarded, name)
		}
	}
	for path := range p.hidden {
		if name, inside := Relative(path, l.Source); inside {
			l.Hidden = append(l.Hidden, name)
		}
	}
	for _, r := range p.rules {
		// An absent path is not guarded from the command, but it can be from the command's changes.
		if name, inside := Relative(r.Real, l.Source); inside && r.Access >= Omit {
			if l.Guarded = append(l.Guarded, name); r.Access == Omit {
				l.Hidden = append(l.Hidden, name)
			}
		}
	}
	slices.SortFunc(l.Points, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	slices.Sort(l.Hidden)
	slices.Sort(l.Guarded)
	l.Guarded = slices.Compact(l.Guarded)
}
