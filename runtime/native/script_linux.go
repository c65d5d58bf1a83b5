package native

import (
	"fmt"
	"reflect"
	goruntime "runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A child of a Go program has one thread and a dead runtime, so it can do
// nothing but make system calls. A script is those calls, prepared in advance.
// This spares each sandbox the start of a second Go program to set it up.
type script struct {
	calls  []call
	pinned goruntime.Pinner // what the calls point to
	err    error
}

type call struct {
	number   uintptr
	args     [6]uintptr
	mayFail  bool
	feedNext bool   // its result is the next call's first argument
	purpose  string // completes "cannot ..."
}

// Descriptors of the child, beside the standard three.
const (
	channelFD = 3 // the parent says when to go on, and hears of a failure
	firstFree = 4
)

// add appends a call. An argument is an int, a uintptr, a string, a list of strings, or a pointer.
// The caller pins whatever that pointer's target points to.
func (s *script) add(purpose string, number uintptr, args ...any) *call {
	c := call{number: number, purpose: purpose}
	for i, arg := range args {
		c.args[i] = s.word(arg)
	}
	s.calls = append(s.calls, c)
	return &s.calls[len(s.calls)-1]
}

func (s *script) word(arg any) uintptr {
	switch arg := arg.(type) {
	case int:
		return uintptr(arg)
	case uintptr:
		return arg
	case string:
		text, err := unix.BytePtrFromString(arg)
		if err != nil {
			s.err = fmt.Errorf("%q: %w", arg, err)
			return 0
		}
		return s.word(text)
	case []string:
		words := make([]uintptr, len(arg)+1)
		for i, text := range arg {
			words[i] = s.word(text)
		}
		return s.word(&words[0])
	default:
		s.pinned.Pin(arg)
		return reflect.ValueOf(arg).Pointer()
	}
}

// cloneArgs is the kernel's struct clone_args.
type cloneArgs struct {
	flags, pidfd, childTID, parentTID, exitSignal, stack, stackSize, tls, setTID, setTIDSize, cgroup uint64
}

// failure is what the child writes to its channel before it gives up.
type failure struct{ Call, Errno uint32 }

// fork starts a child that runs the script. It has files, which must all be firstFree or higher, as its first descriptors.
func (s *script) fork(args *cloneArgs, files *[firstFree]uintptr) (pid int, err error) {
	defer s.pinned.Unpin()
	if s.err != nil {
		return 0, s.err
	}
	// With no handlers, a signal cannot call into the child's dead runtime.
	args.flags |= unix.CLONE_CLEAR_SIGHAND
	args.exitSignal = uint64(unix.SIGCHLD)
	syscall.ForkLock.Lock()
	defer syscall.ForkLock.Unlock()
	child, errno := cloneAndRun(args, files, s.calls, new(failure))
	if errno != 0 {
		return 0, errno
	}
	return int(child), nil
}

// cloneAndRun returns only in the parent. The child must not grow its stack, allocate or be instrumented.
//
//go:nosplit
//go:norace
//go:nocheckptr
func cloneAndRun(args *cloneArgs, files *[firstFree]uintptr, calls []call, report *failure) (uintptr, syscall.Errno) {
	result, _, errno := syscall.RawSyscall6(unix.SYS_CLONE3, uintptr(unsafe.Pointer(args)), unsafe.Sizeof(*args), 0, 0, 0, 0)
	if result != 0 {
		return result, errno
	}
	for fd := range files {
		_, _, _ = syscall.RawSyscall6(unix.SYS_DUP3, files[fd], uintptr(fd), 0, 0, 0, 0)
	}
	for i := range calls {
		c := &calls[i]
		if i > 0 && calls[i-1].feedNext {
			c.args[0] = result
		}
		result, _, errno = syscall.RawSyscall6(c.number, c.args[0], c.args[1], c.args[2], c.args[3], c.args[4], c.args[5])
		if errno != 0 && !c.mayFail {
			report.Call, report.Errno = uint32(i), uint32(errno)
			break
		}
	}
	_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, channelFD, uintptr(unsafe.Pointer(report)), unsafe.Sizeof(*report), 0, 0, 0)
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 125, 0, 0, 0, 0, 0)
	}
}
