package tree

import (
	"io/fs"
	"maps"
	"slices"
)

// Snapshot remembers a tree's entries well enough to tell, without reading them, which were touched since.
type Snapshot map[string]Info

// Snapshot describes everything in the tree but the names to skip.
func (t *Tree) Snapshot(skip Set) (Snapshot, error) {
	snapshot := Snapshot{}
	return snapshot, t.Walk(".", func(name string, info Info) error {
		if skip.Covers(name) {
			return fs.SkipDir
		}
		snapshot[name] = info
		return nil
	})
}

// Touched returns the names that differ between two snapshots or are in only one, parents first.
func (s Snapshot) Touched(later Snapshot) []string {
	touched := map[string]bool{}
	for _, pair := range [][2]Snapshot{{s, later}, {later, s}} {
		for name, info := range pair[0] {
			if pair[1][name] != info {
				touched[name] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(touched))
}
