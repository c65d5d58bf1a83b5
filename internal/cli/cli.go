// Package cli is the sbx command: flags, output and exit codes.
package cli

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sbx/sbx/backends"
	"github.com/sbx/sbx/config"
	"github.com/sbx/sbx/sandbox"
)

// app is the state that the subcommands share.
type app struct {
	guest    sandbox.Guest
	settings backends.Settings
	args     []string
	backend  string
	status   int // to exit with, unless a subcommand returns an error
}

// Main runs sbx with args and returns its exit status.
func Main(guest sandbox.Guest, args []string) int {
	a := &app{guest: guest, settings: os.Getenv, args: args}
	root := a.commands()
	root.SetArgs(args)
	if err := root.Execute(); err != nil {
		say("%v", err)
		return sandbox.ExitFailed
	}
	return a.status
}

// Commands returns them all, for their documentation.
func Commands() *cobra.Command { return new(app).commands() }

func (a *app) commands() *cobra.Command {
	root := &cobra.Command{
		Use:   "sbx",
		Short: "Run untrusted commands in hardened containers",
		Long:  "sbx runs a command in a container that can write only what was declared\nand reach only what was allowed.",
		Example: `  sbx run -- go test ./...
  sbx run --allow api.example.com -- npm test
  sbx gc`,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.AddCommand(a.runCommand(), a.gateCommand(), a.agentCommand(), a.mcpCommand(), approveCommand(),
		a.createCommand(), a.execCommand(), a.jobCommand(), cpCommand(), lsCommand(), rmCommand(),
		a.planCommand(), diffCommand(), applyCommand(), discardCommand(),
		logCommand(), allowCommand(), publishCommand(), initCommand(), trustCommand(), a.gcCommand(), a.imageCommand(), a.doctorCommand(), insideCommand(), versionCommand())
	return root
}

// say writes sbx's own words to standard error, each line marked as such.
func say(format string, args ...any) { sayTo(os.Stderr, fmt.Sprintf(format, args...)) }

func sayTo(out io.Writer, text string) {
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" {
			fmt.Fprintln(out, "sbx:", strings.Map(sandbox.Visible, line))
		}
	}
}

// backendFlag adds that one flag to a command that takes no policy.
func (a *app) backendFlag(cmd *cobra.Command) {
	key, _ := config.FindKey("backend")
	cmd.Flags().StringVar(&a.backend, key.Flag(), "", key.Help)
	completeWith(cmd, key.Flag(), key.Choices...)
}

func completeWith(cmd *cobra.Command, flag string, choices ...string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

func (a *app) runner(backend backends.Backend) *sandbox.Runner {
	return &sandbox.Runner{Backend: backend, Guest: a.guest, Environ: os.Environ(), Notices: os.Stderr}
}
