package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/sbx/sbx/config"
	"github.com/sbx/sbx/sandbox"
)

func (a *app) execCommand() *cobra.Command {
	var command sandbox.Command
	var resultPath string
	var detach bool
	cmd := &cobra.Command{
		Use:   "exec [flags] NAME [--] COMMAND...",
		Short: "Run a command in a live sandbox",
		Long: "Run a command in a sandbox from `sbx create`, or in any live run by its id, beside whatever else\n" +
			"runs there. All that it starts ends with it. The exit status is as for `sbx run`.",
		Example:               "  sbx exec box -- make test\n  sbx exec box --timeout 1m --dir web -e CI=1 -- npm test\n  sbx exec box --detach -- npm start",
		DisableFlagsInUseLine: true,
		Args:                  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var err error
			if command.Args, err = flagsAfterName(cmd, args); err != nil {
				return err
			}
			file, err := openResultFile(resultPath)
			if err != nil {
				return err
			}
			live, err := sandbox.FindLive(os.Environ(), args[0])
			if detach && err == nil {
				job, err := live.Detach(command)
				if err == nil {
					_, err = fmt.Fprintln(cmd.OutOrStdout(), job.ID)
				}
				return err
			}
			var result sandbox.Result
			if err != nil {
				result = sandbox.Failure(err)
			} else {
				command.Signals = catchSignals()
				restore := connectStdio(&command)
				result, _ = live.Exec(cmd.Context(), command) // the Result carries the error's text
				restore()
			}
			report(result, sandbox.Policy{Timeout: command.Timeout})
			a.status = result.ExitCode
			return file.write(result)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVarP(&command.Dir, "dir", "C", "", "start in `DIR` of the sandbox (default the workspace)")
	flags.StringArrayVarP(&command.Env, "env", "e", nil, "pass a variable, as `NAME[=VALUE]`")
	flags.Func("timeout", "stop the command after this `TIME` (default the sandbox's --timeout)", func(value string) error {
		var c config.Config
		err := c.Apply(config.Setting{Key: "timeout", Value: value, Origin: "--timeout"})
		command.Timeout = cmp.Or(c.Policy.Timeout, -1)
		return cmp.Or(err, c.Policy.Validate())
	})
	flags.BoolVarP(&detach, "detach", "d", false, "run it in the background, and print its number for `sbx job`")
	flags.StringVar(&resultPath, "result", "", "write the outcome to `FILE` as JSON")
	cmd.MarkFlagsMutuallyExclusive("detach", "result")
	return cmd
}

func (a *app) jobCommand() *cobra.Command {
	var wait, stop, asJSON bool
	var resultPath string
	cmd := &cobra.Command{
		Use:   "job NAME [NUMBER]",
		Short: "List a sandbox's background commands, or show one's output",
		Long: "List the commands that `sbx exec --detach` has started in a sandbox, or show what one has written.\n" +
			"With --wait, the exit status is that command's.",
		Example: "  sbx job box\n  sbx job box 1 --wait\n  sbx job box 1 --stop",
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			live, err := sandbox.FindLive(os.Environ(), args[0])
			if err != nil {
				return err
			} else if len(args) == 1 && !wait && !stop {
				return listJobs(live, asJSON)
			}
			id, err := strconv.Atoi(strings.Join(args[1:], ""))
			if err != nil {
				return fmt.Errorf("name a job by its number; `sbx job %s` lists them", args[0])
			}
			file, err := openResultFile(resultPath)
			if err == nil && stop {
				if err = live.Stop(id); !wait {
					return err
				}
			}
			if err != nil {
				return err
			}
			job, err := live.Output(cmd.Context(), id, wait || resultPath != "", os.Stdout, os.Stderr)
			if err != nil || !wait && resultPath == "" {
				return err
			}
			report(*job.Result, sandbox.Policy{})
			a.status = job.Result.ExitCode
			return file.write(*job.Result)
		},
	}
	cmd.Flags().BoolVarP(&wait, "wait", "f", false, "go on until it ends")
	cmd.Flags().BoolVar(&stop, "stop", false, "send it SIGTERM, and kill it five seconds later")
	cmd.Flags().BoolVar(&asJSON, "json", false, "list as JSON")
	cmd.Flags().StringVar(&resultPath, "result", "", "wait, and write the outcome to `FILE` as JSON")
	return cmd
}

func listJobs(live sandbox.Live, asJSON bool) error {
	jobs, err := live.Jobs()
	if err != nil {
		return err
	} else if asJSON {
		return json.NewEncoder(os.Stdout).Encode(map[string]any{"version": 1, "jobs": append([]sandbox.Job{}, jobs...)})
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, job := range jobs {
		state := "running"
		if job.Result != nil {
			state = fmt.Sprint(job.Result.Outcome, " ", job.Result.ExitCode)
		}
		fmt.Fprintf(table, "%d\t%s\t%s\n", job.ID, state, strings.Map(sandbox.Visible, job.Command))
	}
	return table.Flush()
}

func lsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List live sandboxes",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			all, err := sandbox.ListLive(os.Environ())
			if err != nil {
				return err
			} else if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(map[string]any{"version": 1, "sandboxes": append([]sandbox.Live{}, all...)})
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "NAME\tRUN\tBACKEND\tAGE\tCOMMANDS\tWORKSPACE")
			for _, l := range all {
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%s\n",
					cmp.Or(l.Name, "-"), l.RunID, l.Backend, time.Since(l.Began).Round(time.Second), l.Commands, strings.Map(sandbox.Visible, l.Workspace))
			}
			return table.Flush()
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "list as JSON")
	return cmd
}

func rmCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rm NAME...",
		Short: "End live sandboxes",
		Long:  "Kill a sandbox's commands, import its commits or store its overlay's changes, and remove it.",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, names []string) (failed error) {
			for _, name := range names {
				live, err := sandbox.FindLive(os.Environ(), name)
				var result sandbox.Result
				if err == nil {
					result, err = live.Remove()
				}
				if result.Error != "" {
					err = errors.New(result.Error)
				}
				result.Denied, result.DeniedUnlisted, result.Error = nil, 0, "" // each command has had its own
				report(result, sandbox.Policy{})
				failed = errors.Join(failed, err)
			}
			return failed
		},
	}
}

func cpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cp SOURCE NAME:TARGET | NAME:SOURCE TARGET",
		Short: "Copy a file or folder into or out of a live sandbox",
		Long: "Copy a file or a folder to TARGET or, if that is a folder, into it. In the sandbox, a relative path\n" +
			"starts at the workspace, and only what a command could read or write can be. Symlinks are copied as such.",
		Example:               "  sbx cp notes.txt box:/tmp\n  sbx cp box:/tmp/report ./report",
		DisableFlagsInUseLine: true,
		Args:                  cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			split := func(arg string) (name, path string, inside bool) {
				name, path, inside = strings.Cut(arg, ":")
				return name, path, inside && sandbox.CheckName(name) == nil
			}
			from, source, out := split(args[0])
			to, target, in := split(args[1])
			if in == out {
				return errors.New("just one of the two must be in a sandbox, as NAME:PATH; put ./ before a host path with a colon")
			}
			live, err := sandbox.FindLive(os.Environ(), map[bool]string{true: to, false: from}[in])
			if err != nil {
				return err
			} else if in {
				return live.CopyIn(cmd.Context(), args[0], target)
			}
			return live.CopyOut(cmd.Context(), source, args[1])
		},
	}
}
