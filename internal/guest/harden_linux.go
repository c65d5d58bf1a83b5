package guest

import (
	"fmt"
	"os"
	"os/signal"
	goruntime "runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// spareThreads covers every goroutine of a command being in a system call at once.
const spareThreads = 6

// harden protects the guest from commands, which share its user and its limits.
func harden() error {
	// Other processes can now neither trace the guest nor open its descriptors in /proc.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("become non-dumpable: %w", err)
	}
	signal.Notify(make(chan os.Signal, 1), unix.SIGCHLD) // starts the runtime's signal threads
	reserveThreads()
	return dropSignalHandlers()
}

// reserveThreads starts threads that the runtime keeps for later. It dies if it
// needs a new one while a fork bomb holds every pid.
func reserveThreads() {
	var started, done sync.WaitGroup
	started.Add(spareThreads)
	for range spareThreads {
		done.Go(func() {
			goruntime.LockOSThread()
			defer goruntime.UnlockOSThread()
			started.Done()
			started.Wait()
		})
	}
	done.Wait()
}

// dropSignalHandlers makes the guest immune: the kernel discards any signal sent
// to PID 1 from inside unless it has a handler, and Go's would crash on a forged SIGSEGV.
func dropSignalHandlers() error {
	const lastSignal, maskSize = 64, 8
	var defaultAction [4]uint64 // struct sigaction, with SIG_DFL
	for sig := unix.Signal(1); sig <= lastSignal; sig++ {
		switch sig {
		case unix.SIGKILL, unix.SIGSTOP, unix.SIGCHLD, unix.SIGURG: // the runtime preempts with SIGURG
			continue
		}
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&defaultAction)), 0, maskSize, 0, 0)
		if errno != 0 {
			return fmt.Errorf("reset signal %d: %w", sig, errno)
		}
	}
	return nil
}
