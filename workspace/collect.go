package workspace

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx/sbx/internal/tree"
	"github.com/sbx/sbx/mounts"
)

// MaxChangeSize bounds the new content of a change set. A sparse file could otherwise fill the disk at no cost to the command.
const MaxChangeSize = 32 << 30

// collector compares a layer with the workspace under it.
type collector struct {
	*Changes
	lower, upper *tree.Tree
	guarded      tree.Set
	before       tree.Snapshot // of a copy, as it was made; nil for an overlay

	content *bufio.Writer
	written int64
	dropped map[string][]string // names by reason
}

// collectFiles fills c.Files and writes their content. Only once the sandbox has ended can it open what that has closed.
func (c *Changes) collectFiles(l mounts.Layering, before tree.Snapshot, content io.Writer, ended bool) (err error) {
	k := &collector{Changes: c, guarded: tree.NewSet(l.Guarded...), before: before, content: bufio.NewWriterSize(content, 256<<10), dropped: map[string][]string{}}
	if k.lower, err = tree.Open(l.Source); err != nil {
		return err
	}
	defer k.lower.Close()
	if !l.Copied {
		l.Dir = filepath.Join(l.Dir, mounts.LayerUpper)
	}
	if ended {
		_ = os.Chmod(l.Dir, 0o700) // or opening it fails
	}
	if k.upper, err = tree.Open(l.Dir); err != nil {
		return err
	}
	defer k.upper.Close()
	k.upper.Pry = ended

	after, err := k.survey()
	if err != nil {
		return err
	}
	touched := before.Touched(after)
	if !l.Copied {
		if touched, err = k.withCovered(after); err != nil {
			return err
		}
	}
	var size int64
	for _, name := range touched {
		if size += min(after[name].Size, MaxChangeSize+1); size > MaxChangeSize {
			return fmt.Errorf("they are larger than %d GiB", MaxChangeSize>>30)
		}
	}
	for _, name := range touched {
		if err := k.record(name, after); err != nil {
			return err
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(k.dropped)) {
		c.Notes = append(c.Notes, fmt.Sprintf("left out of the changes, %s: %s", reason, some(slices.Sorted(slices.Values(k.dropped[reason])))))
	}
	return k.content.Flush()
}

func (k *collector) drop(name, reason string) { k.dropped[reason] = append(k.dropped[reason], name) }

const (
	reasonRepository = "since git on the host would obey a new repository's config"
	// maxName leaves room to look at one more level.
	maxName = tree.MaxPath - 256
)

// survey lists what the layer may change.
func (k *collector) survey() (tree.Snapshot, error) {
	after := tree.Snapshot{}
	return after, k.upper.Walk(".", func(name string, info tree.Info) error {
		switch {
		case k.guarded.Covers(name):
			if lower, _ := k.lower.Lstat(name); !lower.Exists() && !k.before[name].Exists() && !info.Whiteout && info.Size > 0 && !info.Mode.IsDir() {
				k.drop(name, "as hidden or protected")
			}
		case inGitFolder(name):
			if info != k.before[name] && !info.Whiteout {
				k.drop(name, reasonRepository)
			}
		case len(name) > maxName:
			k.drop(name, "since the path is too long")
		default:
			after[name] = info
			return nil
		}
		return fs.SkipDir
	})
}

// withCovered returns the names in an overlay's layer, and all in the workspace that those hide.
func (k *collector) withCovered(after tree.Snapshot) ([]string, error) {
	touched := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(after)) {
		if touched[name] { // below a folder that was replaced
			continue
		}
		if touched[name] = true; after[name].Mode.IsDir() {
			if opaque, _ := k.upper.Attribute(name, "user.overlay.opaque"); opaque != "y" {
				continue
			}
		}
		if err := k.lower.Walk(name, func(name string, _ tree.Info) error {
			if touched[name] = true; k.guarded.Covers(name) || inGitFolder(name) || len(name) > maxName {
				return fs.SkipDir
			}
			return nil
		}); err != nil && !errors.Is(err, fs.ErrPermission) {
			return nil, err
		}
	}
	return slices.Sorted(maps.Keys(touched)), nil
}

// Write counts, so that each node knows where its content is.
func (k *collector) Write(p []byte) (int, error) {
	n, err := k.content.Write(p)
	k.written += int64(n)
	return n, err
}

func (k *collector) keep(dir *tree.Tree, name string, info tree.Info) (Node, error) {
	offset := k.written
	node, err := describe(dir, name, info, k)
	switch {
	case node.Kind == other || err != nil:
		return Node{}, err
	case node.hasContent():
		node.Offset = offset
	}
	return node, nil
}

func (k *collector) record(name string, after tree.Snapshot) error {
	if k.guarded.Covers(name) || inGitFolder(name) || len(name) > maxName {
		return nil
	}
	lower, lowerErr := k.lower.Lstat(name)
	upper, was := after[name], k.before[name]
	switch {
	case lower.Mode.IsDir() && upper.Mode.IsDir() && (upper.Mode == was.Mode || upper.Mode == lower.Mode):
		return nil
	case upper.Exists() && !lower.Exists() && !upper.Whiteout && k.completesRepository(name, after):
		k.drop(name, reasonRepository)
		if delete(after, name); upper.Mode.IsDir() {
			maps.DeleteFunc(after, func(below string, _ tree.Info) bool { return mounts.Within(below, name) })
		}
		return nil
	}
	change := Change{Name: tree.Name(name)}
	var err, oldErr error
	if change.New, err = k.keep(k.upper, name, upper); err != nil {
		return err
	}
	if change.Old, oldErr = k.keep(k.lower, name, lower); change.Old.same(change.New) {
		return nil
	}
	// A file's ctime tells an edit. One that the host deleted shows only if the layer has a trace of it.
	switch {
	case lowerErr != nil || oldErr != nil:
		change.Stale = true
	case lower.Exists():
		change.Stale = !lower.Mode.IsDir() && lower.Changed > k.Began.UnixNano()
	case k.before != nil:
		change.Stale = was.Exists() && !was.Mode.IsDir()
	case upper.IsFile():
		change.Stale = k.copiedUpInPlace(name)
	}
	k.Files = append(k.Files, change)
	return nil
}

// copiedUpInPlace reports whether a file that the workspace lacks began as one of its own. The
// mark survives a rename, so it counts only in a folder that the host has changed.
func (k *collector) copiedUpInPlace(name string) bool {
	if folder, _ := k.lower.Lstat(path.Dir(name)); folder.Changed <= k.Began.UnixNano() {
		return false
	}
	_, marked := k.upper.Attribute(name, "user.overlay.origin")
	return marked
}

// completesRepository reports whether a new entry is among those that make git take its folder for a bare repository.
func (k *collector) completesRepository(name string, after tree.Snapshot) bool {
	if !tree.NewSet(bareEntries...).Covers(path.Base(name)) {
		return false
	}
	return looksBare(func(entry string) bool {
		sibling := path.Join(path.Dir(name), entry)
		if info, _ := k.upper.Lstat(sibling); info.Exists() {
			return after[sibling].Exists() && !info.Whiteout || strings.EqualFold(sibling, name)
		}
		info, _ := k.lower.Lstat(sibling)
		return info.Exists()
	})
}

var bareEntries = []string{"HEAD", "objects", "refs", "commondir"}

// looksBare is git's own test for a git folder.
func looksBare(has func(entry string) bool) bool {
	return has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}
