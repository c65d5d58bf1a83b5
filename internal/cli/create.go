package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/backends"
	"github.com/sbx/sbx/config"
	"github.com/sbx/sbx/sandbox"
)

// detachedFlag marks the supervisor that `sbx create` starts.
const detachedFlag = "detached"

func (a *app) createCommand() *cobra.Command {
	var sources config.Sources
	var options sandbox.Options
	var foreground, detached bool
	cmd := &cobra.Command{
		Use:   "create NAME [flags]",
		Short: "Start a sandbox that lasts, for sbx exec",
		Long: "Start a sandbox for any number of commands, and print its run's id. It lasts until `sbx rm`,\n" +
			"until it has been idle for too long, or until its supervisor, a process in the background, dies.",
		Example: "  sbx create box --allow @npm\n  sbx exec box -- npm test\n  sbx rm box",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if options.Name = args[0]; options.Idle < 0 {
				return errors.New("--idle is negative; give a time such as 30m, or 0 for no limit")
			}
			loaded, err := loadAsking(cmd.Context(), sources)
			if err := errors.Join(err, sandbox.CheckName(options.Name)); err != nil {
				return err
			} else if !foreground && !detached {
				a.status, err = startSupervisor(a.args)
				return err
			}
			return a.supervise(cmd.Context(), loaded, options, detached)
		},
	}
	policyFlags(cmd, &sources)
	flags := cmd.Flags()
	flags.SetInterspersed(true)
	flags.DurationVar(&options.Idle, "idle", time.Hour, "end the sandbox once no command has run for this `TIME`; 0 for never")
	flags.BoolVar(&foreground, "foreground", false, "be the supervisor, and stay until the sandbox ends")
	flags.BoolVar(&detached, detachedFlag, false, "")
	_ = flags.MarkHidden(detachedFlag)
	return cmd
}

// startSupervisor runs this command again in a session of its own, and passes its words on until it lets go of its output.
func startSupervisor(args []string) (status int, _ error) {
	program, err := os.Executable()
	if err != nil {
		return 0, err
	}
	supervisor := exec.Command(program, slices.Insert(slices.Clone(args), slices.Index(args, "create")+1, "--"+detachedFlag)...)
	supervisor.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stdout, outErr := supervisor.StdoutPipe()
	stderr, errErr := supervisor.StderrPipe()
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, syscall.SIGINT, syscall.SIGTERM)
	if err := cmp.Or(outErr, errErr, supervisor.Start()); err != nil {
		return 0, err
	}
	go func() { _ = supervisor.Process.Signal(<-interrupts) }() // for the rest of sbx's life
	_, _ = io.Copy(os.Stderr, stderr)
	if n, _ := io.Copy(os.Stdout, stdout); n == 0 {
		_ = supervisor.Wait()
		return sandbox.ExitFailed, nil
	}
	return 0, nil
}

func (a *app) supervise(ctx context.Context, loaded config.Config, options sandbox.Options, detached bool) (err error) {
	ctx, stop := untilSignal(ctx)
	defer stop()
	chooseErr := a.settings.Choose(ctx, loaded.Backend, loaded.Policy, func(backend backends.Backend) {
		var box *sandbox.Sandbox
		if box, err = a.runner(backend).Create(ctx, loaded.Policy, options); err != nil {
			return
		}
		// If nobody is left to hear the id, nobody is waiting for the sandbox.
		if _, err = fmt.Println(box.RunID()); err != nil {
			stop()
		} else if detached {
			letGo()
		}
		select {
		case <-box.Done():
		case <-ctx.Done():
		}
		result, _ := box.Close()
		report(result, loaded.Policy)
		a.status = result.ExitCode
	})
	return cmp.Or(chooseErr, err)
}

// letGo frees the folder and the pipes that the supervisor was started with.
func letGo() {
	_ = os.Chdir("/")
	if null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0); err == nil {
		defer null.Close()
		_, _ = unix.Dup2(int(null.Fd()), unix.Stdout), unix.Dup2(int(null.Fd()), unix.Stderr)
	}
}
