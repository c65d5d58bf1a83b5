package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/sbx/sbx/backends"
	"github.com/sbx/sbx/config"
	"github.com/sbx/sbx/sandbox"
)

func (a *app) planCommand() *cobra.Command {
	var sources config.Sources
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "plan [flags] [[--] COMMAND...]",
		Short: "Show the sandbox that a run would get",
		Long: "Show every mount, mask, variable name, rule and limit of the sandbox that the same\n" +
			"flags would give `sbx run`, each with where it came from. Nothing is created.",
		Example:               "  sbx plan\n  sbx plan --json --write ~/out --allow api.example.com -- make",
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			loaded, err := sources.Load(cmd.Context())
			if err != nil {
				return err
			}
			var explanation *sandbox.Explanation
			chooseErr := a.settings.Choose(cmd.Context(), loaded.Backend, loaded.Policy, func(backend backends.Backend) {
				explanation, err = a.runner(backend).Explain(cmd.Context(), loaded.Policy, append(args, "")[0])
			})
			if err := cmp.Or(chooseErr, err); err != nil {
				return err
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(explanation)
			}
			return printPlan(cmd.OutOrStdout(), explanation)
		},
	}
	policyFlags(cmd, &sources)
	cmd.Flags().BoolVar(&asJSON, "json", false, "show as JSON")
	return cmd
}

func printPlan(out io.Writer, e *sandbox.Explanation) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	section := func(heading string, items []sandbox.Item) {
		fmt.Fprintln(table, heading)
		for _, item := range items {
			fmt.Fprintf(table, "  %s\t%s\t%s\n", item.Kind, strings.Map(sandbox.Visible, item.Value), strings.Map(sandbox.Visible, item.Origin))
		}
	}
	section("Process, on "+e.Backend, e.Process)
	section("Mounts", e.Mounts)
	section("Variables", e.Variables)
	section("Network", e.Network)
	section("Limits", e.Limits)
	defer say("%s", strings.Join(e.Notices, "\n"))
	return table.Flush()
}
