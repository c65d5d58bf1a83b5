package cli

import (
	"cmp"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/sbx/sbx/backends"
	"github.com/sbx/sbx/images"
)

func (a *app) imageCommand() *cobra.Command {
	// supply runs an action on the guest's image, and prints the reference that it then has.
	supply := func(cmd *cobra.Command, repository string, action func(images.Bundle) error) error {
		bundle, err := a.runner(nil).Bundle(cmd.Context())
		if err == nil {
			err = action(bundle)
		}
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), bundle.Ref(repository))
		}
		return err
	}
	cmd := &cobra.Command{
		Use:   "image",
		Short: "Supply the guest's image to a Kubernetes cluster",
		Long: "A Pod gets sbx's guest from an image, which must be of this very build. Its tag says which that is.\n" +
			"Push it and set " + backends.GuestImageVariable + " to the repository, or export it and load it on each node.",
		Example: "  sbx image push registry.example.com/sbx\n  sbx image export guest.tar && kind load image-archive guest.tar",
	}
	cmd.AddCommand(&cobra.Command{
		Use:     "export FILE",
		Short:   "Write the guest's image to a file",
		Example: "  sbx image export guest.tar",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			repository := cmp.Or(os.Getenv(backends.GuestImageVariable), images.BundleRepository)
			return supply(cmd, repository, func(b images.Bundle) error { return b.Export(repository, args[0]) })
		},
	}, &cobra.Command{
		Use:     "push REF",
		Short:   "Send the guest's image to a registry",
		Example: "  sbx image push registry.example.com/sbx",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return supply(cmd, args[0], func(b images.Bundle) error { return b.Push(cmd.Context(), args[0], images.DockerConfigDir(os.Getenv)) })
		},
	})
	return cmd
}
