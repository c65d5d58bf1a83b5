package workspace

import (
	"bytes"
	"encoding/gob"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sbx/sbx/internal/tree"
)

const (
	// ScanDepth is how many folders below the workspace .env files and repositories are looked for.
	ScanDepth = 4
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
	dir           *tree.Tree
	skip          func(name string) bool
	earlier, now  scan
	followNewOnes bool // below ScanDepth too
	listed        int
}

func (s *scanner) scan(root string, depth int) (err error) {
	if s.dir, err = tree.Open(root); err != nil {
		return err
	}
	defer s.dir.Close()
	s.now = make(scan, len(s.earlier))
	return s.visit(".", depth)
}

func (s *scanner) visit(name string, depth int) error {
	info, err := s.dir.Lstat(name)
	if !info.Mode.IsDir() {
		return err
	}
	earlier := s.earlier[name]
	l := earlier
	if l.Inode != info.Inode || l.Changed != info.Changed {
		if l, err = s.list(name, info); err != nil {
			return err
		}
	}
	s.now[name] = l
	for _, folder := range l.Folders {
		_, old := slices.BinarySearch(earlier.Folders, folder)
		below := path.Join(name, folder)
		if (depth > 0 || s.followNewOnes && !old) && len(below) < maxName && !s.skip(below) {
			if err := s.visit(below, depth-1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *scanner) list(name string, info tree.Info) (l listing, _ error) {
	s.listed++
	if l.Inode = info.Inode; time.Since(time.Unix(0, info.Changed)) > settledAge {
		l.Changed = info.Changed
	}
	entries, err := s.dir.List(name)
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
