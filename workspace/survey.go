package workspace

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/workspace/git"
)

// Origins of the rules that a Survey adds.
const (
	originEnvFile = ".env file"
	OriginGit     = "git"
)

// Request says what to survey. Its paths are real ones.
type Request struct {
	Path      string        // the workspace
	Rules     []mounts.Rule // the policy's, with the workspace's own and the credential stores
	Grafts    []mounts.Graft
	Show      []string // paths at and below which .env files stay readable
	From      *Changes // to start from, if any
	Throwaway bool     // an overlay's changes are not collected
	Home      string
	Scratch   string // the run's folder, which need not exist yet
	Project   string // the workspace's folder in sbx's cache
	Environ   []string
}

// Survey is what the files in and around a workspace add to its sandbox.
type Survey struct {
	Request
	Added    Additions
	EnvFiles []string // those that are hidden, relative to the workspace
	Notices  []string

	facts     *mounts.Facts
	layered   bool
	shown     []string        // the workspace, and the folders that the policy shows
	writable  []string        // those of them that a command can write, in this run or another
	hidden    map[string]bool // by Rules
	found     scan
	unsaved   bool // found has much that the saved scan lacks
	loans     []loan
	conflicts []error
}

// Additions go into a sandbox's plan.
type Additions struct {
	Rules   []mounts.Rule
	Grafts  []mounts.Graft
	Scratch []mounts.Entry
	Env     []string
}

// NewSurvey looks at the workspace and changes nothing. An error is the user's to fix.
func NewSurvey(ctx context.Context, facts *mounts.Facts, request Request) (*Survey, error) {
	s := &Survey{Request: request, facts: facts, hidden: map[string]bool{}, writable: []string{request.Path}}
	for _, rule := range s.Rules {
		switch found := facts.Resolve(rule.Path); {
		case rule.Access == mounts.Hide:
			s.hidden[found.Real] = true
		case rule.Access <= mounts.Read && found.IsDir():
			s.layered = s.layered || rule.Access == mounts.Layer
			if s.shown = append(s.shown, found.Real); rule.Access == mounts.Write {
				s.writable = append(s.writable, found.Real)
			}
		}
	}
	for _, path := range facts.KernelMounts() {
		if _, inside := mounts.Relative(path, s.Path); inside {
			s.hidden[path] = true
		}
	}
	slices.Sort(s.shown)
	s.shown = slices.Compact(s.shown)
	tops, envFiles, err := s.scan()
	if err != nil {
		return nil, fmt.Errorf("cannot search for .env files and repositories: %w; --hide that folder", err)
	}
	repositories := s.openRepositories(ctx, git.Find(s.Environ, s.writable), tops, envFiles)
	err = errors.Join(s.hideEnvFiles(ctx, envFiles, repositories), s.lendRepositories(ctx, repositories))
	s.noteIdleShows(envFiles)
	return s, err
}

func (s *Survey) isHidden(path string) bool {
	for ; path != "/"; path = filepath.Dir(path) {
		if s.hidden[path] {
			return true
		}
	}
	return false
}

func (s *Survey) add(path string, access mounts.Access, origin string) {
	s.Added.Rules = append(s.Added.Rules, mounts.Rule{Path: path, Access: access, Origin: origin, Optional: true})
}

func (s *Survey) notice(format string, args ...any) {
	s.Notices = append(s.Notices, fmt.Sprintf(format, args...))
}

func (s *Survey) scanFile() string { return filepath.Join(s.Project, "scan-v1") }

func (s *Survey) scanner(earlier scan) *scanner {
	hidden := below(s.Path, slices.Collect(maps.Keys(s.hidden)))
	slices.Sort(hidden)
	return &scanner{earlier: earlier, skip: func(name string) bool {
		_, found := slices.BinarySearch(hidden, name)
		return found
	}}
}

