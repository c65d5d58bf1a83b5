package docker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/volume"

	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
)

// Start implements runtime.Backend.
func (b *Backend) Start(ctx context.Context, plan *runtime.Plan) (instance runtime.Instance, err error) {
	found, err := b.connect(ctx)
	if err != nil {
		return instance, err
	}
	if found.podman {
		if err := os.WriteFile(seccompFile(plan), seccompJSON(plan), 0o600); err != nil {
			return instance, b.failed("write the seccomp profile", err)
		}
	}
	if plan.Upload != nil {
		if plan, err = b.upload(ctx, plan, found, &instance); err != nil {
			return instance, err
		}
	}
	worker, err := workerSpec(plan, found)
	if err != nil {
		return instance, err
	}
	instance.Resources = append(append(instance.Resources, worker.volumes...), worker.resource)

	if found.podman {
		if err := b.createVolumes(ctx, worker); err != nil {
			return instance, err
		}
	}

	var stdio *attachment
	if plan.Network == runtime.RelayNetwork {
		stdio, err = b.startWithRelay(ctx, plan, worker, relaySpec(plan, found), &instance)
	} else if err = b.create(ctx, worker); err == nil {
		stdio, err = b.start(ctx, worker)
	}
	if stdio != nil {
		instance.Link = stdio
	}
	instance.Wait = func(ctx context.Context) runtime.Ending { return b.wait(ctx, worker.resource.Name, stdio) }
	return instance, blameMount(err, plan)
}

// createVolumes is for Podman, which would create a container's volumes without their options.
func (b *Backend) createVolumes(ctx context.Context, s spec) error {
	for _, m := range s.HostConfig.Mounts {
		if m.VolumeOptions != nil && m.VolumeOptions.DriverConfig != nil {
			if _, err := b.createVolume(ctx, m.Source, m.VolumeOptions.Labels, m.VolumeOptions.DriverConfig.Options); err != nil {
				return err
			}
		}
	}
	return nil
}

// createVolume returns the volume's folder on the daemon's machine.
func (b *Backend) createVolume(ctx context.Context, name string, labels, options map[string]string) (string, error) {
	ctx, cancel := runtime.Lingering(ctx, b.config.Timeout)
	defer cancel()
	created, err := b.client.VolumeCreate(ctx, volume.CreateOptions{Name: name, Labels: labels, DriverOpts: options})
	if err != nil {
		return "", b.failed("create a volume", err)
	}
	return created.Mountpoint, nil
}

const importAttempts = 5

func (b *Backend) create(ctx context.Context, s spec) error {
	create := func() (container.CreateResponse, error) {
		if err := ctx.Err(); err != nil {
			return container.CreateResponse{}, err
		}
		ctx, cancel := runtime.Lingering(ctx, b.config.Timeout)
		defer cancel()
		return b.client.ContainerCreate(ctx, s.Config, s.HostConfig, nil, nil, s.resource.Name)
	}
	created, err := create()
	// With containerd's image store, an import fails beside another of the same name, or takes its result away for a moment.
	for attempt := 1; errdefs.IsNotFound(err) && s.image.Archive != nil && attempt <= importAttempts; attempt++ {
		b.importing.Lock()
		if _, err = b.inspectImage(ctx, s.image.ID); errdefs.IsNotFound(err) {
			err = b.importImage(ctx, s.image.Archive)
		}
		if b.importing.Unlock(); err == nil || attempt < importAttempts && ctx.Err() == nil && !errors.Is(err, context.DeadlineExceeded) {
			created, err = create()
		}
	}
	if err != nil {
		return b.failed("create the container", err)
	}
	for _, warning := range created.Warnings {
		if strings.Contains(warning, "discarded") {
			return runtime.Errorf(runtime.ErrUnsupported, "Docker cannot enforce a limit; enable its cgroup controller or drop the flag: %s", warning)
		}
	}
	return nil
}

// start returns the container's stdio if its spec is attachable.
func (b *Backend) start(ctx context.Context, s spec) (stdio *attachment, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := runtime.Lingering(ctx, b.config.Timeout)
	defer cancel()
	if s.Config.OpenStdin {
		if stdio, err = b.attach(ctx, s.resource.Name); err != nil {
			return nil, b.failed("attach to the container", err)
		}
	}
	if err := b.client.ContainerStart(ctx, s.resource.Name, container.StartOptions{}); err != nil {
		return stdio, b.failed("start the container", err)
	}
	return stdio, nil
}

// blameMount recognises the two ways in which a daemon says that it cannot see a host path.
func blameMount(err error, plan *runtime.Plan) error {
	if err == nil {
		return nil
	}
	guestMissing := strings.Contains(err.Error(), "stat "+plan.Guest.Args[0]+": no such file")
	for _, m := range plan.Mounts {
		if guestMissing && m.Target == mounts.GuestDir ||
			m.Source != "" && strings.HasSuffix(err.Error(), "path does not exist: "+m.Source) {
			return &runtime.UnseenError{Path: m.Source}
		}
	}
	return err
}

func (b *Backend) wait(ctx context.Context, name string, stdio *attachment) (ending runtime.Ending) {
	exited, failed := b.client.ContainerWait(ctx, name, container.WaitConditionNotRunning)
	select {
	case status := <-exited:
		ending.Detail = fmt.Sprintf("exit status %d", status.StatusCode)
	case err := <-failed:
		if ctx.Err() != nil {
			return ending
		}
		ending.Detail = "its container is gone"
		if !errdefs.IsNotFound(err) {
			return runtime.Ending{Detail: b.failed("ask why", err).Error()}
		}
	}
	if stdio != nil {
		ending.Detail += stdio.lastWords(ctx)
	}
	ending.OOM = b.sawOOM(ctx, name)
	return ending
}

// sawOOM asks the daemon's record of events, which outlives the container.
func (b *Backend) sawOOM(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	messages, failed := b.client.Events(ctx, events.ListOptions{Since: "1", Filters: filters.NewArgs(
		filters.Arg("container", name), filters.Arg("event", "oom"), filters.Arg("event", "destroy"),
	)})
	for {
		select {
		case message := <-messages:
			if message.Actor.Attributes["name"] == name {
				return message.Action == events.ActionOOM
			}
		case <-failed: //nolint:errcheck // no record is no evidence
			return false
		}
	}
}
