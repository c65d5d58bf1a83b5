package guest

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	censusInterval, crowdedInterval = 250 * time.Millisecond, 25 * time.Millisecond // below and above half of the limit
	// censusSlack allows for the processes that exit because a fork has just failed.
	censusSlack = 4
	// maxCensus keeps the count away from the huge default limit of a sandbox that has a cgroup.
	maxCensus = 1 << 14
)

// limitProcesses falls back on RLIMIT_NPROC where the engine has set no cgroup limit.
func limitProcesses(limit int64) error {
	if actual := cgroupValue("pids", "pids.max", "pids.max", ""); actual != 0 && actual <= limit {
		return nil
	}
	var current unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NPROC, &current); err != nil {
		return err
	}
	hard := min(current.Max, uint64(limit))
	// Only trying shows whether the kernel holds this user to it, since the host's root can go by any uid here.
	if err := unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: 1, Max: hard}); err != nil {
		return err
	}
	binding := forkRefused()
	if err := unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: hard, Max: hard}); err != nil || binding {
		return err
	}
	return errors.New("with no pids cgroup, nothing limits root's processes; run as another user")
}

func forkRefused() bool {
	_, err := syscall.ForkExec("/proc/absent", nil, nil)
	return errors.Is(err, unix.EAGAIN)
}

// awaitCounting waits for a command. The kernel keeps no record of enforcing
// RLIMIT_NPROC, so under that limit it also samples whether the sandbox is full.
func awaitCounting(ended <-chan syscall.WaitStatus) (status syscall.WaitStatus, full bool) {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &limit) != nil || limit.Max > maxCensus {
		return <-ended, false
	}
	for pause := censusInterval; !full; {
		select {
		case status = <-ended:
			return status, isFull(countThreads(), limit.Max)
		case <-time.After(pause):
		}
		count := countThreads()
		if full, pause = isFull(count, limit.Max), censusInterval; count >= limit.Max/2 {
			pause = crowdedInterval
		}
	}
	return <-ended, true
}

func isFull(count, limit uint64) bool {
	// A rootless engine's own threads count against the limit too, so a busy sandbox also asks the kernel.
	return count+censusSlack >= limit || count >= limit/4 && forkRefused()
}

func countThreads() (count uint64) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		tasks := unix.Stat_t{Nlink: 3} // one, if it has ended since it was listed, as a bomb's processes soon do
		if name := entry.Name(); name[0] <= '9' {
			_ = unix.Stat("/proc/"+name+"/task", &tasks)
			count += uint64(tasks.Nlink) - 2 //nolint:unconvert // narrower on arm64
		}
	}
	return count
}
