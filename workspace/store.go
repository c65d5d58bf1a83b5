package workspace

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// emptyRetention is how long a run that changed nothing can still be named.
const emptyRetention = 24 * time.Hour

// Store keeps Changes until they are applied or discarded.
type Store struct {
	Dir     string   // sbx's state folder
	Environ []string // the host's, which locates git
}

// ErrNoChanges means that a run has none stored.
var ErrNoChanges = errors.New("no changes are stored")

func (s Store) changesDir(runID string) string { return filepath.Join(s.Dir, "changes", runID) }

// Key names a workspace in sbx's own folders.
func Key(workspace string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(workspace))) }

// lastFile holds the id of a workspace's latest overlay run, and is what its lock is taken on.
func (s Store) lastFile(workspace string) string { return filepath.Join(s.Dir, "last", Key(workspace)) }

// lock keeps other sbx processes from changing a workspace until the file is closed.
func (s Store) lock(workspace string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(s.lastFile(workspace)), 0o700); err != nil {
		return nil, err
	}
	return lockFile(s.lastFile(workspace), os.O_RDWR|os.O_CREATE, 0)
}

func lockFile(path string, openFlags, lockFlags int) (*os.File, error) {
	file, err := os.OpenFile(path, openFlags, 0o600)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX|lockFlags)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// Open returns a run's changes.
func (s Store) Open(runID string) (*Changes, error) {
	dir := s.changesDir(runID)
	manifest, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if errors.Is(err, fs.ErrNotExist) || filepath.Base(dir) != runID {
		return nil, fmt.Errorf("%w for the run %.40q; `sbx diff --list` shows those that have some", ErrNoChanges, runID)
	}
	content, statErr := os.Stat(filepath.Join(dir, contentFile))
	var c *Changes
	if err = cmp.Or(err, statErr); err == nil {
		c, err = decode(manifest, content.Size())
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the changes in %q: %w", dir, err)
	}
	c.store, c.dir, c.RunID = s, dir, runID
	return c, nil
}

// Last returns the changes of a workspace's latest overlay run. Once they are gone it does not go back to an earlier one's.
func (s Store) Last(workspace string) (*Changes, error) {
	runID, _ := os.ReadFile(s.lastFile(workspace))
	c, err := s.Open(string(runID))
	if errors.Is(err, ErrNoChanges) {
		err = fmt.Errorf("%w from a last run in %q; make some with --workspace-mode overlay, or name a run from `sbx diff --list`", ErrNoChanges, workspace)
	}
	return c, err
}

// List returns all the changes that can be read, oldest first.
func (s Store) List() (all []*Changes, err error) {
	entries, _ := os.ReadDir(s.changesDir(""))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		if c, failure := s.Open(entry.Name()); failure == nil {
			all = append(all, c)
		} else if !errors.Is(failure, ErrNoChanges) {
			err = errors.Join(err, failure)
		}
	}
	slices.SortFunc(all, func(a, b *Changes) int { return a.Began.Compare(b.Began) })
	return all, err
}

// Prune forgets old runs that changed nothing, and what a crash left of changes that were being removed.
func (s Store) Prune() {
	all, _ := s.List()
	for _, c := range all {
		if c.Count() == 0 && time.Since(c.Began) > emptyRetention {
			_ = c.remove()
		}
	}
	removed, _ := filepath.Glob(s.changesDir(".removed-*"))
	for _, dir := range removed {
		_ = os.RemoveAll(dir)
	}
}

// remove takes the folder away in one step, so that nobody finds half of it.
func (c *Changes) remove() error {
	removed := c.store.changesDir(".removed-" + c.RunID)
	if err := os.Rename(c.dir, removed); err != nil {
		return err
	}
	return errors.Join(c.store.clearJournal(c.RunID), os.RemoveAll(removed))
}
