package docker

import (
	"cmp"
	"context"
	"io"
	"path"
	"slices"

	"github.com/containerd/errdefs"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/sbx/sbx/runtime"
)

const uploadRole, uploadTarget = "files", "/.sbx-upload"

// upload unpacks a plan's files into a volume, and returns the plan with its sources there.
// The API fills a volume only through a container, so there is one that never starts.
func (b *Backend) upload(ctx context.Context, plan *runtime.Plan, found *daemon, instance *runtime.Instance) (*runtime.Plan, error) {
	files := plan.Resource(runtime.KindVolume, uploadRole)
	holder := hardened(plan, found, uploadRole, plan.Image, plan.Guest, plan.User, runtime.RelayPids)
	holder.Config.NetworkDisabled, holder.resource.Idle = true, true
	holder.HostConfig.Mounts = []mount.Mount{{Type: mount.TypeVolume, Source: files.Name, Target: uploadTarget}}
	instance.Resources = append(instance.Resources, files, holder.resource)

	folder, err := b.createVolume(ctx, files.Name, plan.Labels(), nil)
	if err != nil {
		return nil, err
	}
	if err := b.create(ctx, holder); err != nil {
		return nil, err
	}

	ctx, watchdog := runtime.Watch(ctx, b.config.Timeout)
	archive, feed := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := plan.Upload(io.MultiWriter(feed, watchdog))
		feed.CloseWithError(err)
		packed <- err
	}()
	err = b.client.CopyToContainer(ctx, holder.resource.Name, uploadTarget, archive, container.CopyToContainerOptions{})
	archive.Close()
	if err = watchdog.Stop(cmp.Or(err, <-packed)); err != nil {
		return nil, b.failed("upload the workspace", err)
	}

	moved := *plan
	moved.Mounts = slices.Clone(plan.Mounts)
	for i, m := range moved.Mounts {
		moved.Mounts[i].Source = path.Join(folder, m.Source)
	}
	return &moved, nil
}

// Download implements runtime.Keeper.
func (b *Backend) Download(ctx context.Context, folder runtime.Uploaded, read func(io.Reader) error) error {
	plan := runtime.Plan{RunID: folder.RunID}
	if err := b.Remove(ctx, plan.Resource(runtime.KindContainer, "")); err != nil {
		return err
	}
	ctx, watchdog := runtime.Watch(ctx, b.config.Timeout)
	archive, _, err := b.client.CopyFromContainer(ctx, plan.Resource(runtime.KindContainer, uploadRole).Name, path.Join(uploadTarget, folder.Name))
	if err == nil {
		defer archive.Close()
		err = read(io.TeeReader(archive, watchdog))
	}
	if err = watchdog.Stop(err); errdefs.IsNotFound(err) {
		return runtime.Errorf(runtime.ErrNotFound, "%w", err)
	} else if err != nil {
		return b.failed("download the workspace", err)
	}
	return nil
}
