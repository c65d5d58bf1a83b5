package native

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	goruntime "runtime"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/runtime"
)

// process is a child that is, or is becoming, a guest.
type process struct {
	*os.Process
	stdio, stderr, channel *os.File // the host's ends

	ended chan struct{}
	state *os.ProcessState // valid once ended is closed
}

// spawn clones a child that runs s. It stops at the id maps until release.
func spawn(s *script, args *cloneArgs) (*process, error) {
	p := &process{ended: make(chan struct{})}
	var theirs [firstFree]uintptr
	for fd, ours := range map[int]**os.File{0: &p.stdio, 2: &p.stderr, channelFD: &p.channel} {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			p.closeFiles()
			return nil, err
		}
		high, dupErr := unix.FcntlInt(uintptr(pair[1]), unix.F_DUPFD_CLOEXEC, firstFree)
		unix.Close(pair[1])
		defer unix.Close(high)
		err = errors.Join(dupErr, unix.SetNonblock(pair[0], true))
		if theirs[fd], *ours = uintptr(high), os.NewFile(uintptr(pair[0]), "guest"); err != nil {
			p.closeFiles()
			return nil, err
		}
	}
	theirs[1] = theirs[0]

	forked := make(chan error)
	go func() {
		// The kernel kills the child when this thread ends, so the thread stays until the child has.
		goruntime.LockOSThread()
		defer goruntime.UnlockOSThread()
		pid, err := s.fork(args, &theirs)
		if err == nil {
			p.Process, _ = os.FindProcess(pid)
		}
		if forked <- err; err == nil {
			p.state, _ = p.Wait()
			close(p.ended)
		}
	}()
	if err := <-forked; err != nil {
		p.closeFiles()
		return nil, fmt.Errorf("cannot create namespaces: %w", err)
	}
	return p, nil
}

func (p *process) closeFiles() {
	for _, file := range []*os.File{p.stdio, p.stderr, p.channel} {
		file.Close()
	}
}

// release maps the child's ids, lets it go on, and returns once it has become the guest.
func (p *process) release(ctx context.Context, s *script, user specs.User, asRoot bool) error {
	identity := func(id uint32) string {
		if asRoot && id != 0 { // the child builds its files as root
			return fmt.Sprintf("0 0 1\n%d %[1]d 1", id)
		}
		return fmt.Sprintf("%d %[1]d 1", id)
	}
	files := [][2]string{{"setgroups", "deny"}, {"uid_map", identity(user.UID)}, {"gid_map", identity(user.GID)}}
	if asRoot {
		files = files[1:]
	}
	var mapErr error
	for _, file := range files {
		mapErr = cmp.Or(mapErr, os.WriteFile(fmt.Sprintf("/proc/%d/%s", p.Pid, file[0]), []byte(file[1]), 0))
	}
	if mapErr == nil {
		_, _ = p.channel.Write([]byte{0})
	} else {
		_ = p.Kill()
	}

	defer context.AfterFunc(ctx, func() { _ = p.Kill() })()
	var failed failure
	if binary.Read(p.channel, binary.NativeEndian, &failed) == nil {
		return fmt.Errorf("cannot %s: %w", s.calls[failed.Call].purpose, unix.Errno(failed.Errno))
	}
	if mapErr != nil {
		return fmt.Errorf("cannot map the user: %w", mapErr)
	}
	return ctx.Err() // exec closed the channel
}

func (p *process) wait(ctx context.Context) (ending runtime.Ending) {
	select {
	case <-p.ended:
		words, _ := io.ReadAll(io.LimitReader(p.stderr, 500))
		if ending.Detail = p.state.String(); len(words) > 0 {
			ending.Detail += fmt.Sprintf(", saying %q", strings.TrimSpace(string(words)))
		}
	case <-ctx.Done():
	}
	return ending
}

// end returns once the guest is gone, and the kernel has ended all else in its pid namespace.
func (p *process) end(ctx context.Context, leaving bool) error {
	defer p.closeFiles()
	var patience time.Duration
	if leaving {
		patience = runtime.LeavingTime
	}
	defer time.AfterFunc(patience, func() { _ = p.Kill() }).Stop()
	select {
	case <-p.ended:
		return nil
	case <-ctx.Done():
		return runtime.Errorf(runtime.ErrUnavailable, "process %d does not die; a filesystem may be hanging", p.Pid)
	}
}
