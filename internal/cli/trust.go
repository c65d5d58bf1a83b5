package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/sbx/sbx/config"
)

func trustCommand() *cobra.Command {
	var sources config.Sources
	var revoke, dryRun bool
	cmd := &cobra.Command{
		Use:   "trust",
		Short: "Show what sbx.toml asks for, and agree to it",
		Long: "Show what the workspace's sbx.toml asks for, and agree to those settings in that\n" +
			"folder. On a terminal it asks first. A change that widens the sandbox needs trust again.",
		Example: "  sbx trust\n  sbx trust --dry-run\n  sbx trust -C ~/project --revoke",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			request, err := sources.Request()
			switch {
			case err != nil:
				return err
			case revoke:
				return request.Revoke()
			}
			switch showRequest(cmd.OutOrStdout(), request); {
			case dryRun || request.Trusted():
				return nil
			case canAsk() && !confirm(trustQuestion):
				return errors.New("nothing was trusted")
			}
			return request.Trust()
		},
	}
	workspaceFlag(cmd, &sources)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only show")
	cmd.Flags().BoolVar(&revoke, "revoke", false, "withdraw your trust")
	cmd.MarkFlagsMutuallyExclusive("dry-run", "revoke")
	return cmd
}

func showRequest(out io.Writer, request *config.Request) {
	list := func(heading string, settings []config.Setting) {
		if len(settings) > 0 {
			fmt.Fprintln(out, heading)
		}
		for _, setting := range settings {
			fmt.Fprintf(out, "  %s\n", setting)
		}
	}
	if len(request.Widening) == 0 {
		fmt.Fprintf(out, "Nothing in %q needs trust.\n", request.Workspace)
	}
	// What widens comes last, where no length of the other list can push it off the screen.
	list(config.FileName+" tightens the sandbox with:", request.Tightening)
	list(fmt.Sprintf("%s in %q widens the sandbox with these %d:", config.FileName, request.Workspace, len(request.Widening)), request.Widening)
}

func canAsk() bool {
	return term.IsTerminal(unix.Stdin) && term.IsTerminal(unix.Stderr) && !inBackground()
}

const trustQuestion = "Trust these settings in this folder?"

func confirm(question string) bool {
	fmt.Fprint(os.Stderr, question, " [y/N] ")
	line := make([]byte, 256) // a terminal gives one line to a read
	n, _ := os.Stdin.Read(line)
	answer := strings.ToLower(strings.TrimSpace(string(line[:n])))
	return answer == "y" || answer == "yes"
}
