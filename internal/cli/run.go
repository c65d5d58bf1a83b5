package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/sbx/sbx/backends"
	"github.com/sbx/sbx/config"
	"github.com/sbx/sbx/sandbox"
)

// maxDenialLines bounds the summary. The Result has the rest.
const maxDenialLines = 5

func (a *app) runCommand() *cobra.Command {
	var sources config.Sources
	var resultPath string
	cmd := &cobra.Command{
		Use:   "run [flags] [--] COMMAND...",
		Short: "Run one command in a fresh sandbox",
		Long: `Run one command in a fresh sandbox. By default it can write the current folder,
read this machine's system folders and toolchains, and reach no network.
Flags add to the workspace's sbx.toml and to your own config.toml.

The exit status is the command's own, or 128+N after signal N, 124 after a
timeout, 125 if sbx refused or failed, 126 if the command cannot be run, and
127 if it is not found. --result tells sbx's statuses from the command's.`,
		Example: `  sbx run -- go test ./...
  sbx run --allow api.example.com --allow '*.example.org' -e CI -- npm test
  sbx run --image python:3 --hide secrets --timeout 10m -- python train.py
  sbx run --workspace-mode ro --write build --result result.json -- make`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := openResultFile(resultPath)
			if err != nil {
				return err
			}
			result, policy := a.run(cmd.Context(), sources, args)
			report(result, policy)
			a.status = result.ExitCode
			return file.write(result)
		},
	}
	policyFlags(cmd, &sources)
	cmd.Flags().StringVar(&resultPath, "result", "", "write the outcome to `FILE` as JSON")
	return cmd
}

func (a *app) run(ctx context.Context, sources config.Sources, args []string) (result sandbox.Result, _ sandbox.Policy) {
	loaded, err := loadAsking(ctx, sources)
	if err == nil {
		err = a.settings.Choose(ctx, loaded.Backend, loaded.Policy, func(backend backends.Backend) {
			command := sandbox.Command{Args: args, Signals: catchSignals()}
			restore := connectStdio(&command)
			defer restore()
			result, _ = a.runner(backend).Run(ctx, loaded.Policy, command) // the Result carries the error's text
		})
	}
	if err != nil {
		result = sandbox.Failure(err)
	}
	return result, loaded.Policy
}

// report says whatever keeps a run from being clean.
func report(result sandbox.Result, policy sandbox.Policy) {
	say("%s", strings.Join(remarks(result, policy), "\n"))
}

func remarks(result sandbox.Result, policy sandbox.Policy) (lines []string) {
	say := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	more := result.DeniedUnlisted
	for i, denial := range result.Denied {
		switch {
		case i >= maxDenialLines:
			more += denial.Count
		case denial.Count > 1:
			say("%s (%d times)", denial, denial.Count)
		default:
			say("%s", denial)
		}
	}
	if more > 0 {
		say("denied %d more requests; see --result", more)
	}
	if result.Learned != nil {
		list, _ := json.Marshal(result.Learned)
		say("this list would have served; check it, and put it in %s:\nallow = %s", config.FileName, bytes.ReplaceAll(list, []byte(`","`), []byte(`", "`)))
	}
	if slices.Contains(result.LimitsHit, "pids") {
		limit := "on"
		if policy.Workspace != "" { // `sbx exec` does not know the policy
			limit = fmt.Sprint("of ", cmp.Or(policy.Pids, sandbox.DefaultPids))
		}
		say("the sandbox reached its limit %s processes and threads; raise it with --pids", limit)
	}
	if slices.Contains(result.LimitsHit, "memory") {
		say("the kernel killed a process in the sandbox for lack of memory; allow more with --memory")
	}
	if result.Outcome == sandbox.TimedOut {
		say("the command was stopped after %s; allow longer with --timeout", cmp.Or(policy.Timeout, (time.Duration(result.DurationMS)*time.Millisecond).Round(time.Second)))
	}
	say("%s", strings.Join(result.Notes, "\n"))
	if result.Changes > 0 && term.IsTerminal(unix.Stderr) {
		say("the run %s kept its changes aside; see `sbx diff`, then `sbx apply` or `sbx discard`", result.RunID)
	}
	for _, hint := range result.Hints {
		say("note: %s", hint)
	}
	return append(lines, result.Error)
}
