package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/sbx/sbx/internal/tree"
	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/workspace/git"
)

// maxRepositories bounds how many get a private git folder. The rest are hidden.
const maxRepositories = 256

// repository is one that git can work with.
type repository struct {
	*git.Repository
	tracked []git.Entry // its gitlinks, and what it has of the paths that may be hidden
}

// loan is a private git folder that is planned.
type loan struct {
	git.Loan
	repository *git.Repository
	readOnly   bool
}

// enclosing returns the repository that the workspace is a subfolder of, or "". One around
// the home folder holds private files, and another user's could have been put there for sbx to find.
func (s *Survey) enclosing() string {
	for dir := s.Path; !mounts.Within(s.Home, dir) && dir != "/"; dir = filepath.Dir(dir) {
		if dotGit := s.facts.Lstat(filepath.Join(dir, ".git")); dotGit.Exists() {
			if dir != s.Path && mounts.OwnerOf(dotGit) == mounts.OwnerOf(s.facts.Lstat(s.Path)) {
				return dir
			}
			break
		}
	}
	return ""
}

// openRepositories opens tops and their submodules, and takes the real git folders out of the sandbox's reach.
func (s *Survey) openRepositories(ctx context.Context, program git.Program, tops, envFiles []string) (opened []*repository) {
	enclosing := s.enclosing()
	if enclosing != "" {
		tops = append(tops, enclosing)
	}
	slices.SortStableFunc(tops, func(a, b string) int { return len(a) - len(b) })
	seen := map[string]bool{}
	for ; len(tops) > 0; tops = tops[1:] {
		top := tops[0]
		if seen[top] || !s.facts.Lstat(top+"/.git").Exists() {
			continue
		}
		seen[top] = true
		found, err := git.Open(ctx, program, top)
		r := &repository{Repository: found}
		s.guard(r)
		if s.isHidden(top + "/.git") {
			continue
		}
		sample, _ := mounts.Relative(s.Path, top)
		if top != enclosing {
			sample = ""
		}
		if err == nil {
			r.tracked, err = r.Tracked(ctx, below(top, envFiles, s.restricted(s.Rules, mounts.Hide), s.graftTargets()), sample)
		}
		if len(opened) == maxRepositories {
			err = fmt.Errorf("there are more than %d repositories", maxRepositories)
		}
		switch store := s.trackedStore(r); {
		case errors.Is(err, git.ErrNoRepository):
		case err != nil:
			s.notice("git is not available in %q: %v", top, err)
		case store != "":
			s.notice("git is not available in %q: its history holds %q", top, store)
		case top == enclosing && !slices.ContainsFunc(r.tracked, func(e git.Entry) bool { return mounts.Within(e.Name, sample) }):
			// The workspace is no part of it, and has no claim to its history.
		default:
			opened = append(opened, r)
		}
		tops = slices.Insert(tops, 1, s.submodules(r)...)
	}
	return opened
}

// below returns those of the paths that lie in top, relative to it.
func below(top string, lists ...[]string) (names []string) {
	for _, path := range slices.Concat(lists...) {
		if name, inside := mounts.Relative(path, top); inside && !inGitFolder(name) {
			names = append(names, name)
		}
	}
	return names
}

func (s *Survey) restricted(rules []mounts.Rule, accesses ...mounts.Access) (paths []string) {
	for _, rule := range rules {
		if slices.Contains(accesses, rule.Access) {
			paths = append(paths, s.facts.Resolve(rule.Path).Real)
		}
	}
	return paths
}

func (s *Survey) graftTargets() (paths []string) {
	for _, graft := range s.Grafts {
		paths = append(paths, graft.Target)
	}
	return paths
}

// trackedAt returns a file that r tracks at or below path, or "".
func (r *repository) trackedAt(path string) string {
	for _, entry := range r.tracked {
		if entry.Mode != git.ModeGitlink && path != r.Top && mounts.Within(path, r.Top) && mounts.Within(filepath.Join(r.Top, entry.Name), path) {
			return entry.Name
		}
	}
	return ""
}

func (s *Survey) trackedStore(r *repository) string {
	for _, rule := range s.Rules {
		if rule.Store && len(r.tracked) > 0 {
			if name := r.trackedAt(s.facts.Resolve(rule.Path).Real); name != "" {
				return name
			}
		}
	}
	return ""
}

