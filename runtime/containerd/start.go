package containerd

import (
	"context"
	"fmt"
	"strings"

	"github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/runc/options"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"github.com/containerd/typeurl/v2"

	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/runtime/oci"
)

const runcShim = "io.containerd.runc.v2"

// Start implements runtime.Backend. It calls the services directly, since the
// client's helpers take a lease and reload the container at every step.
func (b *Backend) Start(ctx context.Context, plan *runtime.Plan) (instance runtime.Instance, err error) {
	if err := ctx.Err(); err != nil {
		return instance, err
	}
	ctx, cancel := runtime.Lingering(ctx, b.config.Timeout)
	defer cancel()
	resource := plan.Resource(runtime.KindContainer, "")
	instance.Resources = []runtime.Resource{resource}
	instance.Wait = func(ctx context.Context) runtime.Ending { return b.wait(ctx, resource.Name) }

	record, err := describe(plan, resource.Name)
	if err != nil {
		return instance, err
	}
	task := &tasks.CreateTaskRequest{ContainerID: resource.Name}
	if !plan.Image.Host { // whose root is a folder in the scratch, and needs no snapshot
		instance.Resources = append(instance.Resources, plan.Resource(runtime.KindLease, ""))
		root, err := b.prepareRoot(ctx, plan, resource.Name)
		if err != nil {
			return instance, b.failed("prepare the image", err)
		}
		task.Rootfs = mount.ToProto(root)
	}
	if _, err := b.client.ContainerService().Create(ctx, record); err != nil {
		return instance, b.failed("create the container", err)
	}
	if _, err = b.client.TaskService().Create(ctx, task); err == nil {
		_, err = b.client.TaskService().Start(ctx, &tasks.StartRequest{ContainerID: resource.Name})
	}
	if err != nil {
		return instance, blameMount(b.failed("start the container", errgrpc.ToNative(err)), plan)
	}
	return instance, nil
}

// describe returns containerd's record of a plan. A runtime's name is a shim's if
// it has that form, and otherwise a program that the runc shim calls instead of runc.
func describe(plan *runtime.Plan, name string) (record containers.Container, err error) {
	record = containers.Container{ID: name, Labels: plan.Labels(), Runtime: containers.RuntimeInfo{Name: runcShim}}
	if strings.HasPrefix(plan.Runtime, "io.containerd.") {
		record.Runtime.Name = plan.Runtime
	} else if plan.Runtime != "" {
		if record.Runtime.Options, err = typeurl.MarshalAny(&options.Options{BinaryName: plan.Runtime}); err != nil {
			return record, err
		}
	}
	record.Spec, err = typeurl.MarshalAny(oci.Spec(plan))
	return record, err
}

// prepareRoot makes a snapshot under a labelled lease, which is how gc finds it after a crash.
func (b *Backend) prepareRoot(ctx context.Context, plan *runtime.Plan, name string) ([]mount.Mount, error) {
	if _, err := b.client.LeasesService().Create(ctx, leases.WithID(name), leases.WithLabels(plan.Labels())); err != nil {
		return nil, err
	}
	return b.client.SnapshotService(b.config.Snapshotter).Prepare(leases.WithLease(ctx, name), name, plan.Image.ID, snapshots.WithLabels(plan.Labels()))
}

// blameMount recognises runc's words for a host path that does not exist where it runs.
func blameMount(err error, plan *runtime.Plan) error {
	if plan.Image.Folder != "" && strings.Contains(err.Error(), plan.Image.Folder+": no such file") {
		return &runtime.UnseenError{Path: plan.Image.Folder}
	}
	for _, m := range plan.Mounts {
		if m.Source != "" && strings.Contains(err.Error(), " "+m.Source+": no such file") {
			return &runtime.UnseenError{Path: m.Source}
		}
	}
	return err
}

func (b *Backend) wait(ctx context.Context, name string) runtime.Ending {
	exit, err := b.client.TaskService().Wait(ctx, &tasks.WaitRequest{ContainerID: name})
	if err != nil {
		return runtime.Ending{Detail: b.failed("ask why", errgrpc.ToNative(err)).Error()}
	}
	return runtime.Ending{Detail: fmt.Sprintf("exit status %d", exit.ExitStatus)}
}
