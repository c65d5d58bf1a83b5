package guest

import (
	"errors"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	goruntime "runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// spawner starts processes and reaps every child of PID 1. One goroutine does
// both, on a thread of its own, so children inherit that thread's confinement
// and none can be reaped before it is known.
type spawner struct {
	calls    chan func()
	waiting  map[int]chan<- syscall.WaitStatus
	families map[mark]bool   // of the commands that are running
	idle     chan<- struct{} // closed once no child is left
}

func newSpawner(confine func() error) (*spawner, error) {
	s := &spawner{calls: make(chan func()), waiting: map[int]chan<- syscall.WaitStatus{}, families: map[mark]bool{}}
	confined := make(chan error)
	go func() {
		goruntime.LockOSThread()
		childEnded := make(chan os.Signal, 1)
		signal.Notify(childEnded, unix.SIGCHLD)
		confined <- confine()
		for {
			select {
			case call := <-s.calls:
				call()
			case <-childEnded:
				s.reap()
			}
		}
	}()
	if err := <-confined; err != nil {
		return nil, err
	}
	return s, nil
}

func (s *spawner) reap() {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WALL, nil)
		if errors.Is(err, unix.ECHILD) && s.idle != nil {
			close(s.idle)
			s.idle = nil
		}
		if pid <= 0 {
			return
		}
		if ended, ok := s.waiting[pid]; ok && !status.Stopped() {
			delete(s.waiting, pid)
			ended <- status
		}
	}
}

// start runs a program and returns the channel that gets its status.
func (s *spawner) start(args []string, attr *syscall.ProcAttr) (pid int, family mark, ended <-chan syscall.WaitStatus, err error) {
	path, err := lookPath(args[0], attr)
	if err != nil {
		return 0, 0, nil, err
	}
	status := make(chan syscall.WaitStatus, 1)
	started := make(chan struct{})
	s.calls <- func() {
		defer close(started)
		if family, err = nextMark(); err != nil {
			return
		}
		if pid, err = syscall.ForkExec(path, args, attr); err == nil {
			s.waiting[pid], s.families[family] = status, true
			// When memory runs out, the kernel should pick the command and spare its witness.
			_ = os.WriteFile("/proc/"+strconv.Itoa(pid)+"/oom_score_adj", []byte("1000"), 0)
		}
	}
	<-started
	return pid, family, status, err
}

// lookPath searches the command's own PATH, from the command's own folder.
func lookPath(name string, attr *syscall.ProcAttr) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	var list string
	for _, variable := range attr.Env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			list = value
		}
	}
	failure := fs.ErrNotExist
	for _, dir := range filepath.SplitList(list) {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(attr.Dir, dir)
		}
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err != nil || info.IsDir() {
			continue
		}
		if failure = unix.Access(path, unix.X_OK); failure == nil {
			return path, nil
		}
	}
	return "", failure
}