// submodules returns those that are checked out. The others' folders are kept empty, since git would obey a repository that appeared there.
func (s *Survey) submodules(r *repository) (tops []string) {
	for _, entry := range r.tracked {
		dir := filepath.Join(r.Top, entry.Name)
		switch found := s.facts.Resolve(dir); {
		case entry.Mode != git.ModeGitlink || !found.IsDir() || found.Links != nil || !withinAny(dir, s.shown) || s.isHidden(dir):
		case s.facts.Lstat(dir + "/.git").Exists():
			tops = append(tops, dir)
		case !s.layered:
			s.add(dir, mounts.Protect, originEmptySubmodule)
		}
	}
	return tops
}

const originEmptySubmodule = "submodule that is not checked out"

func withinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return mounts.Within(path, dir) })
}

// guard hides a repository's git folders, and protects whatever else can make its git run a program.
func (s *Survey) guard(r *repository) {
	if dotGit := filepath.Join(r.Top, ".git"); s.facts.Lstat(dotGit).IsDir() {
		s.add(dotGit, mounts.Hide, OriginGit)
	} else {
		s.add(dotGit, mounts.Protect, OriginGit)
	}
	folders := []string{r.Pointer, r.Common}
	if r.Common != "" && mounts.Within(s.Path, r.Common) { // a bare repository with its work trees inside
		folders = folders[:1]
		for _, name := range []string{"config", "hooks", "info", "logs", "modules", "objects", "packed-refs", "refs", "worktrees"} {
			folders = append(folders, filepath.Join(r.Common, name))
		}
	}
	for _, dir := range folders {
		if r.Common != "" && dir != "" && !mounts.Within(s.Path, dir) {
			s.add(dir, mounts.Hide, OriginGit)
		}
	}
	for _, lever := range r.Levers() {
		rule := mounts.Rule{Path: lever.Path, Access: mounts.Protect, Origin: lever.Why, Optional: true}
		switch found := s.facts.Resolve(lever.Path); {
		case r.Common != "" && mounts.Within(found.Real, r.Common) && !mounts.Within(s.Path, r.Common) || !withinAny(found.Real, s.shown):
			continue
		case lever.Secret:
			rule.Access = mounts.Hide
		case found.Exists() || !withinAny(found.Real, s.written()):
		case found.Parent != s.Path && mounts.Within(found.Parent, s.Path): // an absent path is guarded through its parent
			rule.Path = found.Parent
		case found.Parent == s.Path:
			s.conflicts = append(s.conflicts, fmt.Errorf("%s %q does not exist, so the command could create it and have git on the host run a program; "+
				"create it, take it out of git's config, or use --workspace-mode overlay", lever.Why, lever.Path))
		default:
			rule.Optional = false
		}
		s.Added.Rules = append(s.Added.Rules, rule)
	}
}

// written returns the host's folders that this run writes to directly.
func (s *Survey) written() []string { return s.restricted(s.Rules, mounts.Write) }

// changeable reports whether what the command does at path is kept. The deepest rule decides, as for the planner.
func (s *Survey) changeable(path string) bool {
	var deepest mounts.Rule
	for _, rule := range s.Rules {
		rule.Path = s.facts.Resolve(rule.Path).Real
		switch {
		case !mounts.Within(path, rule.Path):
		case rule.Access >= mounts.Protect:
			return false
		case len(rule.Path) > len(deepest.Path) || rule.Path == deepest.Path && rule.Access > deepest.Access:
			deepest = rule
		}
	}
	// A run's work either lands at once or waits to be applied, never both.
	return deepest.Access == mounts.Layer || deepest.Access == mounts.Write && !s.layered
}

