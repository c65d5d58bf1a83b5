package workspace

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sbx/sbx/internal/tree"
	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/workspace/git"
)

// Files in a run's scratch folder, out of the sandbox's sight.
const (
	recordFile   = "work.json"
	snapshotFile = "snapshot"
	failedFile   = "failed" // the record, once collecting it has failed
)

// Run is what a sandbox can leave behind that must not be lost. It is saved in the
// scratch folder before the command starts, so that any later sbx can collect it.
type Run struct {
	Version   int                    `json:"version"`
	RunID     string                 `json:"run_id"`
	Workspace string                 `json:"workspace"`
	Began     time.Time              `json:"began"`
	Writable  []string               `json:"writable"`
	Layer     *mounts.Layering       `json:"layer,omitempty"` // an overlay workspace's
	Loans     map[string]git.Receipt `json:"loans,omitempty"` // by folder, relative to the scratch

	survey *Survey
}

// Begin makes the layers, which the sandbox's mounts need. The scratch folder must have the layout's entries.
func (s *Survey) Begin(ctx context.Context, runID string, layout *mounts.Layout) (*Run, error) {
	r := &Run{Version: formatVersion, RunID: runID, Workspace: s.Path, Began: time.Now(), Writable: s.writable, survey: s}
	for _, l := range layout.Layers {
		if err := makeLayer(ctx, l); err != nil {
			return nil, fmt.Errorf("cannot make a layer over %q: %w", l.Source, err)
		}
		if l.Target != s.Path {
			continue
		}
		if s.layered && !s.Throwaway {
			r.Layer = &l
		}
		if r.Layer != nil && l.Copied {
			if err := saveSnapshot(l, filepath.Join(s.Scratch, snapshotFile)); err != nil {
				return nil, err
			}
		}
		if s.From != nil {
			if err := s.From.seed(l); err != nil {
				return nil, err
			}
		}
	}
	return r, nil
}