// scan searches the workspace, and the top of each other folder that is shown.
func (s *Survey) scan() (tops, envFiles []string, _ error) {
	for _, root := range s.shown {
		scanner, depth := &scanner{}, 0
		if root == s.Path {
			scanner, depth = s.scanner(loadScan(s.scanFile())), scanDepth
		}
		if s.isHidden(root) {
			continue
		} else if err := scanner.scan(root, depth); err != nil && root == s.Path {
			return nil, nil, err
		}
		if root == s.Path {
			s.found, s.unsaved = scanner.now, scanner.listed >= worthRemembering
		}
		for _, name := range scanner.now.repositories() {
			if dir := filepath.Join(root, name); path.Base(name) == ".git" {
				tops = append(tops, filepath.Dir(dir))
			} else {
				s.protectBare(dir)
			}
		}
		for name, l := range scanner.now {
			if l.Closed && name != "." { // an earlier command may have closed it to keep its .env from being found
				s.add(filepath.Join(root, name), mounts.Hide, "a folder that cannot be searched")
			}
			for _, base := range l.Notable {
				// Many packages of a monorepo link to one file.
				file := s.facts.Resolve(filepath.Join(root, name, base))
				if isEnvFile(base) && !file.Absent() && !file.IsDir() && mounts.Within(file.Real, root) && !s.isHidden(file.Real) &&
					(file.Links == nil || file.Exists()) {
					envFiles = append(envFiles, file.Real)
				}
			}
		}
	}
	slices.Sort(envFiles)
	return tops, slices.Compact(envFiles), nil
}

// protectBare covers what makes a bare repository run a program. A test can still push to it.
func (s *Survey) protectBare(dir string) {
	for _, name := range []string{"config", "hooks"} {
		s.add(filepath.Join(dir, name), mounts.Protect, OriginGit)
	}
}

// isTemplate reports whether an .env file is by its name one for others to copy.
func isTemplate(path string) bool {
	return slices.Contains([]string{".example", ".sample", ".template", ".dist"}, strings.ToLower(filepath.Ext(path)))
}

// hideEnvFiles spares a file whose content git holds anyway. That it is tracked is not
// enough: a command can write an index, and a pull request can track the name that CI keeps its secrets under.
func (s *Survey) hideEnvFiles(ctx context.Context, files []string, repositories []*repository) error {
	public := map[string]bool{}
	for _, r := range repositories {
		var untrackedTemplates []string
		for _, file := range files {
			name, inside := mounts.Relative(file, r.Top)
			if i := slices.IndexFunc(r.tracked, func(e git.Entry) bool { return e.Name == name }); inside && i >= 0 {
				public[file] = public[file] || isTemplate(file) || r.Unchanged(r.tracked[i])
			} else if inside && isTemplate(file) {
				untrackedTemplates = append(untrackedTemplates, name)
			}
		}
		meantForGit, err := r.Unignored(ctx, untrackedTemplates)
		if err != nil {
			return err
		}
		for _, name := range meantForGit {
			public[filepath.Join(r.Top, name)] = true
		}
	}
	for _, file := range files {
		if public[file] || slices.ContainsFunc(s.Show, func(shown string) bool { return mounts.Within(file, shown) }) {
			continue
		}
		s.add(file, mounts.Hide, originEnvFile)
		if name, inside := mounts.Relative(file, s.Path); inside {
			file = name
		}
		s.EnvFiles = append(s.EnvFiles, file)
	}
	return nil
}

func (s *Survey) noteIdleShows(envFiles []string) {
	for _, shown := range s.Show {
		if s.isHidden(shown) && !slices.Contains(envFiles, shown) {
			s.notice("--show %q has no effect: it lifts only the default for .env files, not --hide or the mask of a credential store", shown)
		}
	}
}

// Remember saves what the survey found, if that would speed the next one up.
func (s *Survey) Remember() {
	if s.unsaved {
		s.found.save(s.scanFile())
	}
}

// NewRepositories reports those that have appeared in a workspace that the command wrote to directly.
func (s *Survey) NewRepositories() []string {
	scanner := s.scanner(s.found)
	if scanner.followNewOnes = true; s.layered || scanner.scan(s.Path, scanDepth) != nil {
		return nil
	}
	known := s.found.repositories()
	created := slices.DeleteFunc(scanner.now.repositories(), func(name string) bool { return slices.Contains(known, name) })
	for _, r := range s.loans {
		created = slices.DeleteFunc(created, func(name string) bool { return filepath.Join(s.Path, name) == r.repository.Top+"/.git" })
	}
	if len(created) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("a new repository appeared at %s; git on the host obeys its config and hooks, so check those or delete it first", some(created))}
}

// HiddenNote names the hidden .env files, if there are any.
func (s *Survey) HiddenNote() []string {
	if len(s.EnvFiles) == 0 {
		return nil
	}
	return []string{"hidden from the command: " + some(s.EnvFiles) + "; lift that with --show"}
}
