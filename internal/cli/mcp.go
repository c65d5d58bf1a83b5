package cli

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/backends"
	"github.com/sbx/sbx/config"
	"github.com/sbx/sbx/grants"
	"github.com/sbx/sbx/internal/mcp"
)

func (a *app) mcpCommand() *cobra.Command {
	var sources config.Sources
	var hostGrants bool
	cmd := &cobra.Command{
		Use:   "mcp [flags]",
		Short: "Serve a sandbox to an agent, as an MCP server on stdio",
		Long: "Serve a warm sandbox over the Model Context Protocol on stdin and stdout, so that an agent that runs\n" +
			"outside can send its shell commands there. The policy is fixed now, and no tool can widen it.",
		Example: "  claude mcp add sbx -- sbx mcp --allow @npm",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			loaded, err := sources.Load(cmd.Context())
			server := &mcp.Server{Config: loaded, Caller: stdioCaller(), Version: version()}
			if hostGrants && err == nil {
				server.Broker, err = openBroker()
			}
			if err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			chooseErr := a.settings.Choose(ctx, loaded.Backend, loaded.Policy, func(backend backends.Backend) {
				server.Runner = a.runner(backend)
				result, failure := server.Serve(ctx, &sdk.StdioTransport{})
				result.Error, err = "", failure
				report(result, loaded.Policy)
			})
			return cmp.Or(chooseErr, err)
		},
	}
	policyFlags(cmd, &sources)
	cmd.Flags().BoolVar(&hostGrants, "host-grants", false, "let the agent ask to run a command on the host, which you approve with `sbx approve`")
	return cmd
}

// stdioCaller is whoever started this process and holds its pipes. One at the other end of a network connection is nobody known.
func stdioCaller() grants.Principal {
	address, _ := unix.Getsockname(unix.Stdin)
	_, local := address.(*unix.SockaddrUnix)
	return grants.Principal{ID: fmt.Sprintf("stdio of process %d (%.8s)", os.Getppid(), rand.Text()), Trusted: address == nil || local}
}
