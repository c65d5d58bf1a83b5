package grants

import (
	"context"
	"errors"
	"io"
	"os/exec"
	"syscall"
	"time"
)

// Run runs a command that was Granted, on the host and with exactly its environment.
// It returns the exit status as a shell gives it. Its process group ends with it, or with ctx.
func Run(ctx context.Context, c Command, stdout, stderr io.Writer) (status int, _ error) {
	cmd := exec.CommandContext(ctx, c.Shell, "-c", c.Line)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = c.Dir, append([]string{}, c.Env...), stdout, stderr
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setsid: true}, time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	err := cmd.Run()
	if cmd.ProcessState == nil {
		return 0, err
	}
	if errors.Is(err, exec.ErrWaitDelay) { // so something of the group lives, and holds its number
		_ = cmd.Cancel()
	}
	if wait := cmd.ProcessState.Sys().(syscall.WaitStatus); wait.Signaled() {
		return 128 + int(wait.Signal()), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}
