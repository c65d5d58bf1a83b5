// Package workspace looks after the user's files around a run. Before it, Survey finds what
// must be hidden or lent. After it, a Store turns what the command did into Changes, which
// can be shown, applied, discarded or started from.
package workspace

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/sbx/sbx/internal/tree"
	"github.com/sbx/sbx/workspace/git"
)

// formatVersion is the version of a change set's folder.
const formatVersion = 1

// Entries of a change set's folder.
const (
	manifestFile = "changes.json"
	contentFile  = "content" // both sides of every change, end to end
	gitFolder    = "git"     // holds a bare repository for each Work, by number
)

// Changes is what one run did to a workspace and its repositories.
type Changes struct {
	Version   int        `json:"version"`
	RunID     string     `json:"run_id"`
	Workspace string     `json:"workspace"`
	Began     time.Time  `json:"began"`
	Writable  []string   `json:"writable"` // where the command could have left a program
	Files     []Change   `json:"files"`    // sorted, so parents come first
	Git       []git.Work `json:"git"`
	Notes     []string   `json:"notes,omitempty"` // what was left out

	store    Store
	dir      string
	required map[tree.Name]bool // those that a run which starts from them cannot do without
}

// Change is one path, before and after.
type Change struct {
	Name tree.Name `json:"name"`
	Old  Node      `json:"old,omitzero"`
	New  Node      `json:"new,omitzero"`
	// Stale means that the host changed it during the run, so Old is not what the command began with.
	Stale bool `json:"stale,omitempty"`
}

// Kind is what a Node is.
type Kind string

// The values of Kind.
const (
	File    Kind = "file"
	Folder  Kind = "folder"
	Symlink Kind = "symlink"
	other   Kind = "other" // such as a socket; never stored
)

// Node is what a path holds. Its zero value is nothing.
type Node struct {
	Kind   Kind        `json:"kind"`
	Perm   fs.FileMode `json:"perm,omitempty"`
	ID     string      `json:"id,omitempty"` // git's SHA-1 of a file's content or a symlink's target
	Offset int64       `json:"offset,omitempty"`
	Size   int64       `json:"size,omitempty"`
}

func (n Node) same(o Node) bool { return n.Kind == o.Kind && n.Perm == o.Perm && n.ID == o.ID }

func (n Node) hasContent() bool { return n.Kind == File || n.Kind == Symlink }

func (n Node) reader(content io.ReaderAt) io.Reader {
	return io.NewSectionReader(content, n.Offset, n.Size)
}

// info is how to create n for an owner.
func (n Node) info(owner tree.Info) tree.Info {
	return tree.Info{Mode: n.Perm | map[Kind]fs.FileMode{Folder: fs.ModeDir, Symlink: fs.ModeSymlink}[n.Kind], UID: owner.UID, GID: owner.GID}
}

// describe reads an entry of a tree, and copies its content to keep.
func describe(dir *tree.Tree, name string, info tree.Info, keep io.Writer) (Node, error) {
	n := Node{Kind: File, Perm: info.Mode.Perm(), Size: info.Size}
	switch {
	case !info.Exists():
		return Node{}, nil
	case info.Mode.IsDir():
		return Node{Kind: Folder, Perm: n.Perm}, nil
	case info.Mode.Type() == fs.ModeSymlink:
		n.Kind, n.Perm = Symlink, 0
	case !info.IsFile():
		return Node{Kind: other}, nil
	}
	content, err := dir.Content(name, info)
	if err != nil {
		return n, err
	}
	defer content.Close()
	sum := git.SHA1.Blob(n.Size)
	_, err = io.CopyN(io.MultiWriter(sum, keep), content, n.Size)
	n.ID = fmt.Sprintf("%x", sum.Sum(nil))
	return n, err
}

// inGitFolder reports whether name is or lies in a .git, in any spelling that some disk would take for it.
func inGitFolder(name string) bool {
	visible := strings.Map(func(r rune) rune {
		if r >= 0x200c && r <= 0x206f || r == 0xfeff { // HFS+ ignores some of these
			return -1
		}
		return r
	}, name)
	return strings.Contains("/"+strings.ToLower(visible)+"/", "/.git/")
}

// decode reads a manifest whose content file has the given size.
func decode(manifest []byte, contentSize int64) (*Changes, error) {
	c := new(Changes)
	err := json.Unmarshal(manifest, c)
	if c.Version > formatVersion {
		return nil, fmt.Errorf("they are in format %d, and this sbx reads only %d; upgrade it", c.Version, formatVersion)
	}
	if err != nil || c.Version != formatVersion || !filepath.IsAbs(c.Workspace) {
		return nil, errors.Join(errors.New("their list is damaged"), err)
	}
	valid := func(n Node) bool {
		return n == Node{} || n.Perm == n.Perm.Perm() && n.Offset >= 0 && n.Size >= 0 && n.Size <= contentSize-n.Offset &&
			(n.Kind == Folder || n.hasContent() && len(n.ID) == len(git.SHA1.None()))
	}
	for i, change := range c.Files {
		name := string(change.Name)
		if !tree.Valid(name) || name == "." || inGitFolder(name) || i > 0 && c.Files[i-1].Name >= change.Name || !valid(change.Old) || !valid(change.New) {
			return nil, fmt.Errorf("their list is damaged at %.200q", name)
		}
	}
	return c, nil
}

func (c *Changes) openContent() (*os.File, error) { return os.Open(filepath.Join(c.dir, contentFile)) }

// GitDir returns a bare repository with the new commits of Git[i].
func (c *Changes) GitDir(i int) string { return filepath.Join(c.dir, gitFolder, strconv.Itoa(i)) }

// Count is how many files, folders, symlinks and repositories changed.
func (c *Changes) Count() int { return len(c.Files) + len(c.Git) }
