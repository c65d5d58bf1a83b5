//go:build linux

package main

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// legacySetID uses the calls that newer architectures do not have.
func legacySetID(mode uintptr) {
	for name, call := range map[string][3]uintptr{
		"chmod": {unix.SYS_CHMOD, mode},
		"creat": {unix.SYS_CREAT, mode},
		"mknod": {unix.SYS_MKNOD, unix.S_IFREG | mode},
		"open":  {unix.SYS_OPEN, unix.O_CREAT | unix.O_WRONLY, mode},
	} {
		path, _ := unix.BytePtrFromString(name)
		_, _, _ = unix.Syscall(call[0], uintptr(unsafe.Pointer(path)), call[1], call[2])
	}
}
