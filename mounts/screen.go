package mounts

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
)

// maxScreenEntries bounds a screened folder, since each entry costs a mount.
const maxScreenEntries = 1000

// A mount guards only a path that exists, is not a symlink and is never
// replaced. For the rest there is a screen: a read-only copy of the parent
// folder's listing, made in the scratch folder, with each entry mounted back
// but the hidden ones. Nothing can be added to it, from either side.

func (p *planner) chooseScreens() error {
	var conflicts []error
	screen := func(dir string) {
		if p.access(dir) != Hide {
			p.screened[dir] = true
		}
	}
	for _, r := range p.rules {
		if r.Access < Protect {
			continue
		}
		for _, link := range r.Links {
			switch {
			case !p.parentAccess(link).Writable():
			case r.Access == Hide && !r.Store && p.access(r.Parent) == Hide && !p.copied(r.Parent): // it leads to nothing that a later run would show
			case r.Store || !Within(link, p.Workspace):
				screen(filepath.Dir(link))
			default:
				conflicts = append(conflicts, fmt.Errorf(
					"%s: the symlink %q cannot be held in place; name or put there what it points to, or use --workspace-mode ro", r, link))
			}
		}
		// A screened workspace could gain no files, so there only an absent store justifies one.
		outside := !Within(r.Parent, p.Workspace)
		switch {
		case !r.Exists() && !r.Absent() && !r.Store && p.access(r.Parent) != Hide:
			// An earlier command may have taken the permissions away, and this one could give them back.
			conflicts = append(conflicts, fmt.Errorf("%s cannot be guarded: %w; make sure that you can enter %q", r, r.Err, r.Parent))
		case r.Optional && !r.Store:
		case !r.Exists():
			if (r.Store || outside) && (r.Access == Hide || p.access(r.Parent).Writable()) {
				screen(r.Parent)
			}
		case r.Store && !r.IsDir() && outside:
			screen(r.Parent)
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(p.screened)) {
		if p.access(dir) == Layer {
			return fmt.Errorf("%q may hold credentials, which sbx cannot guard under an overlay; use a workspace that is not around it, or --workspace-mode ro", dir)
		}
	}
	return errors.Join(conflicts...)
}

func (p *planner) placeScreens() error {
	p.layout.Screened = slices.Sorted(maps.Keys(p.screened))
	for i, dir := range p.layout.Screened {
		names, err := p.facts.Names(dir)
		if err != nil {
			return fmt.Errorf("%q may hold credentials, and sbx cannot list it to guard them; add --hide %q", dir, dir)
		}
		if len(names) > maxScreenEntries {
			return fmt.Errorf("%q may hold credentials, and sbx can guard them only in a folder of up to %d entries; mount just the paths inside it that the command needs", dir, maxScreenEntries)
		}
		listing := Entry{Path: "screen" + strconv.Itoa(i), Type: fs.ModeDir}
		screen := p.fromScratch(dir, listing, true, "guards a credential store")
		screen.guards = true
		p.points[dir] = screen

		for _, name := range names {
			path := filepath.Join(dir, name)
			switch node := p.facts.Lstat(path); {
			case !node.Exists() || p.access(path) == Hide:
			case node.Link != "":
				p.layout.Scratch = append(p.layout.Scratch, Entry{filepath.Join(listing.Path, name), fs.ModeSymlink, node.Link})
			case node.IsDir() || node.Mode().IsRegular():
				p.bind(path, "entry of a listing")
			}
		}
	}
	return nil
}
