package guest

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	censusInterval = 250 * time.Millisecond
	// censusSlack allows for the processes that exit because a fork has just failed.
	censusSlack = 4
	// maxCensus keeps the count away from the huge default limit of a sandbox that has a cgroup.
	maxCensus = 1 << 14
)

// awaitCounting waits for a command. The kernel keeps no record of enforcing
// RLIMIT_NPROC, so under that limit it also samples whether the sandbox is full.
func awaitCounting(ended <-chan syscall.WaitStatus) (status syscall.WaitStatus, full bool) {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &limit) != nil || limit.Max > maxCensus {
		return <-ended, false
	}
	for ticks, running := time.Tick(censusInterval), true; running; {
		select {
		case status = <-ended:
			running = false
		case <-ticks:
		}
		full = full || isFull(limit.Max)
	}
	return status, full
}

func isFull(limit uint64) bool {
	count := countThreads()
	if count+censusSlack >= limit {
		return true
	}
	// A rootless engine's own threads count against the limit too, so a busy sandbox asks the kernel.
	if count < limit/4 {
		return false
	}
	_, err := syscall.ForkExec("/proc/absent", nil, nil)
	return errors.Is(err, unix.EAGAIN)
}

func countThreads() (count uint64) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		var tasks unix.Stat_t
		if name := entry.Name(); name[0] <= '9' && unix.Stat("/proc/"+name+"/task", &tasks) == nil {
			count += uint64(tasks.Nlink) - 2 //nolint:unconvert // narrower on arm64
		}
	}
	return count
}
