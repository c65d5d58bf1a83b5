package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/internal/tree"
	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/workspace"
)

const (
	// awayFile, in a scratch folder, says that the run's work is still in its engine.
	awayFile    = "away"
	awayVersion = 1
	// awayLimit is how long such a folder waits for a gc that finds the run in its own engine, unless the engine gives up sooner.
	awayLimit = 7 * 24 * time.Hour
)

// away is that file's content.
type away struct {
	Version int
	Limit   time.Duration
	Folders map[string]runtime.Uploaded // by their copies' names in the scratch folder
}

func readAway(scratch string) (note away, _ error) {
	encoded, err := os.ReadFile(filepath.Join(scratch, awayFile))
	if err == nil && (gob.NewDecoder(bytes.NewReader(encoded)).Decode(&note) != nil || note.Version != awayVersion) {
		return away{Limit: awayLimit}, errors.New("a later sbx made it")
	}
	return note, err
}

func isAway(scratch string) bool {
	_, err := os.Lstat(filepath.Join(scratch, awayFile))
	return err == nil
}

// noteAway lets any later sbx bring an upload's changes back, if the engine keeps them.
func (s *Sandbox) noteAway() error {
	b, note := s.plan, away{awayVersion, awayLimit, map[string]runtime.Uploaded{}}
	_, keeps := s.runner.Backend.(runtime.Keeper)
	if work, _ := workspace.Holds(b.Scratch); !b.upload || !keeps || !work {
		return nil
	}
	if patience := s.planning.engine.Patience; patience > 0 {
		note.Limit = patience + heartbeatInterval
	}
	for _, i := range b.returning() {
		// An agent's home is left out, as other runs may have changed it since.
		if name, ours := mounts.Relative(b.Mounts[i].Source, b.Scratch); ours {
			note.Folders[name] = runtime.Uploaded{RunID: b.RunID, Scratch: b.Scratch, Name: b.uploadedAs(i), Target: b.Mounts[i].Target, Skip: b.covered(i)}
		}
	}
	var encoded bytes.Buffer
	path := filepath.Join(b.Scratch, awayFile)
	return cmp.Or(gob.NewEncoder(&encoded).Encode(note), os.WriteFile(path+".new", encoded.Bytes(), 0o600), os.Rename(path+".new", path))
}

// withoutAway drops the scratch folders whose work may be in another engine than that of the resources.
func withoutAway(resources []runtime.Resource) []runtime.Resource {
	here := map[string]bool{}
	for _, resource := range resources {
		here[resource.RunID] = here[resource.RunID] || resource.Kind != runtime.KindScratch
	}
	return slices.DeleteFunc(resources, func(r runtime.Resource) bool {
		if here[r.RunID] {
			return false
		}
		note, _ := readAway(r.Name)
		return note.Limit > 0 && time.Since(r.Active) < note.Limit
	})
}

// salvage brings back the work of those runs that have it in the engine. It leaves out all of a run whose work is still there.
func (r *Runner) salvage(ctx context.Context, resources []runtime.Resource) (removable []runtime.Resource, err error) {
	stuck := map[string]bool{}
	for _, scratch := range resources {
		if scratch.Kind != runtime.KindScratch || !isAway(scratch.Name) {
			continue
		}
		if failure := r.download(ctx, scratch); failure != nil {
			abandon(scratch.Name)
			stuck[scratch.RunID], err = true, errors.Join(err, fmt.Errorf(
				"the changes of the run %s stay in the engine until `sbx gc` succeeds or you delete %q: %w", scratch.RunID, scratch.Name, failure))
		}
	}
	return slices.DeleteFunc(slices.Clone(resources), func(r runtime.Resource) bool { return stuck[r.RunID] }), err
}

func (r *Runner) download(ctx context.Context, scratch runtime.Resource) error {
	if err := checkOwn(scratch.Name); err != nil {
		return err
	}
	file, err := os.Open(filepath.Join(scratch.Name, awayFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil || !isAway(scratch.Name) { // another gc had the lock
		return err
	}
	note, err := readAway(scratch.Name)
	if err != nil {
		return err
	}
	keeper, keeps := r.Backend.(runtime.Keeper)
	for name, folder := range note.Folders {
		if err = runtime.ErrNotFound; keeps {
			err = keeper.Download(ctx, folder, func(archive io.Reader) error { return mirror(filepath.Join(scratch.Name, name), archive, folder.Skip) })
		}
		if errors.Is(err, runtime.ErrNotFound) {
			r.say(fmt.Sprintf("the changes of the interrupted run %s are lost, since the engine no longer has its files", scratch.RunID))
			workspace.Abandon(scratch.Name)
			break
		} else if err != nil {
			return err
		}
	}
	return os.Remove(file.Name())
}

func mirror(path string, archive io.Reader, skip []string) error {
	dir, err := tree.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	dir.Pry = true
	return dir.Mirror(archive, workspace.MaxChangeSize, tree.NewSet(skip...))
}

// bringBack fetches an upload's changes at the end. If that fails, it leaves them to salvage where the engine still has them.
func (s *Sandbox) bringBack() (err error) {
	if !s.plan.upload || s.planning.options.Step != nil {
		return nil
	} else if s.ran {
		err = s.fetch(s.plan)
	}
	if err != nil && isAway(s.plan.Scratch) && !s.planning.engine.Cluster { // whose guest ends with its link
		s.unquiet = true
		return runtime.Errorf(runtime.ErrUnavailable, "the sandbox did not hand its changes over (%w); `sbx diff` shows those that the engine still had", err)
	} else if err != nil {
		workspace.Abandon(s.plan.Scratch)
		err = runtime.Errorf(runtime.ErrUnavailable, "the command's changes could not be brought back: %w", err)
	}
	_ = os.Remove(filepath.Join(s.plan.Scratch, awayFile))
	return err
}
