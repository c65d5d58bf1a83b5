package git

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx/sbx/internal/tree"
	"github.com/sbx/sbx/mounts"
)

// maxSmallFile bounds the files that hold a path, a ref or a few of them.
const maxSmallFile = 1 << 20

// ErrNoRepository means that git would not take a .git for one either.
var ErrNoRepository = errors.New("it is not a repository")

// Repository is a work tree with its git folders.
type Repository struct {
	Top     string // a real path, which holds .git
	Dir     string // the work tree's own git folder
	Common  string // the one with objects and refs; Dir, unless the work tree is a linked one
	Pointer string // Dir as a .git file spells it, made absolute; "" if .git is the folder

	program Program
	config  config
}

// Open examines top/.git. With an error the Repository still has the folders that were found.
//
// A command may have written that .git, so one that leads to another repository is accepted only if that one leads back.
func Open(ctx context.Context, program Program, top string) (*Repository, error) {
	r := &Repository{Top: top, program: program}
	if err := r.locate(); err != nil {
		return r, err
	}
	var err error
	if r.config, err = readConfig(ctx, r); err != nil {
		return r, err
	}
	if err := r.refuseSymlinks(func(string) bool { return false }); err != nil {
		return r, err
	}
	if r.Dir == r.Common && !mounts.Within(r.Dir, top) && realPath(r.Dir, r.config.get("core.worktree")) != top {
		return r, fmt.Errorf("%q does not name this folder as its work tree; if it is, run: git config core.worktree \"$PWD\"", r.Dir)
	}
	return r, nil
}

func (r *Repository) locate() error {
	dotGit := filepath.Join(r.Top, ".git")
	dir := dotGit
	if info, err := os.Lstat(dotGit); err != nil {
		return err
	} else if !info.IsDir() {
		target, err := parsePointer(readSmall(r.Top, ".git"))
		if err != nil {
			return ErrNoRepository
		}
		r.Pointer = absolute(r.Top, target)
		dir = realPath(r.Top, target)
	}
	if readSmall(dir, "HEAD") == "" {
		return ErrNoRepository
	}
	r.Dir, r.Common = dir, dir
	if _, err := os.Lstat(filepath.Join(dir, "commondir")); err != nil {
		return nil //nolint:nilerr // not a linked work tree
	}
	common := filepath.Dir(filepath.Dir(dir))
	if filepath.Base(filepath.Dir(dir)) != "worktrees" || realPath(dir, readSmall(dir, "commondir")) != common ||
		realPath(dir, readSmall(dir, "gitdir")) != dotGit {
		return errors.New("its main repository does not list it as a work tree; if it is one, run: git worktree repair")
	}
	r.Common = common
	return nil
}

// parsePointer returns the path in a .git file.
func parsePointer(text string) (string, error) {
	target, ok := strings.CutPrefix(strings.TrimRight(text, "\r\n"), "gitdir: ")
	if !ok || target == "" || len(target) > tree.MaxPath || strings.ContainsAny(target, "\x00\n") {
		return "", errors.New("it is neither a folder nor a file that says gitdir: PATH")
	}
	return target, nil
}

// readSmall returns a regular file without its last line end, or "".
func readSmall(dir, name string) string {
	folder, err := tree.Open(dir)
	if err != nil {
		return ""
	}
	defer folder.Close()
	content, _ := folder.ReadFile(name, maxSmallFile)
	return strings.TrimRight(string(content), "\r\n")
}

func absolute(base, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(base, path)
}

func realPath(base, path string) string {
	if !filepath.IsAbs(path) {
		path = base + "/" + path
	}
	return mounts.NewFacts().Resolve(path).Real
}

// refuseSymlinks checks the git folders' entries, and those of the folders to enter. Git reads and writes through a symlink.
func (r *Repository) refuseSymlinks(enter func(name string) bool) error {
	if err := refuseSymlinks(r.Dir, enter); err != nil || r.Common == r.Dir {
		return err
	}
	return refuseSymlinks(r.Common, enter)
}

func refuseSymlinks(dir string, enter func(name string) bool) error {
	folder, err := tree.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Walk(".", func(name string, info tree.Info) error {
		switch {
		case info.Mode.Type() == fs.ModeSymlink && name != "hooks" && name != indexLock:
			return fmt.Errorf("%q is a symlink, which could lead git anywhere; put what it points to in its place", filepath.Join(dir, name))
		case !enter(name):
			return fs.SkipDir
		}
		return nil
	})
}

func (r *Repository) caller() caller { return caller{Program: r.program, dir: r.Dir} }

// Shared returns the folders that a private git folder reads from, relative to Common.
func (r *Repository) Shared() []string {
	names := []string{"objects"}
	if lfs := filepath.Join(r.Common, lfsObjects); realPath("/", lfs) == lfs {
		if info, err := os.Lstat(lfs); err == nil && info.IsDir() {
			names = append(names, lfsObjects)
		}
	}
	return names
}

// Alternates returns the other object folders that the repository borrows from.
func (r *Repository) Alternates() (dirs []string) {
	for line := range strings.Lines(readSmall(r.Common, alternatesFile)) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			dirs = append(dirs, absolute(filepath.Join(r.Common, "objects"), line))
		}
	}
	return dirs
}

// Unignored returns those of names that a .gitignore brings back with "!", which nothing in a git folder can overrule.
func (r *Repository) Unignored(ctx context.Context, names []string) (unignored []string, _ error) {
	top, err := tree.Open(r.Top)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	var suspects []string
	for _, name := range names {
		for at := range tree.Upward(name) {
			if rules, _ := top.ReadFile(filepath.Join(at, "../.gitignore"), maxSmallFile); slices.Contains(rules, '!') {
				suspects = append(suspects, "./"+name)
				break
			}
		}
	}
	if len(suspects) == 0 {
		return nil, nil
	}
	git := r.caller()
	git.top = r.Top
	out, err := git.run(ctx, terminated(suspects, "\x00"), "check-ignore", "--no-index", "--verbose", "-z", "--stdin")
	if err != nil && !saidNo(err) {
		return nil, err
	}
	for match := range slices.Chunk(records(out), 4) { // source, line, pattern, path
		if len(match) == 4 && strings.HasSuffix(match[0], ".gitignore") && strings.HasPrefix(match[2], "!") {
			unignored = append(unignored, filepath.Clean(match[3]))
		}
	}
	return unignored, nil
}
