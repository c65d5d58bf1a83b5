package guest

import (
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// A command's family is all that it starts. The guest has no cgroups or namespaces to keep
// families apart, and setsid or a double fork shakes off a parent. So each gets a mark that
// is inherited through all of that: its own hard limit on file locks, which the kernel has not enforced since 2.4.

// mark tells a family. Marks count down, since a hard limit can only be lowered.
type mark = uint64

// nextMark gives the guest, and so the process that it starts next, a new mark.
func nextMark() (mark, error) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_LOCKS, &limit); err != nil {
		return 0, err
	}
	next := min(limit.Max, 1<<62) - 1
	return next, unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: next, Max: next})
}

// endFamily kills every process that belongs to no other command, and waits until they are gone.
func (s *spawner) endFamily(m mark) {
	// A process can fork and exit between the listing and its turn, so one look that finds nothing is not enough.
	for clean := 0; clean < 2; {
		idle, done := make(chan struct{}), make(chan struct{})
		var alone, found bool
		s.calls <- func() {
			defer close(done)
			delete(s.families, m)
			if alone = len(s.families) == 0; alone {
				_ = unix.Kill(-1, unix.SIGKILL)
				s.idle = idle
			} else {
				found = s.killStrays()
			}
			s.reap()
		}
		if <-done; alone {
			select {
			case <-idle:
				return
			case <-time.After(10 * time.Millisecond): // another command may have started
				continue
			}
		}
		if clean++; found {
			clean = 0
			time.Sleep(time.Millisecond)
		}
	}
}

// killStrays reports whether it found a process that is not dead yet.
func (s *spawner) killStrays() (found bool) {
	proc, err := os.Open("/proc")
	if err != nil {
		return false
	}
	defer proc.Close()
	names, _ := proc.Readdirnames(-1)
	for _, name := range names {
		var limit unix.Rlimit
		if pid, _ := strconv.Atoi(name); pid > 1 && unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == nil && !s.families[limit.Max] {
			_ = unix.Kill(-pid, unix.SIGKILL) // which stops a whole group's forking at once
			found = unix.Kill(pid, unix.SIGKILL) == nil && !isZombie(name) || found
		}
	}
	return found
}

// isZombie is for a process whose parent, in another family, may never collect it.
func isZombie(pid string) bool {
	_, err := os.Readlink("/proc/" + pid + "/cwd")
	return os.IsNotExist(err)
}
