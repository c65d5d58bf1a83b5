package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/sbx/sbx/agents"
	"github.com/sbx/sbx/backends"
	"github.com/sbx/sbx/config"
	"github.com/sbx/sbx/sandbox"
)

func (a *app) agentCommand() *cobra.Command {
	var sources config.Sources
	var request agents.Request
	var resultPath string
	cmd := &cobra.Command{
		Use:   "agent NAME [flags] [-- ARGS...]",
		Short: "Run a coding agent under its profile",
		Long: `Run your own claude, codex, gemini, opencode, grok, muse or antigravity in a sandbox, with your
instructions and settings, able to reach its provider and nothing else. ARGS are the agent's.

An API key in your environment goes in as a placeholder. Without one, sign in once with --login.`,
		Example:               "  sbx agent claude\n  sbx agent codex --allow @npm -- exec 'fix the tests'\n  sbx agent claude --login",
		DisableFlagsInUseLine: true,
		Args:                  cobra.MinimumNArgs(1),
		ValidArgsFunction: func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			profiles, _ := agents.LoadProfiles(os.Environ())
			return profiles.Names(), cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			own, err := flagsAfterName(cmd, args)
			if err != nil {
				return err
			}
			file, err := openResultFile(resultPath)
			if err != nil {
				return err
			}
			request.Agent = args[0]
			result := a.runAgent(cmd.Context(), sources, &request, own)
			report(result, request.Policy)
			a.status = result.ExitCode
			return file.write(result)
		},
	}
	policyFlags(cmd, &sources)
	flags := cmd.Flags()
	flags.BoolVar(&request.Fresh, "fresh", false, "use an empty home that is thrown away, instead of this project's")
	flags.BoolVar(&request.SignIn, "login", false, "sign in, for every project; your own login is never shared")
	flags.BoolVar(&request.Rebuild, "rebuild", false, "with an image, install the agent's latest release again")
	flags.StringVar(&resultPath, "result", "", "write the outcome to `FILE` as JSON")
	return cmd
}

// flagsAfterName reads the flags that follow a command's first argument, and returns the rest.
func flagsAfterName(cmd *cobra.Command, args []string) ([]string, error) {
	if err := cmd.Flags().Parse(args[1:]); err != nil {
		return nil, cmd.FlagErrorFunc()(cmd, fmt.Errorf("%w; put -- before what is not sbx's", err))
	}
	return cmd.Flags().Args(), nil
}

func (a *app) runAgent(ctx context.Context, sources config.Sources, request *agents.Request, args []string) (result sandbox.Result) {
	loaded, err := loadAsking(ctx, sources)
	var profiles agents.Profiles
	var launch agents.Launch
	if request.Policy = loaded.Policy; err == nil {
		profiles, err = agents.LoadProfiles(sources.Environ)
	}
	if err == nil {
		request.Policy.Pids = cmp.Or(request.Policy.Pids, agents.DefaultPids)
		launch, err = profiles.Prepare(sources.Environ, *request, args)
	}
	if err == nil {
		err = a.settings.Choose(ctx, loaded.Backend, launch, func(backend backends.Backend) {
			command := sandbox.Command{Signals: catchSignals()}
			restore := connectStdio(&command)
			defer restore()
			result, _ = launch.Run(ctx, a.runner(backend), command) // the Result carries the error's text
		})
	}
	if err != nil {
		return agents.Failure(err)
	}
	return result
}
