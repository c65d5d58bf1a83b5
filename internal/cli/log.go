package cli

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/sbx/sbx/config"
	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/sandbox"
)

// logRow has fixed widths, so that a record that is followed lines up.
const logRow = "%-8s  %-7s  %-34s  %8s  %s\n"

func logCommand() *cobra.Command {
	var sources config.Sources
	var asJSON, follow bool
	cmd := &cobra.Command{
		Use:     "log [RUN]",
		Short:   "Show what a run reached, and what it was denied",
		Long:    "Show a run's record of network decisions. RUN is by default the workspace's last.",
		Example: "  sbx log\n  sbx log --follow\n  sbx log --json k3f7x2mq4a",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			log, err := sandbox.FindLog(sources.Environ, strings.Join(args, ""), sources.Workspace)
			if err != nil {
				return err
			}
			out := cmd.OutOrStdout()
			if !follow {
				buffered := bufio.NewWriter(out)
				defer buffered.Flush()
				out = buffered
			}
			if asJSON {
				encoder := json.NewEncoder(out)
				return log.Read(cmd.Context(), follow, func(record network.Record) error { return encoder.Encode(record) })
			}
			fmt.Fprintf(out, logRow, "TIME", "VERDICT", "HOST (run "+log.RunID+")", "BYTES", "RULE")
			return log.Read(cmd.Context(), follow, func(record network.Record) error { return printRecord(out, record) })
		},
	}
	workspaceFlag(cmd, &sources)
	cmd.Flags().BoolVar(&asJSON, "json", false, "show as JSON Lines")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the run ends")
	return cmd
}

func printRecord(out io.Writer, r network.Record) error {
	size, detail := units.HumanSizeWithPrecision(float64(r.Bytes), 3), cmp.Or(r.Reason, r.Rule)
	switch {
	case r.Open:
		size = "open"
	case r.Verdict == network.Unrecorded:
		detail = count(r.Count, "more decision")
	}
	if r.Request != "" && !strings.Contains(detail, r.Request) {
		detail += "  (" + r.Request + ")"
	}
	text := func(s string) string { return strings.Map(sandbox.Visible, s) }
	_, err := fmt.Fprintf(out, logRow, r.Time.Local().Format(time.TimeOnly), text(string(r.Verdict)), text(network.Target{Host: r.Host, Port: r.Port}.String()), size, text(detail))
	return err
}
