package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/sbx/sbx/backends"
	"github.com/sbx/sbx/config"
	"github.com/sbx/sbx/internal/doctor"
	"github.com/sbx/sbx/sandbox"
)

func (a *app) doctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Try each backend, and say what works and how to fix the rest",
		Long: "Start real sandboxes on each backend and try their boundary from inside.\n" +
			"The exit status is 0 if the backend that a run would use passes, and 1 if not.",
		Example: "  sbx doctor\n  sbx doctor --backend native --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			report := doctorReport{Version: 1}
			preferred, err := config.Sources{Environ: os.Environ()}.Backend()
			if err != nil {
				return err
			}
			_ = a.settings.Choose(cmd.Context(), cmp.Or(a.backend, preferred), sandbox.Policy{}, func(backend backends.Backend) { report.Default = backend.Name() })
			a.status = 1
			for _, name := range a.settings.Candidates(a.backend) {
				found := a.examine(cmd.Context(), name)
				if report.Backends = append(report.Backends, found); found.OK && name == report.Default {
					a.status = 0
				}
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(report)
			}
			return report.print(cmd.OutOrStdout())
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "report as JSON")
	a.backendFlag(cmd)
	return cmd
}

func (a *app) examine(ctx context.Context, name string) doctor.Report {
	backend, err := a.settings.Open(name)
	if err != nil {
		return doctor.Unreachable(name, err)
	}
	defer backend.Close()
	return doctor.Examine(ctx, a.runner(backend), os.Getenv)
}

type doctorReport struct {
	Version  int             `json:"version"`
	Default  string          `json:"default"` // "" if a run would find none
	Backends []doctor.Report `json:"backends"`
}

func (r doctorReport) print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, backend := range r.Backends {
		verdict := map[bool]string{true: "works", false: "does not work"}[backend.OK]
		if backend.Backend == r.Default {
			verdict += ", and is the one that runs use"
		}
		fmt.Fprintf(table, "%s %s\n", backend.Backend, verdict)
		for _, check := range backend.Checks {
			fmt.Fprintf(table, "  %s\t%s\n", check.Status, check.Name)
			for line := range strings.Lines(check.Detail) {
				fmt.Fprintf(table, "\t  %s\n", strings.Map(sandbox.Visible, strings.TrimSpace(line)))
			}
		}
	}
	return table.Flush()
}

// insideCommand is the doctor's half that runs in the sandbox.
func insideCommand() *cobra.Command {
	return &cobra.Command{
		Use:    doctor.InsideCommand,
		Hidden: true,
		Args:   cobra.MinimumNArgs(1),
		RunE:   func(_ *cobra.Command, args []string) error { return doctor.Inside(args[0], args[1:]) },
	}
}
