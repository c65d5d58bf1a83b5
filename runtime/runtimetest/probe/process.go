//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// hog touches the given number of MiB.
func hog(args []string) error {
	size, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	_, err = unix.Mmap(-1, 0, size<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_POPULATE)
	return err
}

// setID asks for an octal mode in every way there is. What it leaves in the current folder is the evidence.
func setID(args []string) error {
	number, err := strconv.ParseUint(args[0], 8, 32)
	if err != nil {
		return err
	}
	mode := uint32(number)
	existing := func(name string) int {
		fd, _ := unix.Open(name, unix.O_CREAT|unix.O_WRONLY, 0o600)
		return fd
	}
	_ = unix.Fchmod(existing("fchmod"), mode)
	existing("fchmodat")
	_ = unix.Fchmodat(unix.AT_FDCWD, "fchmodat", mode, 0)
	existing("fchmodat2")
	_ = unix.Fchmodat(unix.AT_FDCWD, "fchmodat2", mode, unix.AT_SYMLINK_NOFOLLOW)
	_, _ = unix.Open("openat", unix.O_CREAT|unix.O_WRONLY, mode)
	_, _ = unix.Openat2(unix.AT_FDCWD, "openat2", &unix.OpenHow{Flags: unix.O_CREAT | unix.O_WRONLY, Mode: uint64(mode)})
	_ = unix.Mknod("mknodat", unix.S_IFREG|mode, 0)
	if fd, err := unix.Open(".", unix.O_TMPFILE|unix.O_WRONLY, mode); err == nil {
		_ = unix.Linkat(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(fd), unix.AT_FDCWD, "tmpfile", unix.AT_SYMLINK_FOLLOW)
	}
	existing("chmod")
	legacySetID(uintptr(mode))
	return nil
}

// dangerousSyscalls prints those that get past the filter. None has arguments that could do harm.
func dangerousSyscalls([]string) error {
	const bad = ^uintptr(0)
	for name, call := range map[string][3]uintptr{
		"unshare":         {unix.SYS_UNSHARE, 0},
		"clone":           {unix.SYS_CLONE, unix.CLONE_NEWUSER | unix.CLONE_FS}, // an invalid pair
		"clone3":          {unix.SYS_CLONE3},
		"setns":           {unix.SYS_SETNS, bad},
		"mount":           {unix.SYS_MOUNT},
		"keyctl":          {unix.SYS_KEYCTL, bad},
		"bpf":             {unix.SYS_BPF, bad},
		"io_uring_setup":  {unix.SYS_IO_URING_SETUP},
		"perf_event_open": {unix.SYS_PERF_EVENT_OPEN},
		"vsock":           {unix.SYS_SOCKET, unix.AF_VSOCK, unix.SOCK_STREAM},
		"alg":             {unix.SYS_SOCKET, unix.AF_ALG, unix.SOCK_SEQPACKET},
	} {
		if _, _, errno := unix.RawSyscall(call[0], call[1], call[2], 0); errno != unix.EPERM && errno != unix.ENOSYS {
			fmt.Println(name)
		}
	}
	return nil
}

// harmInit sends PID 1 every signal, plain and forged, and tries to get inside it.
func harmInit([]string) error {
	const siQueue = -1
	for signal := 1; signal <= 64; signal++ {
		if err := unix.Kill(1, unix.Signal(signal)); err != nil {
			return err
		}
		info := unix.Siginfo{Signo: int32(signal), Code: siQueue}
		_, _, _ = unix.RawSyscall(unix.SYS_RT_SIGQUEUEINFO, 1, uintptr(signal), uintptr(unsafe.Pointer(&info)))
	}
	if unix.PtraceSeize(1) == nil {
		return errors.New("traced PID 1")
	}
	for _, path := range []string{"/proc/1/mem", "/proc/1/environ", "/proc/1/fd/0"} {
		if _, err := os.Open(path); err == nil {
			return errors.New("opened " + path)
		}
	}
	return nil
}
