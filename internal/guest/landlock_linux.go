package guest

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/internal/link"
)

const (
	fileWrites   = unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE
	folderWrites = fileWrites | unix.LANDLOCK_ACCESS_FS_REFER |
		unix.LANDLOCK_ACCESS_FS_REMOVE_DIR | unix.LANDLOCK_ACCESS_FS_REMOVE_FILE |
		unix.LANDLOCK_ACCESS_FS_MAKE_DIR | unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_MAKE_SYM |
		unix.LANDLOCK_ACCESS_FS_MAKE_SOCK | unix.LANDLOCK_ACCESS_FS_MAKE_FIFO |
		unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK

	// minLandlockABI (Linux 6.2) is the first that knows all of folderWrites.
	minLandlockABI = 3
)

func hasLandlock() bool {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	return errno == 0 && abi >= minLandlockABI
}

// confineWrites adds Landlock as a second layer under the read-only mounts, for
// the calling thread and its children. It does nothing on a kernel without it,
// or across a VM, whose shared folders lack the stable inodes that Landlock needs.
func confineWrites(mounts []link.Mount, stableInodes bool) error {
	if !hasLandlock() || !stableInodes {
		return nil
	}
	attr := unix.LandlockRulesetAttr{Handled_access_fs: folderWrites}
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return fmt.Errorf("create a Landlock ruleset: %w", errno)
	}
	defer unix.Close(int(ruleset))

	allowed := map[string]uint64{"/dev": fileWrites, "/proc": fileWrites, "/dev/shm": folderWrites, "/dev/mqueue": folderWrites}
	for _, m := range mounts {
		if !m.ReadOnly {
			allowed[m.Target] = folderWrites
		}
	}
	for path, access := range allowed {
		if err := allowBeneath(ruleset, path, access); err != nil && err != unix.ENOENT { //nolint:errorlint // a bare errno
			return fmt.Errorf("add %s to the Landlock ruleset: %w", path, err)
		}
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return fmt.Errorf("enforce the Landlock ruleset: %w", errno)
	}
	return nil
}

func allowBeneath(ruleset uintptr, path string, access uint64) error {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		access &= fileWrites
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: access, Parent_fd: int32(fd)}
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
