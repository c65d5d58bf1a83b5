// Package oci describes a Plan as an OCI runtime spec, for the backends that take one.
package oci

import (
	"cmp"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
)

// cpuPeriod is the kernel's default, in microseconds.
const cpuPeriod = 100_000

// Cgroup is where a runtime puts a run, in each hierarchy.
func Cgroup(runID string) string { return "/sbx/" + runID }

// Spec translates a plan whose network is loopback only. It starts from nothing,
// so no default of an engine's can loosen it.
func Spec(plan *runtime.Plan) *specs.Spec {
	spec := &specs.Spec{
		Version:  "1.0.2", // older engines refuse a newer number, though they know errnoRet, the one later field
		Hostname: runtime.Hostname,
		Root:     &specs.Root{Path: cmp.Or(plan.Image.Folder, "rootfs"), Readonly: true},
		Process: &specs.Process{
			Args:            plan.Guest.Args,
			Env:             plan.Guest.Env,
			Cwd:             "/",
			User:            specs.User{UID: uint32(plan.User.UID), GID: uint32(plan.User.GID)},
			Capabilities:    &specs.LinuxCapabilities{},
			NoNewPrivileges: true,
		},
		Mounts: kernelMounts(),
		Linux: &specs.Linux{
			CgroupsPath: Cgroup(plan.RunID),
			Resources:   resources(plan.Limits),
			Seccomp:     plan.Seccomp,
			Sysctl:      runtime.Sysctls(),
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.MountNamespace}, {Type: specs.PIDNamespace}, {Type: specs.IPCNamespace},
				{Type: specs.UTSNamespace}, {Type: specs.NetworkNamespace}, {Type: specs.CgroupNamespace},
			},
			// uid 0 needs no capability to read or write these.
			ReadonlyPaths: []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"},
			MaskedPaths: []string{
				"/proc/acpi", "/proc/asound", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/latency_stats", "/proc/sched_debug",
				"/proc/scsi", "/proc/timer_list", "/proc/timer_stats", "/sys/devices/virtual/powercap", "/sys/firmware",
			},
		},
	}
	for _, m := range plan.Mounts {
		spec.Mounts = append(spec.Mounts, translate(m, plan.User))
	}
	return spec
}

func kernelMounts() []specs.Mount {
	mount := func(kind, target string, options ...string) specs.Mount {
		return specs.Mount{Type: kind, Source: kind, Destination: target, Options: append(options, "nosuid", "noexec")}
	}
	return []specs.Mount{
		mount("proc", "/proc", "nodev"),
		mount("tmpfs", "/dev", "ro", "mode=755", "size=64k"),
		mount("devpts", "/dev/pts", "newinstance", "ptmxmode=0666", "mode=0620"),
		mount("tmpfs", "/dev/shm", "nodev", "mode=1777", "size=64m"),
		mount("sysfs", "/sys", "ro", "nodev"),
		mount("cgroup", "/sys/fs/cgroup", "ro", "nodev"),
	}
}

func translate(m mounts.Mount, user runtime.User) specs.Mount {
	if m.Source == "" {
		return specs.Mount{Type: "tmpfs", Source: "tmpfs", Destination: m.Target, Options: runtime.MaskOptions(user)}
	}
	access := "rw"
	if m.ReadOnly {
		access = "ro"
	}
	if m.LayerDir != "" {
		return specs.Mount{Type: "overlay", Source: "overlay", Destination: m.Target, Options: append(m.OverlayOptions(""), access, "nosuid", "nodev")}
	}
	return specs.Mount{Type: "bind", Source: m.Source, Destination: m.Target, Options: []string{"rbind", "rprivate", access, "nosuid", "nodev"}}
}

func resources(limits runtime.Limits) *specs.LinuxResources {
	r := &specs.LinuxResources{
		Devices: []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}}, // the runtime adds null, zero, tty and the like
		Pids:    &specs.LinuxPids{Limit: &limits.Pids},
	}
	if limits.Memory != 0 {
		r.Memory = &specs.LinuxMemory{Limit: &limits.Memory, Swap: &limits.Memory}
	}
	if limits.CPUs != 0 {
		r.CPU = &specs.LinuxCPU{Quota: new(int64(limits.CPUs * cpuPeriod)), Period: new(uint64(cpuPeriod))}
	}
	return r
}
