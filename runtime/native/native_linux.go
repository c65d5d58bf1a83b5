package native

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/runtime/oci"
)

// Backend is a runtime.Backend on this machine's kernel alone. Its zero value is ready.
type Backend struct {
	processes sync.Map // *process by resource name
}

func ownCgroups() []cgroup {
	membership, _ := os.ReadFile("/proc/self/cgroup")
	return findCgroups(cgroupRoot, string(membership))
}

// Probe implements runtime.Backend. Whether user namespaces are allowed shows only at Start.
func (*Backend) Probe(context.Context) (runtime.Engine, error) {
	var system unix.Utsname
	var major, minor int
	_ = unix.Uname(&system)
	_, _ = fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &major, &minor)
	if major < 5 || major == 5 && minor < 14 {
		return runtime.Engine{}, runtime.Errorf(runtime.ErrUnavailable,
			"the native backend needs Linux 5.14 to count a sandbox's processes, and this is %d.%d; use Docker", major, minor)
	}
	lacks := map[runtime.Feature]string{
		runtime.NamedImages: "it has only the host image; use Docker or containerd",
		runtime.OCIRuntimes: "it runs no other program; use Docker or containerd",
		runtime.Uploads:     "it runs on this machine",
		runtime.OpenNet:     "it would have to share the host's network; use --allow, or Docker",
		runtime.RelayEgress: "it has no networks; use --egress auto",
	}
	parents := ownCgroups()
	for feature, controller := range map[runtime.Feature]string{runtime.MemoryLimit: "memory", runtime.CPULimit: "cpu"} {
		if !hasController(parents, controller) {
			lacks[feature] = "you have no " + controller + " cgroup of your own; start sbx with `systemd-run --user --scope sbx ...`, or use Docker"
		}
	}
	return runtime.Engine{Lacks: lacks, Unprivileged: true}, nil
}

// Image implements runtime.Backend.
func (*Backend) Image(context.Context, string, io.Writer) (runtime.Image, error) {
	return runtime.Image{}, runtime.Errorf(runtime.ErrUnsupported, "the native backend has only the host image")
}

// Start implements runtime.Backend.
func (b *Backend) Start(ctx context.Context, plan *runtime.Plan) (instance runtime.Instance, err error) {
	spec, asRoot := oci.Spec(plan), os.Geteuid() == 0
	groups, err := makeCgroups(ownCgroups(), plan.FolderName(), spec.Linux.Resources)
	for _, group := range groups {
		instance.Resources = append(instance.Resources, runtime.Resource{Kind: runtime.KindCgroup, Name: group.dir, RunID: plan.RunID})
	}
	if err != nil {
		return instance, runtime.Errorf(runtime.ErrUnavailable, "cannot set the limits: %w", err)
	}
	args := &cloneArgs{flags: cloneFlags(spec)}
	if len(groups) > 0 && groups[0].unified {
		dir, err := os.Open(groups[0].dir)
		if err != nil {
			return instance, err
		}
		defer dir.Close()
		args.flags, args.cgroup = args.flags|unix.CLONE_INTO_CGROUP, uint64(dir.Fd())
	}
	script := compile(plan, spec, groups, asRoot)
	guest, err := spawn(script, args)
	if err != nil {
		return instance, explain(err)
	}
	resource := plan.Resource(runtime.KindContainer, "")
	b.processes.Store(resource.Name, guest)
	instance.Resources = append(instance.Resources, resource)
	instance.Wait = func(ctx context.Context) runtime.Ending {
		ending := guest.wait(ctx)
		ending.OOM = sawOOM(groups)
		return ending
	}
	if !plan.LinkSocket {
		instance.Link = guest.stdio
	}
	return instance, explain(guest.release(ctx, script, spec.Process.User, asRoot))
}

// List implements runtime.Backend. Only cgroups can outlast their sbx.
func (*Backend) List(ctx context.Context) ([]runtime.Resource, error) {
	return listCgroups(ctx, cgroupRoot)
}

// Remove implements runtime.Backend.
func (b *Backend) Remove(ctx context.Context, resource runtime.Resource) error {
	if resource.Kind == runtime.KindCgroup {
		return removeCgroup(ctx, resource.Name)
	}
	if guest, ok := b.processes.LoadAndDelete(resource.Name); ok {
		ctx, cancel := context.WithTimeout(ctx, runtime.DefaultTimeout)
		defer cancel()
		return guest.(*process).end(ctx, resource.Leaving)
	}
	return nil
}
