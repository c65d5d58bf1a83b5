package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"
	"golang.org/x/text/runes"
	"golang.org/x/text/transform"

	"github.com/sbx/sbx/config"
	"github.com/sbx/sbx/sandbox"
	"github.com/sbx/sbx/workspace"
)

// changesCommand completes a command that acts on one run's changes.
func changesCommand(cmd *cobra.Command, act func(*cobra.Command, *workspace.Changes) error) *cobra.Command {
	var sources config.Sources
	workspaceFlag(cmd, &sources)
	cmd.Args = cobra.MaximumNArgs(1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		changes, err := findChanges(sources, args)
		if err != nil {
			return err
		}
		return act(cmd, changes)
	}
	return cmd
}

func findChanges(sources config.Sources, args []string) (*workspace.Changes, error) {
	folders, foldersErr := sandbox.FindFolders(sources.Environ)
	store, storeErr := sandbox.Changes(sources.Environ)
	if foldersErr != nil || storeErr != nil {
		return nil, errors.Join(foldersErr, storeErr)
	}
	if len(args) > 0 && sources.Workspace == "" {
		return store.Open(args[0])
	}
	dir, err := folders.Workspace(sources.Workspace)
	if err != nil {
		return nil, err
	} else if len(args) == 0 {
		return store.Last(dir)
	}
	changes, err := store.Open(args[0])
	if err == nil && changes.Workspace != dir {
		return nil, fmt.Errorf("the run %s was in %q, not in %q; leave -C out, or pipe `sbx diff` to `git apply`", args[0], changes.Workspace, dir)
	}
	return changes, err
}

func diffCommand() *cobra.Command {
	var stat, list, asJSON bool
	cmd := changesCommand(&cobra.Command{
		Use:     "diff [RUN]",
		Short:   "Show an overlay run's changes",
		Long:    "Show what an overlay run changed, as a patch that `git apply` takes.\nRUN is by default the workspace's last.",
		Example: "  sbx diff\n  sbx diff --stat k3f7x2mq4a\n  sbx diff --list",
	}, func(cmd *cobra.Command, changes *workspace.Changes) error {
		defer describeRest(changes)
		if stat || asJSON {
			return printStats(cmd.OutOrStdout(), changes, asJSON)
		} else if !term.IsTerminal(unix.Stdout) {
			return changes.WritePatch(cmd.OutOrStdout())
		}
		// A control character could hide a line from the person who reviews it.
		safe := transform.NewWriter(cmd.OutOrStdout(), runes.Map(func(r rune) rune {
			if r == '\n' || r == '\t' {
				return r
			}
			return sandbox.Visible(r)
		}))
		return errors.Join(changes.WritePatch(safe), safe.Close())
	})
	show := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if list {
			return listChanges(cmd.OutOrStdout(), asJSON)
		}
		return show(cmd, args)
	}
	cmd.Flags().BoolVar(&stat, "stat", false, "show a line for each file")
	cmd.Flags().BoolVar(&list, "list", false, "list the runs that have changes stored, in every workspace")
	cmd.Flags().BoolVar(&asJSON, "json", false, "give --stat or --list as JSON")
	cmd.MarkFlagsMutuallyExclusive("stat", "list")
	return cmd
}

// describeRest says what a patch cannot show.
func describeRest(changes *workspace.Changes) {
	say("%s", strings.Join(changes.Notes, "\n"))
	for _, change := range changes.Files {
		if change.Stale {
			say("%q changed on the host during the run, so this is against the host's version and `sbx apply` refuses it", change.Name)
		}
	}
	for i, work := range changes.Git {
		if len(work.Refs)+len(work.Stashes) > 0 || work.Head != work.Base {
			say("the run also made commits or moved refs in %q; see them with: git --git-dir %s log --all", work.Top, shellWord(changes.GitDir(i)))
		}
	}
}

func shellWord(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

func printStats(out io.Writer, changes *workspace.Changes, asJSON bool) error {
	stats, err := changes.Stats()
	if err != nil {
		return err
	} else if asJSON {
		return json.NewEncoder(out).Encode(struct {
			Version int              `json:"version"`
			RunID   string           `json:"run_id"`
			Files   []workspace.Stat `json:"files"`
		}{1, changes.RunID, stats})
	}
	table, added, deleted := tabwriter.NewWriter(out, 0, 0, 1, ' ', 0), 0, 0
	for _, stat := range stats {
		name, size := workspace.Quote(stat.Path), fmt.Sprintf("+%d -%d", stat.Added, stat.Deleted)
		if stat.From != "" {
			name = workspace.Quote(stat.From) + " => " + name
		}
		if added, deleted = added+stat.Added, deleted+stat.Deleted; stat.Binary {
			size = "binary"
		}
		fmt.Fprintf(table, " %s\t| %s\t%s\n", name, stat.Status, size)
	}
	if len(stats) > 0 {
		fmt.Fprintf(table, " %s changed, %s(+), %s(-)\n", count(len(stats), "file"), count(added, "insertion"), count(deleted, "deletion"))
	}
	return table.Flush()
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

func listChanges(out io.Writer, asJSON bool) error {
	type run struct {
		RunID     string    `json:"run_id"`
		Began     time.Time `json:"began"`
		Changes   int       `json:"changes"`
		Workspace string    `json:"workspace"`
	}
	store, err := sandbox.Changes(os.Environ())
	if err != nil {
		return err
	}
	all, err := store.List()
	runs, table := []run{}, tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, c := range all {
		if c.Count() > 0 {
			runs = append(runs, run{c.RunID, c.Began, c.Count(), c.Workspace})
		}
	}
	if asJSON {
		return errors.Join(err, json.NewEncoder(out).Encode(map[string]any{"version": 1, "runs": runs}))
	}
	for _, r := range runs {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", r.RunID, r.Began.Local().Format(time.DateTime), count(r.Changes, "change"), strings.Map(sandbox.Visible, r.Workspace))
	}
	return errors.Join(err, table.Flush())
}

func applyCommand() *cobra.Command {
	var skipConflicts bool
	cmd := changesCommand(&cobra.Command{
		Use:   "apply [RUN]",
		Short: "Put an overlay run's changes into its workspace",
		Long: "Put an overlay run's changes and commits into its workspace. If the host has changed\n" +
			"one of those files since the run began, nothing is applied. RUN is by default the workspace's last.",
		Example: "  sbx apply\n  sbx apply --skip-conflicts k3f7x2mq4a",
	}, func(cmd *cobra.Command, changes *workspace.Changes) error {
		notes, err := changes.Apply(cmd.Context(), skipConflicts)
		say("%s", strings.Join(notes, "\n"))
		if _, conflict := errors.AsType[*workspace.ConflictError](err); conflict {
			return fmt.Errorf("%w, so nothing is applied; undo that, or keep it and apply the rest with --skip-conflicts", err)
		}
		return err
	})
	cmd.Flags().BoolVar(&skipConflicts, "skip-conflicts", false, "leave alone what the host has changed, and apply the rest")
	return cmd
}

func discardCommand() *cobra.Command {
	return changesCommand(&cobra.Command{
		Use:     "discard [RUN]",
		Short:   "Throw an overlay run's changes away",
		Long:    "Throw an overlay run's changes and commits away. RUN is by default the workspace's last.",
		Example: "  sbx discard\n  sbx discard k3f7x2mq4a",
	}, func(_ *cobra.Command, changes *workspace.Changes) error { return changes.Discard() })
}