func saveSnapshot(l mounts.Layering, path string) error {
	dir, err := tree.Open(l.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	snapshot, err := dir.Snapshot(nil)
	if err != nil {
		return err
	}
	return writeSnapshot(snapshot, path)
}

func writeSnapshot(snapshot tree.Snapshot, path string) error {
	var encoded bytes.Buffer
	return cmp.Or(gob.NewEncoder(&encoded).Encode(snapshot), os.WriteFile(path, encoded.Bytes(), 0o600))
}

// Lend fills the private git folders, which can happen while the engine starts.
func (r *Run) Lend(ctx context.Context, uid, gid int) error {
	receipts := make([]git.Receipt, len(r.survey.loans))
	var group errgroup.Group
	group.SetLimit(4)
	for i, l := range r.survey.loans {
		group.Go(func() (err error) {
			l.UID, l.GID = uid, gid
			if receipts[i], err = l.repository.Lend(ctx, l.Loan); err != nil {
				return fmt.Errorf("cannot read the repository in %q: %w; repair it, or add --hide %q", l.repository.Top, err, l.repository.Top+"/.git")
			}
			return nil
		})
	}
	err := group.Wait()
	r.Loans = map[string]git.Receipt{}
	for i, l := range r.survey.loans {
		if name, _ := mounts.Relative(l.Dir, r.survey.Scratch); !l.readOnly && (r.Layer != nil || !r.survey.layered) {
			r.Loans[name] = receipts[i]
		}
	}
	return err
}

// Save must come before the command starts.
func (r *Run) Save() error {
	if r.Layer == nil && len(r.Loans) == 0 {
		return nil
	}
	encoded, err := json.Marshal(r)
	draft := filepath.Join(r.survey.Scratch, recordFile+".new")
	return cmp.Or(err, os.WriteFile(draft, encoded, 0o600), os.Rename(draft, filepath.Join(r.survey.Scratch, recordFile)))
}

// Abandon undoes Save, for work that is known to be incomplete.
func Abandon(scratch string) { _ = os.Remove(filepath.Join(scratch, recordFile)) }

// Holds reports whether a scratch folder has work that is not collected yet, and whether an attempt has failed.
func Holds(scratch string) (work, failed bool) {
	_, recordErr := os.Lstat(filepath.Join(scratch, recordFile))
	_, failedErr := os.Lstat(filepath.Join(scratch, failedFile))
	return recordErr == nil, failedErr == nil
}

// Outcome is what became of a run's work.
type Outcome struct {
	Changes int // how many are stored, for an overlay
	Notes   []string
}

// Finish collects the work in the scratch folder of a sandbox that has ended. An overlay's is stored,
// and otherwise the commits land. Unless the folder still Holds work afterwards, it can be removed.
func (s Store) Finish(ctx context.Context, scratch string) (Outcome, error) {
	record, err := lockFile(filepath.Join(scratch, recordFile), os.O_RDONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return Outcome{}, nil
	} else if err != nil {
		return Outcome{}, err
	}
	defer record.Close()
	if work, _ := Holds(scratch); !work { // another sbx had the lock
		return Outcome{}, nil
	}
	var r Run
	var c *Changes
	if err = json.NewDecoder(record).Decode(&r); err == nil && r.Version != formatVersion {
		err = errors.New("a later sbx made it")
	}
	if err == nil {
		c, err = s.collect(ctx, &r, scratch)
	}
	var lock *os.File
	if err == nil && c != nil {
		if lock, err = s.lock(c.Workspace); err == nil {
			defer lock.Close()
			err = c.publish(lock, r.Layer != nil)
		}
	}
	if err != nil {
		_ = os.WriteFile(filepath.Join(scratch, failedFile), nil, 0o600)
		return Outcome{}, fmt.Errorf("cannot collect the run's changes: %w; they are kept in %q until `sbx gc` succeeds or you delete that", err, scratch)
	}
	if err := os.Remove(record.Name()); err != nil || c == nil {
		return Outcome{}, err
	}
	if r.Layer != nil {
		return Outcome{c.Count(), c.Notes}, nil
	}
	notes, err := c.apply(ctx, false)
	return Outcome{Notes: notes}, err
}

// collect returns changes in a draft folder, or nil if there is nothing to keep.
func (s Store) collect(ctx context.Context, r *Run, scratch string) (c *Changes, err error) {
	if c, err := s.Open(r.RunID); err == nil { // an earlier attempt got that far
		return c, nil
	}
	c = &Changes{
		Version: formatVersion, RunID: r.RunID, Workspace: r.Workspace, Began: r.Began, Writable: r.Writable,
		store: s, dir: s.changesDir(".draft-" + r.RunID),
	}
	draft := c.dir
	defer func() {
		if err != nil {
			_ = os.RemoveAll(draft)
		}
	}()
	if err := errors.Join(os.RemoveAll(draft), os.MkdirAll(s.changesDir(""), 0o700)); err != nil {
		return nil, err
	}
	program := git.Find(s.Environ, r.Writable)
	for _, name := range slices.Sorted(maps.Keys(r.Loans)) {
		work, err := git.Collect(ctx, program, r.Loans[name], filepath.Join(scratch, name), c.GitDir(len(c.Git)))
		if err != nil {
			return nil, err
		} else if work != nil {
			c.Git = append(c.Git, *work)
		}
	}
	if r.Layer == nil && c.Git == nil {
		return nil, nil
	}
	return c, c.complete(r.Layer, scratch, true)
}

// complete adds a layer's files, if there is one, and writes the folder.
func (c *Changes) complete(l *mounts.Layering, scratch string, ended bool) error {
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return err
	}
	content, err := os.Create(filepath.Join(c.dir, contentFile))
	if err != nil {
		return err
	}
	if l != nil {
		var before tree.Snapshot
		if before, err = loadSnapshot(*l, scratch); err == nil {
			err = c.collectFiles(*l, before, content, ended)
		}
	}
	manifest, encodeErr := json.Marshal(c)
	return errors.Join(err, encodeErr, content.Close(), os.WriteFile(filepath.Join(c.dir, manifestFile), manifest, 0o600))
}

// Peek puts the changes to files of a run that is still live in the new folder dir. It returns nil for one with no overlay.
func (r *Run) Peek(dir string) (*Changes, error) {
	if r.Layer == nil {
		return nil, nil
	}
	c := &Changes{Version: formatVersion, RunID: r.RunID, Workspace: r.Workspace, Began: r.Began, dir: dir}
	return c, c.complete(r.Layer, r.survey.Scratch, false)
}

func loadSnapshot(l mounts.Layering, scratch string) (tree.Snapshot, error) {
	if !l.Copied {
		return nil, nil
	}
	encoded, err := os.ReadFile(filepath.Join(scratch, snapshotFile))
	snapshot := tree.Snapshot{}
	return snapshot, cmp.Or(err, gob.NewDecoder(bytes.NewReader(encoded)).Decode(&snapshot))
}

// publish gives a draft its name. An overlay's changes become the workspace's last, and others are due to be applied.
func (c *Changes) publish(last *os.File, overlay bool) (err error) {
	if overlay {
		_, err = last.WriteAt([]byte(c.RunID), 0)
	} else {
		err = c.store.writeJournal(c.RunID, journal{})
	}
	if draft := c.dir; err == nil && draft != c.store.changesDir(c.RunID) {
		c.dir = c.store.changesDir(c.RunID)
		err = os.Rename(draft, c.dir)
	}
	return err
}
