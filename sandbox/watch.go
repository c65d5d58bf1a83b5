package sandbox

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
)

const (
	// watchInterval is how often a run checks that its masks and protections are in place.
	// It polls because inotify allows a user only 128 watchers.
	watchInterval = 20 * time.Millisecond
	// heartbeatInterval is how often a run touches its scratch folder, for a gc that cannot check its owner.
	heartbeatInterval = time.Minute
)

// watch ends the sandbox when the host puts another file where a restriction is
// mounted. The kernel drops the mount then, and no engine can put it back.
func (s *Sandbox) watch(paths []string, files *mounts.Facts) {
	ids := map[string]mounts.ID{}
	for _, path := range paths {
		ids[path] = mounts.IDOf(files.Lstat(path))
		// While the old file is held open, its successor cannot get the same inode number.
		if fd, err := unix.Open(path, holdFlags|unix.O_CLOEXEC, 0); err == nil {
			s.undo.push(func() error { return unix.Close(fd) })
		}
	}
	if len(ids) == 0 {
		return
	}
	s.every(watchInterval, func() {
		for path, id := range ids {
			if info, err := os.Lstat(path); err == nil && mounts.IDOf(info) != id {
				s.breach(runtime.Errorf(runtime.ErrUnsupported,
					"the run was ended because %q was replaced on the host, which lifts its protection; "+
						"leave it alone during a run, or hide or protect its folder instead", path))
			}
		}
	})
}

func (s *Sandbox) heartbeat(scratch string) {
	s.every(heartbeatInterval, func() { _ = os.Chtimes(scratch, time.Time{}, time.Now()) })
}

// every calls do at each interval until the sandbox closes.
func (s *Sandbox) every(interval time.Duration, do func()) {
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				do()
			case <-ctx.Done():
				return
			}
		}
	}()
	s.undo.push(func() error {
		stop()
		<-done
		return nil
	})
}
