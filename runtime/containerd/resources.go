package containerd

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"

	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/runtime/oci"
)

const sigKill = 9

// List implements runtime.Backend.
func (b *Backend) List(ctx context.Context) (resources []runtime.Resource, err error) {
	if err := b.ping(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := b.deadline(ctx)
	defer cancel()
	const labelled = `labels."` + runtime.LabelRun + `"`
	records, err := b.client.ContainerService().List(ctx, labelled)
	if err != nil {
		return nil, b.failed("list containers", err)
	}
	held, err := b.client.LeasesService().List(ctx, labelled)
	if err != nil {
		return nil, b.failed("list leases", err)
	}
	all, err := b.client.TaskService().List(ctx, &tasks.ListTasksRequest{})
	if err != nil {
		return nil, b.failed("list tasks", errgrpc.ToNative(err))
	}
	running := map[string]bool{}
	for _, t := range all.Tasks {
		running[t.ID] = t.Status != task.Status_STOPPED && t.Status != task.Status_CREATED
	}
	add := func(kind runtime.Kind, name string, labels map[string]string, created time.Time) {
		if resource, ours := runtime.Recognize(kind, name, labels); ours {
			resource.Active, resource.Running = created, running[name]
			resources = append(resources, resource)
		}
	}
	for _, record := range records {
		add(runtime.KindContainer, record.ID, record.Labels, record.CreatedAt)
	}
	for _, lease := range held {
		add(runtime.KindLease, lease.ID, lease.Labels, lease.CreatedAt)
	}
	return resources, nil
}

// Remove implements runtime.Backend.
func (b *Backend) Remove(ctx context.Context, resource runtime.Resource) error {
	ctx, cancel := b.deadline(ctx)
	defer cancel()
	steps := []func() error{
		func() error { return b.deleteTask(ctx, resource) },
		func() error { return b.client.ContainerService().Delete(ctx, resource.Name) },
	}
	if resource.Kind == runtime.KindLease {
		steps = []func() error{
			func() error { return b.client.SnapshotService(b.config.Snapshotter).Remove(ctx, resource.Name) },
			func() error { return b.client.LeasesService().Delete(ctx, leases.Lease{ID: resource.Name}) },
		}
	}
	for _, step := range steps {
		if err := step(); err != nil && !errdefs.IsNotFound(err) {
			return b.failed("remove the "+string(resource.Kind)+" "+resource.Name, err)
		}
	}
	if !resource.Leaving { // containerd 2 can kill runc half-way through a start, which leaves an empty cgroup
		perController, _ := filepath.Glob("/sys/fs/cgroup/*" + oci.Cgroup(resource.RunID))
		for _, dir := range append(perController, "/sys/fs/cgroup"+oci.Cgroup(resource.RunID)) {
			_ = os.Remove(dir) // which takes root
		}
	}
	return nil
}

func (b *Backend) deleteTask(ctx context.Context, resource runtime.Resource) (err error) {
	service, id := b.client.TaskService(), resource.Name
	// Waiting spares a run of runc. Further rounds cover a task that another gc is deleting, or that is still being created.
	for round := range 5 {
		if round > 0 || !resource.Leaving {
			_, _ = service.Kill(ctx, &tasks.KillRequest{ContainerID: id, Signal: sigKill})
		}
		patience, cancel := context.WithTimeout(ctx, runtime.LeavingTime<<round)
		_, _ = service.Wait(patience, &tasks.WaitRequest{ContainerID: id})
		cancel()
		_, err = service.Delete(ctx, &tasks.DeleteTaskRequest{ContainerID: id})
		if err = errgrpc.ToNative(err); err == nil || errdefs.IsNotFound(err) || errdefs.IsUnavailable(err) || ctx.Err() != nil {
			break
		}
		time.Sleep(50 * time.Millisecond)
	}
	return err
}
