package git

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sbx/sbx/internal/tree"
)

const (
	alternatesFile = "objects/info/alternates"
	lfsObjects     = "lfs/objects"
)

// folder is a git folder that sbx is filling.
type folder struct {
	*tree.Tree
	uid, gid int
}

// makeFolder creates dir as an empty git folder, which for root belongs to uid and gid.
func makeFolder(dir string, uid, gid int) (folder, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return folder{}, err
	}
	opened, err := tree.Open(dir)
	if err != nil {
		return folder{}, err
	}
	f := folder{opened, uid, gid}
	if err := errors.Join(f.mkdir("objects/pack"), f.mkdir("refs/heads"), f.mkdir("refs/tags")); err != nil {
		f.Close()
		return folder{}, err
	}
	return f, nil
}

func (f folder) mkdir(name string) error {
	return f.MakeFolders(name, func(string) tree.Info { return tree.Info{Mode: fs.ModeDir | 0o755, UID: f.uid, GID: f.gid} })
}

const draftName = "sbx-draft"

// write sets each file to its text, and removes one whose text is "".
func (f folder) write(files map[string]string) (err error) {
	for name, text := range files {
		if text == "" {
			err = errors.Join(err, f.Remove(name))
			continue
		}
		err = errors.Join(err, f.mkdir(filepath.Dir(name)), f.Replace(name, draftName, tree.Info{Mode: 0o644, UID: f.uid, GID: f.gid}, strings.NewReader(text)))
	}
	return err
}

// take copies a regular file, if there is one. It keeps the time, by which git knows which of an index's entries to doubt.
func (f folder) take(from *tree.Tree, name string) error {
	file, err := from.Open(name)
	if tree.Absent(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err == nil {
		err = f.mkdir(filepath.Dir(name))
	}
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if present, _ := f.Lstat(name); present.IsFile() {
		mode = present.Mode
	}
	return f.Replace(name, draftName, tree.Info{Mode: mode, Modified: info.ModTime().UnixNano(), UID: f.uid, GID: f.gid}, file)
}

// room is a git folder of sbx's own, where git can work on a repository's index and objects without its config.
type room struct {
	folder
	caller
}

func makeRoom(dir string, program Program, format Format, common string) (room, error) {
	f, err := makeFolder(dir, os.Geteuid(), os.Getegid())
	if err != nil {
		return room{}, err
	}
	if err := f.write(map[string]string{
		"HEAD": "ref: refs/heads/none\n", "config": format.config(), "shallow": line(readSmall(common, "shallow")),
		alternatesFile: line(filepath.Join(common, "objects")),
	}); err != nil {
		f.Close()
		return room{}, err
	}
	return room{f, caller{Program: program, dir: dir}}, nil
}

// line ends text, unless there is none.
func line(text string) string {
	if text == "" {
		return ""
	}
	return text + "\n"
}

// takeIndex copies a git folder's index, with the other half of a split one.
func (r room) takeIndex(from *tree.Tree) error {
	entries, err := from.List(".")
	err = errors.Join(err, r.Remove("index"))
	for _, entry := range entries {
		if entry.Name() == "index" || strings.HasPrefix(entry.Name(), "sharedindex.") {
			err = errors.Join(err, r.take(from, entry.Name()))
		}
	}
	return err
}

// editIndex sets each path to its New versions, marks the names to skip as left out of
// the work tree, and leaves an index that is neither split nor sparse.
func (r room) editIndex(ctx context.Context, format Format, changes []Staged, skip []string) error {
	before, err := r.Lstat("index")
	if err != nil {
		return err
	}
	var removals, additions []string
	for _, change := range changes {
		removals = append(removals, fmt.Sprintf("0 %s\t%s", format.None(), change.Name))
		for _, v := range change.New {
			additions = append(additions, fmt.Sprintf("%o %s %d\t%s", v.Mode, v.ID, v.Stage, change.Name))
		}
	}
	_, err = r.run(ctx, terminated(append(removals, additions...), "\x00"), "update-index", "--no-split-index", "--force-write-index", "-z", "--index-info")
	if err == nil && len(skip) > 0 {
		_, err = r.run(ctx, terminated(skip, "\x00"), "update-index", "--skip-worktree", "-z", "--stdin")
	}
	if err != nil || !before.Exists() {
		return err
	}
	// Git saw no work tree here, so the entries that it had to doubt before must stay in doubt.
	return os.Chtimes(filepath.Join(r.dir, "index"), time.Time{}, time.Unix(0, before.Modified))
}
