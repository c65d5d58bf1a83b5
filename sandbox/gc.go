package sandbox

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/workspace"
)

// idleLimit is how long a run whose owner cannot be checked must have shown no
// sign of life before GC removes it.
const idleLimit = time.Hour

const (
	// settleTime covers a create call that the engine finishes after its caller has died.
	settleTime = time.Second
	// sweepDelay is when a run searches the engine if the scratch folder shows no crash.
	sweepDelay = 2 * time.Second
	// sweepGrace is how long the end of a run waits for its sweep. A later run does the rest.
	sweepGrace = 500 * time.Millisecond
)

// Garbage returns what GC would remove.
func (r *Runner) Garbage(ctx context.Context) ([]runtime.Resource, error) {
	suspects, err := r.listGarbage(ctx)
	if err != nil || len(suspects) == 0 {
		return nil, err
	}
	dead, wait := map[string]bool{}, time.Duration(0)
	for _, suspect := range suspects {
		dead[suspect.RunID] = true
		wait = max(wait, settleTime-time.Since(suspect.Active))
	}
	select {
	case <-time.After(min(wait, settleTime)):
	case <-ctx.Done():
	}
	// A second look drops the runs that ended cleanly during the first, and finds what was still being created.
	garbage, err := r.listGarbage(ctx)
	return slices.DeleteFunc(garbage, func(resource runtime.Resource) bool { return !dead[resource.RunID] }), err
}

func (r *Runner) listGarbage(ctx context.Context) ([]runtime.Resource, error) {
	resources, err := r.Backend.List(ctx)
	if err != nil {
		return nil, err
	}
	garbage, err := r.garbageAmong(resources)
	return withoutAway(garbage), err
}

// garbageAmong judges resources together with the scratch folders.
func (r *Runner) garbageAmong(resources []runtime.Resource) ([]runtime.Resource, error) {
	places, err := FindFolders(r.Environ)
	if err != nil {
		return nil, err
	}
	self, ownerErr := runtime.CurrentOwner()
	scratch, listErr := listScratch(places.Scratch)
	if err := errors.Join(ownerErr, listErr); err != nil {
		return nil, err
	}
	abandoned := map[string]bool{}
	for _, folder := range scratch {
		_, err := os.Lstat(filepath.Join(folder.Name, abandonedMarker))
		abandoned[folder.RunID] = err == nil
	}
	return chooseGarbage(append(resources, scratch...), time.Now(), func(resource runtime.Resource) runtime.Liveness {
		if abandoned[resource.RunID] {
			return runtime.Dead
		}
		return self.Check(resource.Owner)
	}), nil
}

// chooseGarbage keeps or removes each run as a whole.
func chooseGarbage(resources []runtime.Resource, now time.Time, check func(runtime.Resource) runtime.Liveness) []runtime.Resource {
	// A live run has a running container, or is starting and so is young or has touched its scratch lately.
	idleFor := map[runtime.Liveness]time.Duration{runtime.Unknown: idleLimit, runtime.Rebooted: 5 * heartbeatInterval}
	kept := map[string]bool{}
	for _, resource := range resources {
		switch liveness := check(resource); {
		case liveness == runtime.Dead:
		case liveness == runtime.Alive, resource.Running, now.Sub(resource.Active) < idleFor[liveness]:
			kept[resource.RunID] = true
		}
	}
	return slices.DeleteFunc(resources, func(resource runtime.Resource) bool { return kept[resource.RunID] })
}

// GC removes the containers, networks, volumes and scratch folders of runs whose owner is
// gone, and returns what it removed. First it imports their commits and stores their
// overlays' changes. It is safe beside runs and other GCs.
func (r *Runner) GC(ctx context.Context) (removed []runtime.Resource, err error) {
	garbage, err := r.Garbage(ctx)
	if err != nil {
		return nil, err
	}
	removed, err = r.removeRuns(ctx, garbage, r.rescue)
	places, _ := FindFolders(r.Environ)
	store, _ := Changes(r.Environ)
	notes, resumeErr := store.Resume(ctx)
	r.say(notes...)
	store.Prune()
	places.pruneLogs(0)
	workspace.PruneSlots(places.projects(), removeScratch)
	return removed, errors.Join(err, resumeErr)
}

// removeRuns serves teardown and GC alike. A run's scratch folder goes last, after
// finish has had it. It stays if anything else of the run does, as a sign for later sweeps, or if it still holds work.
func (r *Runner) removeRuns(ctx context.Context, resources []runtime.Resource, finish func(context.Context, runtime.Resource) error) (removed []runtime.Resource, err error) {
	resources, salvageErr := r.salvage(ctx, resources)
	inEngine := slices.DeleteFunc(slices.Clone(resources), func(r runtime.Resource) bool { return r.Kind == runtime.KindScratch })
	remaining, err := runtime.RemoveAll(ctx, r.Backend, inEngine)
	stuck, stuckRuns := map[runtime.Resource]bool{}, map[string]bool{}
	for _, resource := range remaining {
		stuck[resource], stuckRuns[resource.RunID] = true, true
	}
	for _, resource := range resources { // first, since one folder can have layers in another
		if resource.Kind == runtime.KindScratch && !stuckRuns[resource.RunID] && ctx.Err() == nil {
			r.scrub(ctx, layersIn(resource.Name))
		}
	}
	for _, resource := range resources {
		if resource.Kind == runtime.KindScratch {
			stuck[resource] = stuckRuns[resource.RunID] || ctx.Err() != nil
			if !stuck[resource] {
				err = errors.Join(err, finish(ctx, resource))
				stuck[resource], _ = workspace.Holds(resource.Name)
			}
			if !stuck[resource] {
				failure := removeScratch(resource.Name)
				stuck[resource], err = failure != nil, errors.Join(err, failure)
			}
			if stuck[resource] {
				abandon(resource.Name)
			}
		}
		if !stuck[resource] {
			removed = append(removed, resource)
		}
	}
	return removed, errors.Join(salvageErr, err)
}

// sweep collects other runs' garbage in the background, until finish is called.
func (r *Runner) sweep(engine runtime.Engine) (finish func()) {
	ctx, cancel := context.WithCancel(context.Background())
	finishing, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		if places, err := FindFolders(r.Environ); err == nil {
			places.pruneLogs(pruneInterval)
		}
		if crashed, _ := r.garbageAmong(nil); len(crashed) == 0 {
			if engine.Cluster { // where every run would list every other
				return
			}
			select {
			case <-time.After(sweepDelay):
			case <-finishing:
				return
			}
		}
		// A run that crashed a moment ago may still gain a container; leave it its scratch as a sign.
		garbage, _ := r.listGarbage(ctx)
		_, _ = r.removeRuns(ctx, slices.DeleteFunc(garbage, func(resource runtime.Resource) bool {
			return resource.Kind == runtime.KindScratch && time.Since(resource.Active) < settleTime
		}), func(context.Context, runtime.Resource) error { return nil }) // nothing may land under a running command
	}()
	return func() {
		close(finishing)
		defer time.AfterFunc(sweepGrace, cancel).Stop()
		<-done
		cancel()
	}
}
