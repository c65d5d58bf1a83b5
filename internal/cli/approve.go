package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sbx/sbx/grants"
	"github.com/sbx/sbx/sandbox"
)

func openBroker() (*grants.Broker, error) {
	folders, err := sandbox.FindFolders(os.Environ())
	return &grants.Broker{Dir: filepath.Join(folders.State, "grants"), Version: version()}, err
}

func approveCommand() *cobra.Command {
	var yes, deny, asJSON bool
	cmd := &cobra.Command{
		Use:   "approve [ID]",
		Short: "Let an agent run one command on the host",
		Long: "Show the commands that agents have asked to run outside their sandbox. On a terminal, sbx asks about each.\n" +
			"A grant works once, for two minutes, and for exactly what is shown.",
		Example: "  sbx approve\n  sbx approve --json\n  sbx approve ID --yes",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			broker, err := openBroker()
			if err != nil {
				return err
			}
			waiting, err := broker.Pending()
			waiting = slices.DeleteFunc(waiting, func(r grants.Request) bool { return len(args) > 0 && r.ID != args[0] })
			switch {
			case err != nil:
				return err
			case asJSON:
				return json.NewEncoder(cmd.OutOrStdout()).Encode(map[string]any{"version": 1, "requests": append([]grants.Request{}, waiting...)})
			case len(args) == 0 && (yes || deny):
				return errors.New("name the request; `sbx approve` lists them")
			case len(args) > 0 && len(waiting) == 0:
				return fmt.Errorf("no request %.40q is waiting; it has expired or been answered", args[0])
			case len(waiting) == 0:
				say("no request is waiting")
			}
			for _, r := range waiting {
				switch showGrant(cmd.OutOrStdout(), r); {
				case yes || deny:
					err = broker.Answer(r, yes)
				case canAsk():
					err = errors.Join(err, broker.Answer(r, confirm("Run this on the host, outside the sandbox?")))
				case len(args) > 0:
					err = errors.New("there is no terminal to ask on; answer with --yes or --deny")
				}
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&yes, "yes", false, "approve it without asking")
	cmd.Flags().BoolVar(&deny, "deny", false, "deny it")
	cmd.Flags().BoolVar(&asJSON, "json", false, "only list, as JSON")
	cmd.MarkFlagsMutuallyExclusive("yes", "deny", "json")
	return cmd
}

// showGrant quotes in ASCII, so that no letter can pose as another or hide any.
func showGrant(out io.Writer, r grants.Request) {
	fmt.Fprintf(out, "request %s, from %+q\n  project  %+q\n  folder   %+q\n", r.ID, r.Principal, r.Root, r.Dir)
	for _, variable := range r.Env {
		fmt.Fprintf(out, "  variable %+q\n", variable)
	}
	fmt.Fprintf(out, "  command  %s -c %+q\n", r.Shell, r.Line)
}
