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
	// awayLimit is how long such a folder waits for a gc that finds the run in its own engine.
	awayLimit = 7 * 24 * time.Hour
)

// away is that file's content.
type away struct {
	Version int
	Folders []awayFolder
}

type awayFolder struct {
	Name string   // in the upload
	Copy string   // in the scratch folder
	Skip []string // where the sandbox saw other mounts
}

func isAway(scratch string) bool {
	_, err := os.Lstat(filepath.Join(scratch, awayFile))
	return err == nil
}

// noteAway lets any later sbx bring an upload's changes back, if the engine keeps them.
func (s *Sandbox) noteAway() error {
	b, note := s.plan, away{Version: awayVersion}
	_, keeps := s.runner.Backend.(runtime.Keeper)
	if work, _ := workspace.Holds(b.Scratch); !b.upload || !keeps || !work {
		return nil
	}
	for _, i := range b.returning() {
		// An agent's home is left out, as other runs may have changed it since.
		if name, ours := mounts.Relative(b.Mounts[i].Source, b.Scratch); ours {
			note.Folders = append(note.Folders, awayFolder{b.uploadedAs(i), name, b.covered(i)})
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
		return !here[r.RunID] && time.Since(r.Active) < awayLimit && isAway(r.Name)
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
	var note away
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil || !isAway(scratch.Name) { // another gc had the lock
		return err
	} else if gob.NewDecoder(file).Decode(&note) != nil || note.Version != awayVersion {
		return errors.New("a later sbx made it")
	}
	keeper, keeps := r.Backend.(runtime.Keeper)
	for _, folder := range note.Folders {
		if err = runtime.ErrNotFound; keeps {
			err = keeper.Download(ctx, scratch.RunID, folder.Name, func(archive io.Reader) error { return folder.mirror(scratch.Name, archive) })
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

func (f awayFolder) mirror(scratch string, archive io.Reader) error {
	dir, err := tree.Open(filepath.Join(scratch, f.Copy))
	if err != nil {
		return err
	}
	defer dir.Close()
	dir.Pry = true
	return dir.Mirror(archive, workspace.MaxChangeSize, tree.NewSet(f.Skip...))
}

// bringBack fetches an upload's changes at the end. If that fails, it leaves them to salvage where it can.
func (s *Sandbox) bringBack() (err error) {
	if !s.plan.upload || s.planning.options.Step != nil {
		return nil
	} else if s.ran {
		err = s.fetch(s.plan)
	}
	switch {
	case err == nil:
		_ = os.Remove(filepath.Join(s.plan.Scratch, awayFile))
		return nil
	case !isAway(s.plan.Scratch):
		workspace.Abandon(s.plan.Scratch)
		return runtime.Errorf(runtime.ErrUnavailable, "the command's changes could not be brought back: %w", err)
	}
	if s.unquiet, s.stranded = true, true; s.plan.home != "" {
		return runtime.Errorf(runtime.ErrUnavailable, "the command's home could not be brought back: %w", err)
	}
	return nil
}
