package workspace

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/sbx/sbx/internal/tree"
)

// Sheet is a folder of files to lay over a workspace.
type Sheet struct {
	Dir string
	// Exact are globs for which the workspace is to have just what Dir has. A run
	// that cannot have that, since one of those paths is hidden or protected, is refused.
	Exact []string

	removed []string
}

// Sheet writes what the changes add into the new folder dir, and returns a sheet that makes all of them.
func (c *Changes) Sheet(dir string) (Sheet, error) {
	sheet := Sheet{Dir: dir}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return sheet, err
	}
	a, err := c.openApplier(dir)
	if err != nil {
		return sheet, err
	}
	defer a.close()
	workspace, err := tree.Open(c.Workspace)
	if err != nil {
		return sheet, err
	}
	defer workspace.Close()
	added := slices.DeleteFunc(slices.Clone(c.Files), func(change Change) bool {
		if change.New.Kind == "" {
			sheet.removed = append(sheet.removed, string(change.Name))
		}
		return change.New.Kind == ""
	})
	return sheet, a.writeUpper(added, workspace)
}

// Compose makes, in the new folder dir, the changes that lay sheets over a workspace. Later ones win.
func Compose(dir, workspace string, sheets ...Sheet) (*Changes, error) {
	c := &Changes{Version: formatVersion, RunID: "seed", Workspace: workspace, dir: dir, required: map[tree.Name]bool{}}
	lower, err := tree.Open(workspace)
	if err != nil {
		return nil, err
	}
	defer lower.Close()
	sources := map[string]*tree.Tree{} // by name; nil for what must go
	for _, sheet := range sheets {
		files, err := tree.Open(sheet.Dir)
		if err != nil {
			return nil, err
		}
		defer files.Close()
		files.Pry = true
		for _, name := range sheet.removed {
			sources[name] = nil
		}
		if err := lay(sources, lower, files, sheet.Exact); err != nil {
			return nil, err
		}
	}

	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	content, err := os.Create(filepath.Join(dir, contentFile))
	if err != nil {
		return nil, err
	}
	defer content.Close()
	k := &collector{Changes: c, content: bufio.NewWriterSize(content, 256<<10)}
	for _, name := range slices.Sorted(maps.Keys(sources)) {
		change := Change{Name: tree.Name(name)}
		old, oldErr := lower.Lstat(name)
		if change.Old, err = describe(lower, name, old, io.Discard); sources[name] != nil && errors.Join(err, oldErr) == nil {
			info, _ := sources[name].Lstat(name)
			change.New, err = k.keep(sources[name], name, info)
		}
		if err := errors.Join(err, oldErr); err != nil {
			return nil, err
		}
		if sameToGit := change.Old.Kind == change.New.Kind && change.Old.ID == change.New.ID && gitMode(change.Old) == gitMode(change.New); !sameToGit {
			c.Files = append(c.Files, change)
			c.required[change.Name] = slices.ContainsFunc(sheets, func(s Sheet) bool { return tree.Globs(s.Exact).Match(name) })
		}
	}
	return c, k.content.Flush()
}

func lay(sources map[string]*tree.Tree, lower, sheet *tree.Tree, exact tree.Globs) error {
	remove := func(name string, _ tree.Info) error {
		if inGitFolder(name) {
			return fs.SkipDir
		}
		sources[name] = nil
		return nil
	}
	if len(exact) > 0 {
		maps.DeleteFunc(sources, func(name string, _ *tree.Tree) bool { return exact.Match(name) })
		if err := lower.Glob(exact, remove); err != nil {
			return err
		}
	}
	files := map[string]bool{}
	err := sheet.Glob(tree.Globs{"."}, func(name string, info tree.Info) error {
		if sources[name], files[name] = sheet, !info.Mode.IsDir(); files[name] {
			return lower.Walk(name, remove)
		}
		return nil
	})
	// What an earlier sheet had in a folder goes with that folder.
	for name, source := range sources {
		for above := range tree.Upward(path.Dir(name)) {
			if files[above] && source != nil {
				sources[name] = nil
			}
		}
	}
	return err
}
