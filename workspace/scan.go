package workspace

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sbx/sbx/internal/tree"
)

const (
	// scanDepth is how many folders below the workspace .env files and repositories are looked for.
	scanDepth = 4
	// settledAge is how old a folder's last change must be for the next one to show in its time, on any filesystem.
	settledAge = 2 * time.Second
	// worthRemembering is the number of folders from which reading a saved scan beats listing them.
	worthRemembering = 100
)

// listing is what matters of one folder.
type listing struct {
	Inode   uint64
	Changed int64 // 0 if it cannot be relied on
	Folders []string
	Notable []string // .env files, .git, and what tells the kind of a project
	Bare    bool     // it is a git folder itself
	Closed  bool     // the caller cannot list it, but could change that
}

// scan holds listings by their folder's name. A folder's ctime changes with each of its entries
// and cannot be set, so a scan that is given an earlier one lists only the folders that changed.
type scan map[string]listing

type scanner struct {
	skip          func(name string) bool
	earlier       scan
	followNewOnes bool // below scanDepth too

	root    string
	helpers errgroup.Group
	mu      sync.Mutex
	now     scan
	listed  int
}

func (s *scanner) scan(root string, depth int) error {
	s.root, s.now = root, make(scan, len(s.earlier))
	s.helpers.SetLimit(goruntime.GOMAXPROCS(0) - 1)
	return cmp.Or(s.visitAll([]string{"."}, depth), s.helpers.Wait())
}

func (s *scanner) visitAll(names []string, depth int) error {
	dir, err := tree.Open(s.root)
	if err != nil {
		return err
	}
	defer dir.Close()
	return s.visitIn(dir, names, depth)
}

// visitIn hands half of a long list to a helper, if one is free.
func (s *scanner) visitIn(dir *tree.Tree, names []string, depth int) error {
	const worthSharing = 16
	for ; len(names) > 0; names = names[1:] {
		if half := names[len(names)/2:]; len(names) >= worthSharing && depth > 0 && s.helpers.TryGo(func() error { return s.visitAll(half, depth) }) {
			names = names[:len(names)/2]
		}
		below, err := s.visit(dir, names[0], depth)
		if err := cmp.Or(err, s.visitIn(dir, below, depth-1)); err != nil {
			return err
		}
	}
	return nil
}

// visit returns the folders to visit next.
func (s *scanner) visit(dir *tree.Tree, name string, depth int) (below []string, _ error) {
	info, err := dir.Lstat(name)
	if errors.Is(err, fs.ErrPermission) { // nor can the command enter another user's folder
		return nil, nil
	} else if !info.Mode.IsDir() {
		return nil, err
	}
	l := s.earlier[name]
	known, stale := l.Folders, l.Inode != info.Inode || l.Changed != info.Changed
	if stale {
		if l, err = list(dir, name, info); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	if s.now[name] = l; stale {
		s.listed++
	}
	s.mu.Unlock()
	for _, folder := range l.Folders {
		if depth <= 0 {
			if _, old := slices.BinarySearch(known, folder); old || !s.followNewOnes {
				continue
			}
		}
		if folder = path.Join(name, folder); len(folder) < maxName && !s.skip(folder) {
			below = append(below, folder)
		}
	}
	return below, nil
}

func list(dir *tree.Tree, name string, info tree.Info) (l listing, _ error) {
	if l.Inode = info.Inode; time.Since(time.Unix(0, info.Changed)) > settledAge {
		l.Changed = info.Changed
	}
	entries, err := dir.List(name)
	if mine := info.UID == os.Geteuid() && info.UID != 0; errors.Is(err, fs.ErrPermission) || mine && info.Mode&0o100 == 0 {
		l.Closed = mine
		return l, nil
	} else if err != nil && !tree.Absent(err) {
		return l, err
	}
	for _, entry := range entries {
		switch base := entry.Name(); {
		case strings.EqualFold(base, ".git"), !entry.IsDir() && (isEnvFile(base) || isProjectFile(base)):
			l.Notable = append(l.Notable, base)
		case entry.IsDir() && base != "node_modules":
			l.Folders = append(l.Folders, base)
		}
	}
	slices.Sort(l.Folders)
	l.Bare = looksBare(func(base string) bool {
		return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == base })
	})
	return l, nil
}

func isEnvFile(base string) bool {
	return len(base) >= 4 && strings.EqualFold(base[:4], ".env") && (len(base) == 4 || base[4] == '.')
}

// repositories returns the names of each .git and each bare repository.
func (s scan) repositories() (names []string) {
	for dir, l := range s {
		if l.Bare {
			names = append(names, dir)
		}
		if slices.ContainsFunc(l.Notable, func(base string) bool { return strings.EqualFold(base, ".git") }) {
			names = append(names, path.Join(dir, ".git"))
		}
	}
	slices.Sort(names)
	return names
}

// loadScan returns nothing if the file is missing or damaged, which only costs time.
func loadScan(file string) (s scan) {
	encoded, _ := os.ReadFile(file)
	if len(encoded) == 0 || gob.NewDecoder(bytes.NewReader(encoded)).Decode(&s) != nil {
		return nil
	}
	return s
}

func (s scan) save(file string) {
	if os.MkdirAll(filepath.Dir(file), 0o700) != nil {
		return
	}
	if draft, err := os.CreateTemp(filepath.Dir(file), "draft"); err == nil {
		if errors.Join(gob.NewEncoder(draft).Encode(s), draft.Close()) != nil || os.Rename(draft.Name(), file) != nil {
			_ = os.Remove(draft.Name())
		}
	}
}
