package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/sbx/sbx/backends"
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
			resources, err := a.collect(cmd.Context(), dryRun)
			if err != nil && len(resources) == 0 {
				return err
			}
			return errors.Join(printGarbage(cmd.OutOrStdout(), resources, dryRun, asJSON), err)
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "list what would be removed, and remove nothing")
	cmd.Flags().BoolVar(&asJSON, "json", false, "list as JSON")
	a.backendFlag(cmd)
	return cmd
}

// collect goes through every backend that a run could have used.
func (a *app) collect(ctx context.Context, dryRun bool) (resources []runtime.Resource, failed error) {
	listed := map[string]bool{} // each backend finds the same scratch folders
	err := a.settings.Each(ctx, a.backend, func(backend backends.Backend, _ runtime.Engine) bool {
		collect := a.runner(backend).GC
		if dryRun {
			collect = a.runner(backend).Garbage
		}
		found, err := collect(ctx)
		for _, resource := range found {
			if !listed[resource.Name] {
				resources = append(resources, resource)
			}
			listed[resource.Name] = resource.Kind == runtime.KindScratch
		}
		failed = errors.Join(failed, err)
		return true
	})
	return resources, errors.Join(failed, err)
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
		fmt.Fprintf(table, "%s %s\t%s\n", verb, resource.Kind, strings.Map(sandbox.Visible, resource.Name))
	}
	return table.Flush()
}
