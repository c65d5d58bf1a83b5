package tree

import (
	"io/fs"
	"path"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Globs are patterns of names, each of which stands for all that is below its matches too.
type Globs []string

// Match reports whether name or a folder above it matches.
func (g Globs) Match(name string) bool {
	for at := range Upward(name) {
		for _, pattern := range g {
			if pattern = path.Clean(pattern); pattern == "." || pattern == at || doublestar.MatchUnvalidated(pattern, at) {
				return true
			}
		}
	}
	return false
}

// mayMatchBelow reports whether something in a folder could match.
func (g Globs) mayMatchBelow(dir string) bool {
	for _, pattern := range g {
		pattern = path.Clean(pattern)
		base, rest := doublestar.SplitPattern(pattern)
		deeper := strings.Contains(rest, "**") || strings.Count(pattern, "/") > strings.Count(dir, "/")
		if strings.HasPrefix(base+"/", dir+"/") || deeper && (base == "." || strings.HasPrefix(dir, base+"/")) {
			return true
		}
	}
	return false
}

// Glob visits what the patterns stand for, parents first, but nothing of a .git.
func (t *Tree) Glob(patterns Globs, visit func(name string, info Info) error) error {
	return t.Walk(".", func(name string, info Info) error {
		switch {
		case strings.EqualFold(path.Base(name), ".git"):
		case patterns.Match(name):
			return visit(name, info)
		case info.Mode.IsDir() && patterns.mayMatchBelow(name) && t.Readable(name):
			return nil
		}
		return fs.SkipDir
	})
}
