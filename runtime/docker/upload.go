package docker

import (
	"context"
	"io"
	"path"
	"slices"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/sbx/sbx/runtime"
)

// upload unpacks a plan's files into a volume, and returns the plan with its sources there.
// The API fills a volume only through a container, so there is one that never starts.
func (b *Backend) upload(ctx context.Context, plan *runtime.Plan, found *daemon, instance *runtime.Instance) (*runtime.Plan, error) {
	const target = "/.sbx-upload"
	files := plan.Resource(runtime.KindVolume, "files")
	holder := hardened(plan, found, "files", plan.Image, plan.Guest, plan.User, runtime.RelayPids)
	holder.Config.NetworkDisabled, holder.resource.Idle = true, true
	holder.HostConfig.Mounts = []mount.Mount{{Type: mount.TypeVolume, Source: files.Name, Target: target}}
	instance.Resources = append(instance.Resources, files, holder.resource)

	folder, err := b.createVolume(ctx, files.Name, plan.Labels(), nil)
	if err != nil {
		return nil, err
	}
	if err := b.create(ctx, holder); err != nil {
		return nil, err
	}

	// It may take any time, but not fall silent.
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	silence := time.AfterFunc(b.config.Timeout, func() { stop(context.DeadlineExceeded) })
	defer silence.Stop()
	archive, feed := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := plan.Upload(lively{feed, func() { silence.Reset(b.config.Timeout) }})
		feed.CloseWithError(err)
		packed <- err
	}()
	err = b.client.CopyToContainer(ctx, holder.resource.Name, target, archive, container.CopyToContainerOptions{})
	archive.Close()
	if packErr := <-packed; err == nil {
		err = packErr
	} else if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		return nil, b.failed("upload the workspace", err)
	}

	moved := *plan
	moved.Mounts = slices.Clone(plan.Mounts)
	for i, m := range moved.Mounts {
		moved.Mounts[i].Source = path.Join(folder, m.Source)
	}
	return &moved, nil
}

// lively reports each write that has gone through.
type lively struct {
	io.Writer
	wrote func()
}

func (w lively) Write(p []byte) (int, error) {
	defer w.wrote()
	return w.Writer.Write(p)
}
