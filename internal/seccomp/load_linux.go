package seccomp

import (
	"fmt"
	"unsafe"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// Load adds a filter, with SECCOMP_FILTER_FLAG values. It returns the listener, if they ask for one.
func Load(profile *specs.LinuxSeccomp, flags uintptr) (listener int, _ error) {
	filter, err := Assemble(profile)
	if err != nil {
		return 0, err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: (*unix.SockFilter)(unsafe.Pointer(&filter[0]))}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return 0, fmt.Errorf("load a seccomp filter: %w", errno)
	}
	return int(fd), nil
}
