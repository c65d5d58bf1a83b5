package cli

import (
	"cmp"
	"os/exec"
	goruntime "runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sbx/sbx/config"
)

func initCommand() *cobra.Command {
	var sources config.Sources
	var withImage bool
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a first sbx.toml for this project",
		Long: "Write a first sbx.toml for the Go, Rust, Python or Node project in the workspace, and trust it.\n" +
			"On a Mac, or if the toolchain is not installed, the file names an image that has it.",
		Example: "  sbx init\n  sbx init --with-image",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			starter, err := sources.Init(withImage || goruntime.GOOS != "linux", func(program string) bool {
				_, err := exec.LookPath(program)
				return err == nil
			})
			if err == nil {
				say("wrote and trusted %s, for %s", starter.Path, cmp.Or(strings.Join(starter.Projects, " and "), "no known kind of project"))
			}
			return err
		},
	}
	workspaceFlag(cmd, &sources)
	cmd.Flags().BoolVar(&withImage, "with-image", false, "name an image in any case, as for a remote engine or a team with Macs")
	return cmd
}
