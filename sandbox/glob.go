package sandbox

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
)

// maxPaths bounds a policy's paths, both as written and with globs matched, since each costs a mount.
const maxPaths = 1000

// A search's cost multiplies with each of these in a pattern.
const maxBraces, maxDoubleStars = 4, 2

var errTooManyMatches = errors.New("too many matches")

// matches returns the absolute paths that a path or a glob in a policy stands for.
func (h *host) matches(pattern string, access mounts.Access) (paths []string, _ error) {
	literal := h.expand(pattern, h.workspace)
	exists, restricts := h.files.Lstat(literal).Exists(), access >= mounts.Protect
	// A name such as [id] means itself. But a file planted under a pattern's own name must not switch a restriction off.
	if !strings.ContainsAny(pattern, "*?[{") || !doublestar.ValidatePattern(pattern) || exists && !restricts {
		return []string{literal}, nil
	}
	if strings.Count(pattern, "{") > maxBraces || strings.Count(pattern, "**") > maxDoubleStars {
		return nil, runtime.Errorf(runtime.ErrInvalid, "%.200q has more than %d of {} or %d of **; split it up", pattern, maxBraces, maxDoubleStars)
	}
	base, rest := doublestar.SplitPattern(strings.TrimRight(pattern, "/"))
	base = h.expand(base, h.workspace)
	tree, err := fs.Sub(h.files.FS, filepath.Join(".", base))
	if err == nil {
		err = doublestar.GlobWalk(tree, rest, func(match string, _ fs.DirEntry) error {
			if paths = append(paths, filepath.Join(base, match)); len(paths) > maxPaths {
				return errTooManyMatches
			}
			return nil
		}, doublestar.WithNoFollow(), doublestar.WithFailOnIOErrors())
	}
	switch {
	case errors.Is(err, errTooManyMatches):
		return nil, runtime.Errorf(runtime.ErrInvalid, "%q matches more than %d paths; name their folder instead", pattern, maxPaths)
	case err != nil:
		return nil, runtime.Errorf(runtime.ErrInvalid, "cannot search for %q: %w; narrow the pattern", pattern, err)
	case exists || len(paths) == 0 && !restricts: // and the planner says that it is missing
		paths = append(paths, literal)
	}
	return paths, nil
}
