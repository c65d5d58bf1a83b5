package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sbx/sbx/backends"
	"github.com/sbx/sbx/config"
	"github.com/sbx/sbx/gates"
	"github.com/sbx/sbx/sandbox"
)

func (a *app) gateCommand() *cobra.Command {
	var sources config.Sources
	var runner gates.Runner
	var reportDir string
	cmd := &cobra.Command{
		Use:   "gate [NAME...]",
		Short: "Run the gates of sbx.toml",
		Long: `Run the named gates of sbx.toml and those that they need, or all, each in a fresh sandbox.
Policy flags apply to every gate.

The exit status is 0 if all pass, 1 if one fails or times out, and 125 if only sbx or a
sandbox failed. When CI is set, --policy-ref or --policy must say which policy counts.`,
		Example: "  sbx gate\n  sbx gate test lint --fail-fast\n  sbx gate --policy-ref origin/main --report-dir /tmp/report",
		RunE: func(cmd *cobra.Command, names []string) (err error) {
			if runner.Jobs < 0 {
				return errors.New("--jobs is negative; give a number from 1")
			}
			if reportDir != "" {
				folders, _ := sandbox.FindFolders(sources.Environ)
				workspace, err := folders.Workspace(sources.Workspace)
				if err == nil {
					runner.Reports, err = gates.OpenDir(reportDir, workspace)
				}
				if err != nil {
					return err
				}
				defer runner.Reports.Close()
			}
			a.status, err = a.runGates(cmd.Context(), runner, sources, names)
			return err
		},
	}
	policyFlags(cmd, &sources)
	flags := cmd.Flags()
	flags.SetInterspersed(true)
	flags.IntVarP(&runner.Jobs, "jobs", "j", 0, "run `N` gates at once (default one for each CPU; 32 on a cluster)")
	flags.BoolVar(&runner.FailFast, "fail-fast", false, "stop all gates at the first that does not pass")
	flags.StringVar(&reportDir, "report-dir", "", "write report.json, junit.xml and the evidence to `DIR`")
	return cmd
}

func inCI() bool { return !slices.Contains([]string{"", "0", "false"}, os.Getenv("CI")) }

func (a *app) runGates(ctx context.Context, runner gates.Runner, sources config.Sources, names []string) (status int, _ error) {
	if inCI() && sources.PolicyRef == "" && sources.PolicyFile == "" {
		return 0, errors.New("CI is set, where the workspace's own sbx.toml may be a pull request's; name the policy with --policy-ref origin/main or --policy FILE")
	}
	loaded, err := loadAsking(ctx, sources)
	if err != nil {
		return 0, err
	}
	chosen, err := loaded.Gates.Select(names...)
	if err != nil {
		return 0, err
	}
	if i := slices.IndexFunc(chosen, func(g gates.Gate) bool { return len(g.FromBase) > 0 }); i >= 0 && loaded.Base == "" && inCI() {
		return 0, fmt.Errorf("the gate %s has from_base, and there is no base commit; name it with --policy-ref", chosen[i].Name)
	}

	ctx, stop := untilSignal(ctx)
	defer stop()
	display := newDisplay(chosen)
	var report gates.Report
	chooseErr := a.settings.Choose(ctx, loaded.Backend, chosen, func(backend backends.Backend) {
		runner.Sandboxes, runner.Base, runner.Progress = *a.runner(backend), loaded.Base, display
		report, err = runner.Run(ctx, chosen)
	})
	return report.ExitCode(), errors.Join(cmp.Or(chooseErr, err), display.close(report))
}
