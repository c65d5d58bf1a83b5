package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/workspace"
)

// Changes returns the store of what overlay runs changed, for the host's environment.
func Changes(hostEnv []string) (workspace.Store, error) {
	places, err := FindFolders(hostEnv)
	return workspace.Store{Dir: places.State, Environ: hostEnv}, err
}

// openFrom returns the changes that a policy starts from, if any.
func (r *Runner) openFrom(policy Policy) (*workspace.Changes, error) {
	if policy.From == "" {
		return nil, nil
	}
	store, err := Changes(r.Environ)
	if err != nil {
		return nil, err
	}
	changes, err := store.Open(policy.From)
	if err != nil {
		return nil, runtime.Errorf(runtime.ErrInvalid, "--from: %w", err)
	}
	return changes, nil
}

// finishWork stores or lands what the ended sandbox of a scratch folder did.
func (r *Runner) finishWork(ctx context.Context, scratch string) (workspace.Outcome, error) {
	if work, _ := workspace.Holds(scratch); !work {
		return workspace.Outcome{}, nil
	}
	if err := checkOwn(scratch); err != nil {
		return workspace.Outcome{}, err
	}
	store, err := Changes(r.Environ)
	if err != nil {
		return workspace.Outcome{}, err
	}
	return store.Finish(context.WithoutCancel(ctx), scratch)
}

// checkOwn keeps what another user's scratch folder says from steering root's writes.
func checkOwn(scratch string) error {
	if info, err := os.Lstat(scratch); err == nil && mounts.OwnerOf(info) != os.Geteuid() {
		return fmt.Errorf("%q holds another user's work; have them run `sbx gc`", scratch)
	}
	return nil
}

// land applies the changes that a run has just stored.
func (s *Sandbox) land() error {
	changes, err := s.runner.openFrom(Policy{From: s.RunID()})
	var notes []string
	if err == nil {
		notes, err = changes.Apply(context.Background(), false)
	}
	if s.outcome.Notes = append(s.outcome.Notes, notes...); err != nil {
		s.stranded = true
		return fmt.Errorf("the run's changes are kept aside, since %w; see `sbx diff %s`", err, s.RunID())
	}
	s.outcome.Changes = 0
	return nil
}

// rescue saves the work of a run whose sbx died, and says so.
func (r *Runner) rescue(ctx context.Context, scratch runtime.Resource) error {
	outcome, err := r.finishWork(ctx, scratch.Name)
	if outcome.Changes > 0 {
		r.say(fmt.Sprintf("the changes of the interrupted run %s are kept; see `sbx diff %[1]s`", scratch.RunID))
	}
	r.say(outcome.Notes...)
	return err
}

// catchUp finishes what crashed runs and applies left undone, so that this run starts from all of it.
func (r *Runner) catchUp(ctx context.Context) {
	store, _ := Changes(r.Environ)
	notes, err := store.Resume(ctx)
	r.say(notes...)
	due := func(resource runtime.Resource) bool {
		work, failed := workspace.Holds(resource.Name)
		return resource.Kind == runtime.KindScratch && work && !failed
	}
	places, _ := FindFolders(r.Environ)
	if all, _ := listScratch(places.Scratch); slices.ContainsFunc(all, due) {
		if crashed, _ := r.garbageAmong(nil); slices.ContainsFunc(crashed, due) {
			_, failure := r.GC(ctx)
			err = errors.Join(err, failure)
		}
	}
	if err != nil && ctx.Err() == nil {
		r.say(err.Error())
	}
}

// scrub removes overlays' work folders. If an engine mounted one as root, the kernel can
// leave a file there that only root can delete, and clears it at the next mount.
// So those are mounted once more, in a container that has nothing to run.
func (r *Runner) scrub(ctx context.Context, layerDirs []string) {
	leftover := func(dir string) bool {
		return removeScratch(filepath.Join(dir, mounts.LayerWork)) != nil
	}
	if layerDirs = slices.DeleteFunc(slices.Clone(layerDirs), func(dir string) bool { return !leftover(dir) }); len(layerDirs) == 0 {
		return
	}
	engine, probeErr := r.Backend.Probe(ctx)
	owner, ownerErr := runtime.CurrentOwner()
	root, err := os.MkdirTemp(layerDirs[0], "root")
	if errors.Join(probeErr, ownerErr, err) != nil {
		return
	}
	defer os.RemoveAll(root)
	plan := &runtime.Plan{
		RunID: runtime.NewRunID(), Owner: owner, Scratch: root, Image: importable(images.HostBase(nil)), LinkSocket: true,
		Limits: runtime.Limits{Pids: minPids}, Seccomp: runtime.Seccomp(runtime.LoopbackOnly), Guest: runtime.Process{Args: []string{"/nothing"}},
	}
	if plan.Image.Host = true; engine.RootFolder {
		plan.Image.Folder = root
	}
	folders := []string{"proc", "sys", "dev", "empty"}
	for i, dir := range layerDirs {
		folders = append(folders, fmt.Sprint(i))
		plan.Mounts = append(plan.Mounts, mounts.Mount{Target: fmt.Sprint("/", i), Source: filepath.Join(root, "empty"), LayerDir: dir, IsDir: true})
	}
	for _, name := range folders {
		_ = os.Mkdir(filepath.Join(root, name), 0o755)
	}
	instance, _ := r.Backend.Start(ctx, plan)
	_, _ = runtime.RemoveAll(ctx, r.Backend, instance.Resources)
	for _, dir := range layerDirs {
		leftover(dir)
	}
}
