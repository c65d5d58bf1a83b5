package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sbx/sbx/config"
	"github.com/sbx/sbx/sandbox"
)

// findLive returns the run that args name, or with no args the workspace's only one.
func findLive(sources config.Sources, args []string) (sandbox.Live, error) {
	if len(args) > 0 {
		return sandbox.FindLive(sources.Environ, args[0])
	}
	all, err := sandbox.ListLive(sources.Environ)
	if err != nil {
		return sandbox.Live{}, err
	}
	folders, _ := sandbox.FindFolders(sources.Environ)
	dir, err := folders.Workspace(sources.Workspace)
	var ids []string
	all = slices.DeleteFunc(all, func(live sandbox.Live) bool { return live.Workspace != dir })
	for _, live := range all {
		ids = append(ids, live.RunID)
	}
	switch {
	case err != nil:
		return sandbox.Live{}, err
	case len(all) == 0:
		return sandbox.Live{}, fmt.Errorf("no run is live in %q; name the workspace with -C, or the run by its id", dir)
	case len(all) > 1:
		return sandbox.Live{}, fmt.Errorf("%d runs are live in %q; name one of %s", len(all), dir, strings.Join(ids, ", "))
	}
	return all[0], nil
}

func allowCommand() *cobra.Command {
	var sources config.Sources
	var save bool
	cmd := &cobra.Command{
		Use:     "allow [RUN] RULE",
		Short:   "Let a live run reach one more host",
		Long:    "Let a live run reach one more host. RUN can be left out if the workspace has only one.",
		Example: "  sbx allow api.example.com\n  sbx allow k3f7x2mq4a db.example.com:5432 --save",
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(_ *cobra.Command, args []string) error {
			rule := strings.TrimSpace(args[len(args)-1])
			live, err := findLive(sources, args[:len(args)-1])
			if err == nil {
				err = live.Allow(rule)
			}
			if sources.Workspace = live.Workspace; err != nil || !save {
				return err
			}
			if err := sources.SaveAllow(rule); err != nil {
				return fmt.Errorf("the run has the rule, but it is not saved: %w", err)
			}
			return nil
		},
	}
	workspaceFlag(cmd, &sources)
	cmd.Flags().BoolVar(&save, "save", false, "also add the rule to the sbx.toml of the run's workspace, and trust it")
	return cmd
}

func publishCommand() *cobra.Command {
	var sources config.Sources
	cmd := &cobra.Command{
		Use:   "publish [RUN] [HOSTPORT:]PORT",
		Short: "Reach a server in a live run from the host",
		Long: "Serve a port of a live run on the host's loopback, and print the address. HOSTPORT 0 takes a\n" +
			"free one. RUN can be left out if the workspace has only one.",
		Example: "  sbx publish 3000\n  sbx publish k3f7x2mq4a 0:3000",
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			live, err := findLive(sources, args[:len(args)-1])
			if err != nil {
				return err
			}
			address, err := live.Publish(args[len(args)-1])
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), address)
			}
			return err
		},
	}
	workspaceFlag(cmd, &sources)
	return cmd
}
