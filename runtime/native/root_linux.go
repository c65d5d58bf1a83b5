package native

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
)

// hostRoot is where the host's tree is while the sandbox's is built.
const hostRoot = "/.sbx-host"

var (
	devices     = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}
	deviceLinks = map[string]string{
		"/dev/ptmx": "pts/ptmx", "/dev/fd": "/proc/self/fd", "/dev/stdin": "fd/0", "/dev/stdout": "fd/1", "/dev/stderr": "fd/2",
	}
	mountFlags = map[string]uintptr{"ro": unix.MS_RDONLY, "nosuid": unix.MS_NOSUID, "nodev": unix.MS_NODEV, "noexec": unix.MS_NOEXEC}
)

// rootBuilder adds the calls that build a sandbox's files.
type rootBuilder struct {
	*script
	ours   map[string]bool // by path, what exists; true if it is a folder in one of sbx's own tmpfs
	sealed []string        // tmpfs to make read-only at the end
}

// buildRoot moves into an empty tmpfs first, so that no symlink in a target can lead back to the host.
func (s *script) buildRoot(plan *runtime.Plan, spec *specs.Spec, groups []cgroup) {
	const stage = "/dev" // any folder that every host has
	s.add("make mounts private", unix.SYS_MOUNT, 0, "/", 0, unix.MS_REC|unix.MS_PRIVATE, 0)
	s.add("mount the root", unix.SYS_MOUNT, "tmpfs", stage, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755")
	s.add("make the root", unix.SYS_MKDIRAT, unix.AT_FDCWD, stage+hostRoot, 0o700)
	s.add("enter the root", unix.SYS_PIVOT_ROOT, stage, stage+hostRoot)
	s.add("enter the root", unix.SYS_CHDIR, "/")

	b := &rootBuilder{script: s, ours: map[string]bool{"/": true}, sealed: []string{"/"}}
	for _, link := range plan.Image.Links {
		b.symlink(link.Content, "/"+link.Path)
	}
	for _, m := range spec.Mounts {
		i := slices.IndexFunc(plan.Mounts, func(planned mounts.Mount) bool { return planned.Target == m.Destination })
		switch m.Type {
		case "bind":
			b.bind(m, plan.Mounts[i].IsDir)
		case "overlay":
			flags, _ := splitOptions(m.Options)
			b.mountPoint(m.Destination, true)
			b.ours[m.Destination] = false
			s.add("mount an overlay on "+m.Destination, unix.SYS_MOUNT, m.Source, m.Destination, m.Type, flags, strings.Join(plan.Mounts[i].OverlayOptions(hostRoot), ","))
		case "cgroup":
			b.showCgroups(m, groups)
		default:
			b.mount(m)
		}
	}
	for _, path := range devices {
		// Read-only stops uid 0 from changing the host's node, but not from writing to the device.
		b.bind(specs.Mount{Source: path, Destination: path, Options: []string{"ro", "nosuid"}}, false)
	}
	for path, target := range deviceLinks {
		b.symlink(target, path)
	}
	b.restrictKernelFiles(spec.Linux)

	s.add("let go of the host's files", unix.SYS_UMOUNT2, hostRoot, unix.MNT_DETACH)
	s.add("let go of the host's files", unix.SYS_UNLINKAT, unix.AT_FDCWD, hostRoot, unix.AT_REMOVEDIR)
	for _, path := range b.sealed {
		b.restrict(path, unix.MS_RDONLY, 0)
	}
}

// mountPoint creates path only in sbx's own tmpfs. Anywhere else the planner has seen to it.
func (b *rootBuilder) mountPoint(path string, isDir bool) {
	if _, exists := b.ours[path]; exists {
		return
	}
	parent := filepath.Dir(path)
	b.mountPoint(parent, true)
	switch b.ours[path] = b.ours[parent]; {
	case !b.ours[parent]:
	case isDir:
		b.add("make "+path, unix.SYS_MKDIRAT, unix.AT_FDCWD, path, 0o755)
	default:
		b.add("make "+path, unix.SYS_MKNODAT, unix.AT_FDCWD, path, unix.S_IFREG|0o644, 0)
	}
}

func (b *rootBuilder) symlink(target, path string) {
	b.add("make "+path, unix.SYS_SYMLINKAT, target, unix.AT_FDCWD, path)
}

func splitOptions(options []string) (flags uintptr, data string) {
	rest := slices.DeleteFunc(slices.Clone(options), func(option string) bool {
		flags |= mountFlags[option]
		return mountFlags[option] != 0
	})
	return flags, strings.Join(rest, ",")
}

func (b *rootBuilder) mount(m specs.Mount) {
	b.mountPoint(m.Destination, true)
	flags, data := splitOptions(m.Options)
	if b.ours[m.Destination] = m.Type == "tmpfs"; m.Type == "tmpfs" && flags&unix.MS_RDONLY != 0 {
		flags &^= unix.MS_RDONLY
		b.sealed = append(b.sealed, m.Destination)
	}
	b.add("mount "+m.Destination, unix.SYS_MOUNT, m.Source, m.Destination, m.Type, flags, data)
}

func (b *rootBuilder) bind(m specs.Mount, isDir bool) {
	b.mountPoint(m.Destination, isDir)
	b.ours[m.Destination] = false
	flags, _ := splitOptions(m.Options)
	b.add("mount "+m.Source, unix.SYS_MOUNT, hostRoot+m.Source, m.Destination, 0, unix.MS_BIND|unix.MS_REC, 0)
	b.restrict(m.Destination, flags, unix.AT_RECURSIVE)
}

// restrict adds mount flags, which have the same values as their MOUNT_ATTR twins.
func (b *rootBuilder) restrict(path string, flags uintptr, scope int) {
	b.add("restrict "+path, unix.SYS_MOUNT_SETATTR, unix.AT_FDCWD, path, scope, &unix.MountAttr{Attr_set: uint64(flags)}, unix.MOUNT_ATTR_SIZE_VER0)
}

// showCgroups lays the sandbox's own cgroups out as runc does.
func (b *rootBuilder) showCgroups(m specs.Mount, groups []cgroup) {
	for i, group := range groups {
		target := m.Destination
		if !group.unified {
			if target += "/" + group.controllers[0]; i == 0 {
				b.mount(specs.Mount{Type: "tmpfs", Source: "tmpfs", Destination: m.Destination, Options: m.Options})
			}
		}
		b.bind(specs.Mount{Source: group.dir, Destination: target, Options: m.Options}, true)
	}
}

// restrictKernelFiles skips the paths that this kernel does not have.
func (b *rootBuilder) restrictKernelFiles(linux *specs.Linux) {
	for _, path := range linux.ReadonlyPaths {
		if _, err := os.Lstat(path); err == nil {
			b.add("protect "+path, unix.SYS_MOUNT, path, path, 0, unix.MS_BIND, 0)
			b.restrict(path, unix.MS_RDONLY, 0)
		}
	}
	for _, path := range linux.MaskedPaths {
		switch info, err := os.Lstat(path); {
		case err != nil:
		case info.IsDir():
			b.add("mask "+path, unix.SYS_MOUNT, "tmpfs", path, "tmpfs", unix.MS_RDONLY, 0)
		default:
			b.add("mask "+path, unix.SYS_MOUNT, "/dev/null", path, 0, unix.MS_BIND, 0)
		}
	}
}