// lendRepositories plans a private git folder for each repository.
func (s *Survey) lendRepositories(ctx context.Context, repositories []*repository) error {
	rules := slices.DeleteFunc(slices.Concat(s.Rules, s.Added.Rules), func(rule mounts.Rule) bool { return rule.Origin == originEmptySubmodule })
	hidden := slices.DeleteFunc(s.restricted(rules, mounts.Hide), func(path string) bool { return !s.facts.Lstat(path).Exists() })
	guarded := s.restricted(rules, mounts.Hide, mounts.Protect)
	var gitconfig string
	for i, r := range repositories {
		inside := filepath.Join(mounts.GuestDir, "git", strconv.Itoa(i))
		l := loan{repository: r.Repository, readOnly: !s.changeable(r.Top + "/.git"), Loan: git.Loan{
			Dir: filepath.Join(s.Scratch, "git"+strconv.Itoa(i)), Shared: inside,
			Covered: below(r.Top, hidden, s.graftTargets()), Terms: git.Terms{Guarded: names(below(r.Top, guarded, s.graftTargets()))},
		}}
		if _, subfolder := mounts.Relative(s.Path, r.Top); subfolder && l.readOnly {
			l.readOnly = !s.changeable(s.Path) || withinAny(r.Top+"/.git", s.restricted(s.Rules, mounts.Protect))
			l.Scope = names(below(r.Top, []string{s.Path}, s.written()))
			s.Added.Env = append(s.Added.Env, "GIT_DISCOVERY_ACROSS_FILESYSTEM=1")
		}
		if s.From != nil {
			for j, work := range s.From.Git {
				if moved, err := filepath.Rel(s.From.Workspace, work.Top); err == nil && filepath.Join(s.Path, moved) == r.Top {
					l.From, l.FromDir = &work, s.From.GitDir(j)
				}
			}
		}
		s.loans = append(s.loans, l)
		s.graftLoan(l)
		s.checkHidden(ctx, r, l)
		for _, dir := range r.Alternates() {
			if !withinAny(s.facts.Resolve(dir).Real, s.shown) {
				s.notice("the repository in %q borrows objects; if git needs them, add --read %q", r.Top, dir)
			}
		}
		// Git refuses a work tree whose top belongs to someone else, as a mount point does.
		gitconfig = "[safe]\n\tdirectory = *\n"
	}
	if gitconfig != "" {
		s.Added.Scratch = append(s.Added.Scratch, mounts.Entry{Path: filepath.Join(mounts.ScratchHome, ".config/git/config"), Content: gitconfig})
	}
	return errors.Join(s.conflicts...)
}

func names(texts []string) (converted []tree.Name) {
	for _, text := range texts {
		converted = append(converted, tree.Name(text))
	}
	return converted
}

func (s *Survey) graftLoan(l loan) {
	graft := func(target, source string, readOnly, isFile bool) {
		s.Added.Grafts = append(s.Added.Grafts, mounts.Graft{
			Kind: mounts.Provided, Target: target, Source: source, ReadOnly: readOnly, IsFile: isFile, Origin: OriginGit, Builtin: true,
		})
	}
	dir, dotGit := filepath.Base(l.Dir), filepath.Join(l.repository.Top, ".git")
	s.Added.Scratch = append(s.Added.Scratch, mounts.Entry{Path: filepath.Join(dir, git.PrivateFolder), Type: fs.ModeDir})
	if private := filepath.Join(l.Dir, git.PrivateFolder); l.repository.Pointer == "" {
		graft(dotGit, private, l.readOnly, false)
	} else {
		s.Added.Scratch = append(s.Added.Scratch, mounts.Entry{Path: filepath.Join(dir, "pointer"), Content: "gitdir: " + l.Shared + "/git\n"})
		graft(dotGit, filepath.Join(l.Dir, "pointer"), true, true)
		graft(l.Shared+"/git", private, l.readOnly, false)
	}
	for _, name := range l.repository.Shared() {
		graft(filepath.Join(l.Shared, name), filepath.Join(l.repository.Common, name), true, false)
	}
}

// checkHidden refuses a mask that would hide nothing, or that git would take for a new file.
func (s *Survey) checkHidden(ctx context.Context, r *repository, l loan) {
	for _, rule := range s.Rules {
		if rule.Access != mounts.Hide || rule.Optional {
			continue
		}
		if name := r.trackedAt(s.facts.Resolve(rule.Path).Real); name != "" {
			s.conflicts = append(s.conflicts, fmt.Errorf("%s %q: git tracks %q, so its history would show it anyway; use --protect, or also --hide %q",
				rule.Origin, rule.Path, name, r.Top+"/.git"))
		}
	}
	masks := slices.DeleteFunc(slices.Clone(l.Covered), func(name string) bool {
		path := filepath.Join(r.Top, name)
		return l.readOnly || s.facts.Lstat(path).IsDir() || r.trackedAt(path) != ""
	})
	unignored, err := r.Unignored(ctx, masks)
	if len(unignored) > 0 {
		err = fmt.Errorf("a line with ! in .gitignore would make git commit the mask over %s; take that line out, or `git add` or --show the file", some(unignored))
	}
	s.conflicts = append(s.conflicts, err)
}
