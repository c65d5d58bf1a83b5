package guest

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/mounts"
)

// unseenError names a mount that does not show what the host has there.
type unseenError string

func (e unseenError) Error() string { return string(e) + " is not the host's" }

// prove checks from inside that the engine built what was asked for.
func prove(setup *link.Setup, sameKernel bool) error {
	for _, m := range setup.Mounts {
		if err := proveMount(m, sameKernel); err != nil {
			return err
		}
	}
	nonce, err := os.ReadFile(setup.Sentinel.From)
	if err != nil {
		return unseenError(filepath.Dir(setup.Sentinel.From))
	}
	return errors.Join(
		os.WriteFile(setup.Sentinel.To, nonce, 0o644),
		proveNothingElseWritable(setup.Mounts, setup.Seccomp != nil && hasLandlock()),
		proveMasksEmpty(setup.Mounts),
		proveProcess(),
		limitProcesses(setup.Pids),
		proveInterfaces(setup.Interfaces),
	)
}

func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(bytes.TrimSpace(id))
}

func proveMount(m link.Mount, sameKernel bool) error {
	var stat unix.Stat_t
	var fs unix.Statfs_t
	if err := errors.Join(unix.Stat(m.Target, &stat), unix.Statfs(m.Target, &fs)); errors.Is(err, unix.EACCES) {
		return fmt.Errorf("uid %d, whom the command runs as, cannot reach %s", os.Getuid(), m.Target)
	} else if err != nil {
		return unseenError(m.Target)
	}
	const inert = unix.ST_NOEXEC | unix.ST_NOSUID | unix.ST_NODEV
	switch {
	case m.ReadOnly && fs.Flags&unix.ST_RDONLY == 0:
		return fmt.Errorf("%s is not read-only", m.Target)
	case m.Mask:
		if fs.Type != unix.TMPFS_MAGIC || fs.Flags&inert != inert {
			return fmt.Errorf("%s is not masked", m.Target)
		}
	case m.Uploaded:
	case m.Overlay && fs.Type != unix.OVERLAYFS_SUPER_MAGIC:
		return fmt.Errorf("%s is not an overlay", m.Target)
	case sameKernel && !m.Overlay:
		if stat.Dev != m.Device || stat.Ino != m.Inode {
			return unseenError(m.Target)
		}
	case len(m.Entries) == 0 && !m.Overlay:
		if stat.Mtim.Sec != m.ModTime {
			return unseenError(m.Target)
		}
	default:
		for _, name := range m.Entries {
			if _, err := os.Lstat(filepath.Join(m.Target, name)); err != nil {
				return unseenError(m.Target)
			}
		}
	}
	return nil
}

// proveNothingElseWritable catches a writable root, an image's volume, and a
// submount that exists only where the engine runs. Nobody can know an image's volumes before
// a node has pulled it, so with leaveVolumes it is for Landlock to keep commands out of those.
func proveNothingElseWritable(planned []link.Mount, leaveVolumes bool) error {
	writable := map[string]bool{"/proc": true, "/dev": true, "/": false}
	for _, m := range planned {
		writable[m.Target] = !m.ReadOnly
	}
	actual, err := mountinfo.GetMounts(nil)
	if err != nil {
		return err
	}
	for _, m := range actual {
		if m.Mountpoint == "/sys/fs/cgroup" && m.FSType == "tmpfs" {
			continue // runc's own frame for version 1 controllers, which are mounts of their own
		}
		governing := m.Mountpoint
		for _, known := writable[governing]; !known; _, known = writable[governing] {
			governing = filepath.Dir(governing)
		}
		if leaveVolumes && governing == "/" && m.Mountpoint != "/" {
			continue
		}
		var fs unix.Statfs_t // of the top mount, which may cover this one
		if strings.HasPrefix(m.Options, "rw") && !writable[governing] &&
			unix.Statfs(m.Mountpoint, &fs) == nil && fs.Flags&unix.ST_RDONLY == 0 {
			return fmt.Errorf("%s is writable", m.Mountpoint)
		}
	}
	return nil
}

// proveMasksEmpty allows only mount points in a mask. Some engines copy what a tmpfs covers into it.
func proveMasksEmpty(planned []link.Mount) error {
	for _, mask := range planned {
		if !mask.Mask {
			continue
		}
		entries, _ := os.ReadDir(mask.Target)
		for _, entry := range entries {
			path := filepath.Join(mask.Target, entry.Name())
			if !slices.ContainsFunc(planned, func(m link.Mount) bool { return mounts.Within(m.Target, path) }) {
				return fmt.Errorf("the mask over %s is not empty", mask.Target)
			}
		}
	}
	return nil
}

func proveProcess() error {
	for capability := uintptr(0); ; capability++ {
		held, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, capability, 0, 0, 0)
		if err != nil {
			break
		}
		if held != 0 {
			return fmt.Errorf("capability %d was not dropped", capability)
		}
	}
	if set, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0); set != 1 {
		return errors.New("no-new-privileges is not set")
	}
	// sbx's filter refuses this before the kernel can object to the descriptor.
	if !errors.Is(unix.Fchmod(-1, unix.S_ISUID), unix.EPERM) {
		return errors.New("the seccomp filter is not in force")
	}
	return nil
}

func proveInterfaces(want link.Interfaces) error {
	if want == link.AnyInterfaces || want == link.UnusableInterfaces {
		return nil
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	interfaces = slices.DeleteFunc(interfaces, func(i net.Interface) bool {
		return i.Flags&net.FlagUp == 0 || i.Flags&net.FlagLoopback != 0
	})
	if want == link.OneIPv4Interface && len(interfaces) == 1 {
		addrs, err := interfaces[0].Addrs()
		if err != nil {
			return err
		}
		if slices.ContainsFunc(addrs, func(a net.Addr) bool { return strings.Contains(a.String(), ":") }) {
			return errors.New("the internal network has IPv6, which reaches the host")
		}
	} else if len(interfaces) > 0 {
		return fmt.Errorf("network interface %s should not exist", interfaces[len(interfaces)-1].Name)
	}
	return nil
}
