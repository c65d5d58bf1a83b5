package guest

import (
	"errors"
	"fmt"
	goruntime "runtime"
	"unsafe"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/internal/seccomp"
)

// A Pod has a network interface, which no NetworkPolicy closes towards its own node. So commands
// get their IP sockets from the guest, already bound to loopback, which takes CAP_NET_RAW to undo.
// Only TCP over IPv4 stays bound: a datagram can name another interface, and so can an IPv6 address.

const loopbackName = "lo"

// The kernel's struct seccomp_notif, seccomp_notif_resp and seccomp_notif_addfd.
type (
	notification struct {
		id   uint64
		_    [24]byte
		args [6]uint64
	}
	response struct {
		id    uint64
		_     int64
		errno int32
		_     uint32
	}
	gift struct {
		id                       uint64
		flags, fd, _, closeFlags uint32
	}
)

// confineSockets binds the sockets of the calling thread and its children.
func confineSockets() error {
	// The filter that every sandbox has comes first, and passes only a plain number here.
	ask := func(family uint64) specs.LinuxSyscall {
		return specs.LinuxSyscall{Names: []string{"socket"}, Action: specs.ActNotify, Args: []specs.LinuxSeccompArg{{Op: specs.OpEqualTo, Value: family}}}
	}
	listener, err := seccomp.Load(&specs.LinuxSeccomp{DefaultAction: specs.ActAllow, Syscalls: []specs.LinuxSyscall{ask(unix.AF_INET), ask(unix.AF_INET6)}},
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	if err == nil {
		go serveSockets(listener)
		err = proveSockets()
	}
	if err != nil {
		return fmt.Errorf("commands cannot be kept off the node's network, which takes Linux 5.14 and a runtime that passes seccomp notifications on: %w", err)
	}
	return nil
}

func proveSockets() error {
	// Not unix.Socket, which would keep the only running thread from the goroutine that answers.
	fd, _, errno := unix.Syscall(unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if errno != 0 {
		return errno
	}
	defer unix.Close(int(fd))
	if device, _ := unix.GetsockoptString(int(fd), unix.SOL_SOCKET, unix.SO_BINDTODEVICE); device != loopbackName || unix.BindToDevice(int(fd), "") == nil {
		return errors.New("a socket does not stay on loopback")
	}
	return nil
}

func serveSockets(listener int) {
	goruntime.LockOSThread() // which it takes before a fork bomb can take the last pid
	ioctl := func(request uintptr, argument unsafe.Pointer) error {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), request, uintptr(argument)); errno != 0 {
			return errno
		}
		return nil
	}
	for {
		var call notification
		if err := ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&call)); errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT) {
			continue // ours or the caller's was interrupted
		} else if err != nil {
			unix.Close(listener) // from now on there are no sockets
			return
		}
		kind := int(int32(call.args[1]))
		fd, err := loopbackSocket(call.args[0], kind, int32(call.args[2]))
		if err == nil {
			err = ioctl(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&gift{
				id: call.id, flags: unix.SECCOMP_ADDFD_FLAG_SEND, fd: uint32(fd), closeFlags: uint32(kind & unix.SOCK_CLOEXEC),
			}))
			unix.Close(fd)
		}
		if errno, failed := errors.AsType[unix.Errno](err); failed {
			_ = ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response{id: call.id, errno: -int32(errno)}))
		}
	}
}

func loopbackSocket(family uint64, kind int, protocol int32) (int, error) {
	switch {
	case family != unix.AF_INET:
		return 0, unix.EAFNOSUPPORT
	case kind&^(unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK) != unix.SOCK_STREAM || protocol != 0 && protocol != unix.IPPROTO_TCP:
		return 0, unix.EPROTONOSUPPORT
	}
	fd, err := unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC, unix.IPPROTO_TCP)
	if err != nil {
		return 0, err
	}
	if err = unix.BindToDevice(fd, loopbackName); err != nil {
		unix.Close(fd)
	}
	return fd, err
}
