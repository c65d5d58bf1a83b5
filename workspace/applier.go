package workspace

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/internal/tree"
)

// applier writes changes into a folder.
type applier struct {
	dir     *tree.Tree
	owner   tree.Info
	content contentReader
	draft   string
}

type contentReader interface {
	io.ReaderAt
	io.Closer
}

func (c *Changes) openApplier(dir string) (a *applier, err error) {
	a = &applier{draft: ".sbx-" + c.RunID}
	if a.content, err = c.openContent(); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w any more for the run %s; another sbx has applied or discarded them", ErrNoChanges, c.RunID)
	} else if err != nil {
		return nil, err
	}
	if a.dir, err = tree.Open(dir); err != nil {
		a.content.Close()
		return nil, fmt.Errorf("%w; put the workspace back there, or use `sbx diff %s`", err, c.RunID)
	}
	a.owner, _ = a.dir.Lstat(".")
	return a, nil
}

func (a *applier) close() {
	a.dir.Close()
	a.content.Close()
}

func (a *applier) present(name string) Node {
	info, err := a.dir.Lstat(name)
	node, readErr := describe(a.dir, name, info, io.Discard)
	if err != nil || readErr != nil {
		return Node{Kind: other}
	}
	return node
}

// check returns the changes that can be made and are not made yet. With midway,
// it also accepts the states that write passes through.
func (a *applier) check(changes []Change, midway bool) (due []Change, _ error) {
	var conflicts []string
	after := map[string]Kind{} // what each checked path will be
	for _, change := range changes {
		name := string(change.Name)
		if midway {
			_ = a.dir.Remove(path.Join(path.Dir(name), a.draft))
		}
		present := a.present(name)
		parent, planned := after[path.Dir(name)]
		if !planned {
			parent = a.present(path.Dir(name)).Kind
		}
		switch {
		case present.same(change.New):
			after[name] = present.Kind
		case change.New.Kind != "" && parent != Folder, change.Old.Kind == Folder && change.New.hasContent() && !a.emptied(name, changes):
			conflicts, after[name] = append(conflicts, name), other
		case present.same(change.Old) && !change.Stale,
			present.Kind == Folder && (change.Old.Kind == Folder || change.New.Kind == Folder),
			midway && present.Kind == "" && (change.Old.Kind == Folder) != (change.New.Kind == Folder):
			change.Old = present
			due, after[name] = append(due, change), change.New.Kind
		default:
			conflicts, after[name] = append(conflicts, name), other
		}
	}
	if conflicts != nil {
		return due, &ConflictError{conflicts}
	}
	return due, nil
}

// emptied reports whether changes remove all that is in a folder, and the host has changed none of it.
func (a *applier) emptied(dir string, changes []Change) bool {
	return a.dir.Walk(dir, func(name string, _ tree.Info) error {
		i, found := slices.BinarySearchFunc(changes, name, func(c Change, name string) int { return strings.Compare(string(c.Name), name) })
		if !found || changes[i].Stale || changes[i].Old.Kind != Folder && !a.present(name).same(changes[i].Old) {
			return fs.ErrExist
		}
		return nil
	}) == nil
}

// write clears the way from the bottom up, and then creates from the top down. A file is replaced in one step.
func (a *applier) write(changes []Change) error {
	for _, change := range changes {
		if change.Old.Kind == Folder && change.Old.Perm&0o700 != 0o700 {
			if err := a.dir.Chmod(string(change.Name), change.Old.Perm|0o700); err != nil {
				return err
			}
		}
	}
	for _, change := range slices.Backward(changes) {
		if change.New.Kind == "" || (change.Old.Kind == Folder) != (change.New.Kind == Folder) {
			// A folder stays while it holds what the command never saw.
			if err := a.dir.Remove(string(change.Name)); err != nil && (change.New.Kind != "" || !errors.Is(err, unix.ENOTEMPTY)) {
				return err
			}
		}
	}
	for _, change := range changes {
		if err := a.create(change); err != nil {
			return err
		}
	}
	for _, change := range slices.Backward(changes) {
		if change.New.Kind == Folder {
			if err := a.dir.Chmod(string(change.Name), change.New.Perm); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *applier) create(change Change) error {
	switch name, info := string(change.Name), change.New.info(a.owner); {
	case change.New.hasContent():
		return a.dir.Replace(name, a.draft, info, change.New.reader(a.content))
	case change.New.Kind == Folder && change.Old.Kind != Folder:
		return a.dir.Create(name, info, nil)
	}
	return nil
}
