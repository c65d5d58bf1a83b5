package sandbox

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/workspace"
)

// teardownError says that some of a sandbox is left.
type teardownError struct{ error }

func (e teardownError) Unwrap() error { return e.error }

// tearDown ends the sandbox, saves its work and removes the rest.
func (s *Sandbox) tearDown() error {
	if err := s.undo.unwind(); err != nil {
		return teardownError{runtime.Errorf(runtime.ErrUnavailable, "%w", err)}
	}
	return nil
}

func (s *Sandbox) remove() error {
	ctx, b := context.Background(), s.plan
	if s.hurry {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, hastyTeardown)
		defer cancel()
	}
	resources := []runtime.Resource{{Kind: runtime.KindScratch, Name: b.Scratch, RunID: b.RunID}}
	for _, resource := range s.instance.Resources {
		resource.Leaving = s.session != nil && !resource.Idle
		resources = append(resources, resource)
	}
	lasting := b.lasting()

	finish := sync.OnceValue(func() error { return s.finishWork(ctx) })
	var early sync.WaitGroup
	if s.ran && !s.unquiet { // so it need not wait for the engine to remove the container
		early.Go(func() {
			if finish() == nil && len(b.layout.Layers) == len(lasting) {
				emptyScratch(b.Scratch)
			}
		})
	}
	var workErr error
	_, err := s.runner.removeRuns(ctx, resources, func(context.Context, runtime.Resource) error {
		early.Wait()
		workErr = finish()
		return nil
	})
	early.Wait()
	if err != nil {
		return errors.Join(workErr, fmt.Errorf("%w; `sbx gc` removes what is left", err))
	}
	s.runner.scrub(ctx, lasting)
	return workErr
}

func (s *Sandbox) finishWork(ctx context.Context) (err error) {
	if !s.ran {
		workspace.Abandon(s.plan.Scratch)
		return nil
	}
	s.outcome, err = s.runner.finishWork(ctx, s.plan.Scratch)
	s.stranded = err != nil
	s.outcome.Notes = append(s.outcome.Notes, s.plan.survey.NewRepositories()...)
	return err
}

// lasting returns the overlays' folders that are outside the run's scratch folder.
func (b *blueprint) lasting() (dirs []string) {
	for _, m := range b.Mounts {
		if m.LayerDir != "" && !mounts.Within(m.LayerDir, b.Scratch) {
			dirs = append(dirs, m.LayerDir)
		}
	}
	return dirs
}
