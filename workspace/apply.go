package workspace

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/atomicwriter"
	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/internal/tree"
	"github.com/sbx/sbx/workspace/git"
)

// maxListed bounds how many paths a message names.
const maxListed = 10

// ConflictError lists the paths that are no longer as the run found them.
type ConflictError struct{ Names []string }

func (e *ConflictError) Error() string {
	return "the host has changed " + some(e.Names) + " since the run began"
}

// some quotes the first few names.
func some(names []string) string {
	quoted := make([]string, min(len(names), maxListed))
	for i := range quoted {
		quoted[i] = fmt.Sprintf("%.200q", names[i])
	}
	if more := len(names) - maxListed; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(quoted, ", "), more)
	}
	return strings.Join(quoted, ", ")
}

// journal is an apply under way. Every step can be repeated, so it only says which changes are meant.
type journal struct {
	Names []tree.Name `json:"names"`
	Keep  bool        `json:"keep"` // some changes were skipped, and stay stored
}

func journalOf(changes []Change) (j journal) {
	for _, change := range changes {
		j.Names = append(j.Names, change.Name)
	}
	return j
}

func (s Store) journalFile(runID string) string { return filepath.Join(s.Dir, "applying", runID) }

func (s Store) writeJournal(runID string, j journal) error {
	encoded, err := json.Marshal(j)
	if err := errors.Join(err, os.MkdirAll(s.journalFile(""), 0o700)); err != nil {
		return err
	}
	return atomicwriter.WriteFile(s.journalFile(runID), encoded, 0o600)
}

func (s Store) readJournal(runID string) (j journal, found bool) {
	encoded, _ := os.ReadFile(s.journalFile(runID))
	return j, json.Unmarshal(encoded, &j) == nil
}

func (s Store) clearJournal(runID string) error {
	if err := os.Remove(s.journalFile(runID)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Apply lands the changes in the workspace and removes them from the store. It returns what the user should know.
//
// If a path is in conflict, nothing is changed and the error is a *ConflictError. With
// skipConflicts the rest lands, and the changes stay stored. If a write fails, the earlier ones are undone.
func (c *Changes) Apply(ctx context.Context, skipConflicts bool) (notes []string, _ error) {
	lock, err := c.store.lock(c.Workspace)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	return c.apply(ctx, skipConflicts)
}

func (c *Changes) apply(ctx context.Context, skipConflicts bool) (notes []string, err error) {
	a, err := c.openApplier(c.Workspace)
	if err != nil {
		return nil, err
	}
	defer a.close()
	j, resumed := c.store.readJournal(c.RunID)
	changes := c.Files
	if resumed {
		changes = c.named(j.Names)
	}
	due, conflicts := a.check(changes, resumed)
	switch {
	case conflicts != nil && resumed:
		return nil, errors.Join(conflicts, c.rollBack(a, changes))
	case conflicts != nil && !skipConflicts:
		return nil, conflicts
	case conflicts != nil:
		j.Keep, notes = true, []string{fmt.Sprintf("%v; those were skipped, and `sbx diff %s` still shows them", conflicts, c.RunID)}
	}
	if !resumed {
		j.Names = journalOf(due).Names
		if err := c.store.writeJournal(c.RunID, j); err != nil {
			return nil, err
		}
	}
	if err := a.write(due); err != nil {
		return nil, errors.Join(fmt.Errorf("%w; what had been applied is taken back", err), c.rollBack(a, c.named(j.Names)))
	}
	landed, err := c.land(ctx)
	if notes = append(notes, landed...); err != nil || j.Keep {
		return notes, errors.Join(err, c.store.clearJournal(c.RunID))
	}
	return notes, c.remove()
}

func (c *Changes) land(ctx context.Context) (notes []string, err error) {
	program := git.Find(c.store.Environ, c.Writable)
	for i, work := range c.Git {
		said, failure := work.Land(ctx, program, c.GitDir(i), c.RunID)
		where := "git"
		if work.Top != c.Workspace {
			where = fmt.Sprintf("git in %q", work.Top)
		}
		for _, note := range said {
			notes = append(notes, where+": "+note)
		}
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("cannot import the commits for %q: %w; they are kept in %q, and `sbx apply %s` tries again",
				work.Top, failure, c.GitDir(i), c.RunID))
		}
	}
	return notes, err
}

func (c *Changes) named(names []tree.Name) []Change {
	return slices.DeleteFunc(slices.Clone(c.Files), func(change Change) bool {
		_, found := slices.BinarySearch(names, change.Name)
		return !found
	})
}

// rollBack undoes those of changes that were made and not edited since.
func (c *Changes) rollBack(a *applier, changes []Change) error {
	inverse := make([]Change, len(changes))
	for i, change := range changes {
		inverse[i] = Change{Name: change.Name, Old: change.New, New: change.Old}
	}
	due, _ := a.check(inverse, true)
	if err := a.write(due); err != nil {
		return fmt.Errorf("cannot take back a half-done apply: %w; run `sbx apply %s` or `sbx discard %[2]s` again", err, c.RunID)
	}
	return c.store.clearJournal(c.RunID)
}

// Discard removes the changes from the store. If a crash left them half applied, that is undone first.
func (c *Changes) Discard() error {
	lock, err := c.store.lock(c.Workspace)
	if err != nil {
		return err
	}
	defer lock.Close()
	if j, found := c.store.readJournal(c.RunID); found && len(j.Names) > 0 {
		a, err := c.openApplier(c.Workspace)
		if err != nil {
			return err
		}
		defer a.close()
		if err := c.rollBack(a, c.named(j.Names)); err != nil {
			return err
		}
	}
	for _, work := range c.Git {
		work.Unlock(c.RunID)
	}
	return c.remove()
}

// Resume finishes each apply whose process died.
func (s Store) Resume(ctx context.Context) (notes []string, err error) {
	entries, _ := os.ReadDir(s.journalFile(""))
	for _, entry := range entries {
		c, failure := s.Open(entry.Name())
		if failure != nil {
			continue
		}
		lock, failure := lockFile(s.lastFile(c.Workspace), os.O_RDWR, unix.LOCK_NB)
		if failure != nil { // its process lives
			continue
		}
		if _, found := s.readJournal(c.RunID); found {
			said, failure := c.apply(ctx, false)
			if notes = append(notes, said...); failure != nil {
				err = errors.Join(err, fmt.Errorf("cannot finish applying the run %s: %w", c.RunID, failure))
			}
		}
		lock.Close()
	}
	return notes, err
}
