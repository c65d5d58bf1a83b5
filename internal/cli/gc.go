package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/sandbox"
)

func (a *app) gcCommand() *cobra.Command {
	var dryRun, asJSON bool
	cmd := &cobra.Command{
		Use:   "gc",
		Short: "Remove what crashed runs left behind",
		Long: "Remove the containers, networks, volumes and scratch folders of runs whose sbx\n" +
			"process is gone, and list them. Live runs, and anything that sbx did not make, stay.",
		Example: "  sbx gc\n  sbx gc --dry-run --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withRunner(func(runner *sandbox.Runner) error {
				collect := runner.GC
				if dryRun {
					collect = runner.Garbage
				}
				resources, err := collect(cmd.Context())
				if err != nil && len(resources) == 0 {
					return err
				}
				return errors.Join(printGarbage(cmd.OutOrStdout(), resources, dryRun, asJSON), err)
			})
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "list what would be removed, and remove nothing")
	cmd.Flags().BoolVar(&asJSON, "json", false, "list as JSON")
	a.backendFlag(cmd)
	return cmd
}

func printGarbage(out io.Writer, resources []runtime.Resource, dryRun, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(out).Encode(struct {
			Version   int                `json:"version"`
			DryRun    bool               `json:"dry_run"`
			Resources []runtime.Resource `json:"resources"`
		}{1, dryRun, append([]runtime.Resource{}, resources...)})
	}
	verb := "removed"
	if dryRun {
		verb = "would remove"
	}
	table := tabwriter.NewWriter(out, 0, 0, 1, ' ', 0)
	for _, resource := range resources {
		fmt.Fprintf(table, "%s %s\t%s\n", verb, resource.Kind, strings.Map(visible, resource.Name))
	}
	return table.Flush()
}
