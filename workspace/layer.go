package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx/sbx/internal/tree"
	"github.com/sbx/sbx/mounts"
)

// makeLayer prepares an overlay's folders, or makes the copy.
func makeLayer(ctx context.Context, l mounts.Layering) error {
	if err := os.MkdirAll(filepath.Dir(l.Dir), 0o700); err != nil {
		return err
	}
	source, sourceErr := tree.Open(filepath.Dir(l.Source))
	if sourceErr == nil {
		defer source.Close()
	}
	holder, err := tree.Open(filepath.Dir(l.Dir))
	if err := errors.Join(sourceErr, err); err != nil {
		return err
	}
	defer holder.Close()
	from, to := filepath.Base(l.Source), filepath.Base(l.Dir)
	top, err := source.Lstat(from)
	if err != nil {
		return err
	}
	// A folder that is made on the way to a mount point looks like the real one, since an overlay shows it instead.
	like := func(name string) tree.Info {
		if info, _ := source.Lstat(path.Join(from, name)); info.Mode.IsDir() {
			return info
		}
		return tree.Info{Mode: fs.ModeDir | 0o755, UID: top.UID, GID: top.GID}
	}
	if l.Copied {
		err = copyTree(ctx, holder, to, source, from, l)
	} else {
		err = makeOverlay(holder, to, top, l.Points)
		to = path.Join(to, mounts.LayerPoints)
	}
	for _, point := range l.Points {
		if info, _ := source.Lstat(path.Join(from, point.Path)); err == nil && (l.Copied || !info.Exists()) {
			err = errors.Join(
				holder.MakeFolders(path.Join(to, path.Dir(point.Path)), func(name string) tree.Info { return like(strings.TrimPrefix(name, to)) }),
				holder.Create(path.Join(to, point.Path), tree.Info{Mode: point.Type | 0o555, UID: top.UID, GID: top.GID}, nil))
		}
	}
	return err
}

// makeOverlay keeps an upper folder that is there from an earlier run.
func makeOverlay(holder *tree.Tree, dir string, top tree.Info, points []mounts.Entry) error {
	holder.Pry = true
	defer func() { holder.Pry = false }()
	// If root left something in the work folder, the next mount clears it.
	_ = holder.RemoveAll(path.Join(dir, mounts.LayerWork))
	err := holder.RemoveAll(path.Join(dir, mounts.LayerPoints))
	for _, point := range points { // a symlink from that run would lead a mount astray
		for name := range tree.Upward(point.Path) {
			if info, _ := holder.Lstat(path.Join(dir, mounts.LayerUpper, name)); info.Exists() && !info.Mode.IsDir() {
				err = errors.Join(err, holder.Remove(path.Join(dir, mounts.LayerUpper, name)))
			}
		}
	}
	for _, name := range []string{mounts.LayerUpper, mounts.LayerWork, mounts.LayerPoints} {
		err = errors.Join(err, holder.MakeFolders(path.Join(dir, name), func(string) tree.Info { return top }))
	}
	return err
}

// copyTree passes over what the command could not have read anyway, and what is no file, folder or symlink.
func copyTree(ctx context.Context, to *tree.Tree, target string, from *tree.Tree, source string, l mounts.Layering) error {
	skipped := map[string]bool{}
	for _, name := range l.Hidden {
		skipped[path.Join(source, name)] = true
	}
	for _, point := range l.Points {
		skipped[path.Join(source, point.Path)] = true
	}
	copyEntry := func(name string, info tree.Info) error {
		if skipped[name] || info.Mode.Type() == fs.ModeIrregular {
			return fs.SkipDir
		}
		err := to.Copy(target+strings.TrimPrefix(name, source), from, name, info)
		if info.Mode.IsDir() && err == nil && !from.Readable(name) || errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist) {
			return fs.SkipDir
		}
		return errors.Join(err, ctx.Err())
	}
	top, err := from.Lstat(source)
	if err == nil {
		err = to.Copy(target, from, source, top)
	}
	if err != nil || !top.Mode.IsDir() {
		return err
	}
	return from.Walk(source, copyEntry)
}

// ErrGuarded means that changes cannot be started from, because of a restriction.
var ErrGuarded = errors.New("it is hidden or protected")

// untrackedMask reports whether a change only removes what the command cannot read anyway.
func untrackedMask(l mounts.Layering, change Change) bool {
	return change.New.Kind == "" && tree.NewSet(l.Hidden...).Covers(string(change.Name))
}

// seed puts the changes into the workspace's fresh layer, except where this run has a mount or a restriction.
func (c *Changes) seed(l mounts.Layering) error {
	workspace, err := c.openApplier(l.Source)
	if err != nil {
		return err
	}
	defer workspace.close()
	guarded, above := tree.NewSet(l.Guarded...), map[string]bool{}
	for _, point := range l.Points {
		for name := range tree.Upward(path.Dir(point.Path)) {
			above[name] = true
		}
	}
	// A folder with a mount in it must stay one.
	var blocked []string
	due, err := workspace.check(slices.DeleteFunc(slices.Clone(c.Files), func(change Change) bool {
		name := string(change.Name)
		if c.required[change.Name] && guarded.Covers(name) && !untrackedMask(l, change) || c.required[change.Name] && above[name] && change.New.hasContent() {
			blocked = append(blocked, name)
		}
		return guarded.Covers(name) || above[name] && change.New.Kind != Folder
	}), false)
	if blocked != nil {
		return fmt.Errorf("%s must be restored, but %w; take it out of from_base, or out of protect or hide", some(blocked), ErrGuarded)
	}
	if err != nil {
		return fmt.Errorf("cannot start from the run %s: %w; restore that, or leave --from out", c.RunID, err)
	}

	dir := l.Dir
	if !l.Copied {
		dir = filepath.Join(l.Dir, mounts.LayerUpper)
	}
	layer, err := c.openApplier(dir)
	if err != nil {
		return err
	}
	defer layer.close()
	if l.Copied {
		return layer.write(due)
	}
	return layer.writeUpper(due, workspace.dir)
}

// writeUpper makes the upper folder that an overlay on lower would have after the changes.
func (a *applier) writeUpper(changes []Change, lower *tree.Tree) error {
	var created []Change
	covered := map[string]bool{} // by something that is not a folder
	for _, change := range changes {
		name := string(change.Name)
		if covered[name] = change.New.Kind != Folder; covered[path.Dir(name)] {
			continue
		}
		parent := func(name string) tree.Info {
			info, _ := lower.Lstat(name)
			return info
		}
		err := a.dir.MakeFolders(path.Dir(name), parent)
		switch change.Old = (Node{}); {
		case err != nil:
		case change.New.Kind == "":
			err = a.dir.Create(name, tree.Info{Whiteout: true}, nil)
		case change.New.Kind == Folder:
			err, change.Old = a.create(change), change.New
			fallthrough
		default:
			created = append(created, change)
		}
		if err != nil {
			return err
		}
	}
	return a.write(created)
}
