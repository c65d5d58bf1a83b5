package docker

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/volume"
	"github.com/docker/docker/client"

	"github.com/sbx/sbx/runtime"
)

// List implements runtime.Backend.
func (b *Backend) List(ctx context.Context) ([]runtime.Resource, error) {
	if _, err := b.connect(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := b.deadline(ctx)
	defer cancel()
	labelled := filters.NewArgs(filters.Arg("label", runtime.LabelRun))
	var resources []runtime.Resource
	add := func(kind runtime.Kind, name string, labels map[string]string, created time.Time, running bool) {
		if resource, ours := runtime.Recognize(kind, name, labels); ours {
			resource.Active, resource.Running = created, running
			resources = append(resources, resource)
		}
	}

	containers, err := b.client.ContainerList(ctx, container.ListOptions{All: true, Filters: labelled})
	if err != nil {
		return nil, b.failed("list containers", err)
	}
	for _, c := range containers {
		for _, name := range c.Names {
			running := c.State == container.StateRunning || c.State == container.StatePaused
			add(runtime.KindContainer, strings.TrimPrefix(name, "/"), c.Labels, time.Unix(c.Created, 0), running)
		}
	}
	networks, err := b.client.NetworkList(ctx, network.ListOptions{Filters: labelled})
	if err != nil {
		return nil, b.failed("list networks", err)
	}
	for _, n := range networks {
		add(runtime.KindNetwork, n.Name, n.Labels, n.Created, false)
	}
	volumes, err := b.client.VolumeList(ctx, volume.ListOptions{Filters: labelled})
	if err != nil {
		return nil, b.failed("list volumes", err)
	}
	for _, v := range volumes.Volumes {
		created, err := time.Parse(time.RFC3339, v.CreatedAt)
		if err != nil {
			created = time.Now() // of unknown age, so not known to be idle
		}
		add(runtime.KindVolume, v.Name, v.Labels, created, false)
	}
	return resources, nil
}

// Remove implements runtime.Backend.
func (b *Backend) Remove(ctx context.Context, resource runtime.Resource) error {
	if _, err := b.connect(ctx); err != nil {
		return err
	}
	ctx, cancel := b.deadline(ctx)
	defer cancel()
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		err := b.remove(ctx, resource)
		if err == nil || errdefs.IsNotFound(err) {
			return nil
		}
		// Engines word it in many ways when they, or another gc, are still at work on it or on a container that uses it.
		if client.IsErrConnectionFailed(err) || ctx.Err() != nil || pause == time.Second {
			return b.failed("remove the "+string(resource.Kind)+" "+resource.Name, err)
		}
		time.Sleep(pause)
	}
}

func (b *Backend) remove(ctx context.Context, resource runtime.Resource) error {
	switch resource.Kind {
	case runtime.KindNetwork:
		return b.client.NetworkRemove(ctx, resource.Name)
	case runtime.KindVolume:
		return b.client.VolumeRemove(ctx, resource.Name, false)
	}
	if resource.Leaving { // waiting is a fifth faster than killing
		patience, cancel := context.WithTimeout(ctx, runtime.LeavingTime)
		defer cancel()
		if err := b.awaitRemoval(patience, resource.Name); err == nil || errdefs.IsNotFound(err) {
			return nil
		}
	}
	err := b.client.ContainerRemove(ctx, resource.Name, container.RemoveOptions{Force: true, RemoveVolumes: true})
	if errdefs.IsConflict(err) && strings.Contains(err.Error(), "in progress") {
		return b.awaitRemoval(ctx, resource.Name)
	}
	return err
}

func (b *Backend) awaitRemoval(ctx context.Context, name string) error {
	removed, failed := b.client.ContainerWait(ctx, name, container.WaitConditionRemoved)
	select {
	case status := <-removed:
		if status.Error != nil {
			return errors.New(status.Error.Message)
		}
		return nil
	case err := <-failed:
		return err
	}
}
