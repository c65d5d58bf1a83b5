package cli

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sbx/sbx/config"
)

// policyFlags adds a flag for each key, and those that say which files to read.
func policyFlags(cmd *cobra.Command, sources *config.Sources) {
	workspaceFlag(cmd, sources)
	flags := cmd.Flags()
	for _, key := range config.Keys() {
		flags.VarP(settingFlag{key, &sources.Flags}, key.Flag(), key.Short, key.Help)
		if key.Switch {
			flags.Lookup(key.Flag()).NoOptDefVal = "true"
		}
		if key.Choices != nil {
			completeWith(cmd, key.Flag(), key.Choices...)
		}
	}
	// An empty value is a script's unset variable, and must not fall back on the workspace's file.
	named := func(target *string) func(string) error {
		return func(value string) error {
			if *target = value; value == "" {
				return errors.New("it is empty")
			}
			return nil
		}
	}
	flags.Func("policy", "use the policy in `FILE` instead of the workspace's sbx.toml", named(&sources.PolicyFile))
	flags.Func("policy-ref", "use sbx.toml as it is at the git revision `REV`", named(&sources.PolicyRef))
	flags.SetInterspersed(false) // flags after the command's name are its own
	flags.SortFlags = false
}

func workspaceFlag(cmd *cobra.Command, sources *config.Sources) {
	sources.Environ = os.Environ()
	cmd.Flags().StringVarP(&sources.Workspace, "workspace", "C", "", "the `DIR` to work in; relative paths start there (default the current folder)")
	_ = cmd.MarkFlagDirname("workspace")
}

// settingFlag collects a key's values as they are given.
type settingFlag struct {
	key      config.Key
	settings *[]config.Setting
}

func (f settingFlag) Set(text string) error {
	values := []string{text}
	if f.key.Commas {
		values = strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
	}
	for _, value := range values {
		*f.settings = append(*f.settings, config.Setting{Key: f.key.Name, Value: value, Origin: "--" + f.key.Flag()})
	}
	return nil
}

func (settingFlag) String() string { return "" }

func (f settingFlag) Type() string {
	if f.key.Switch {
		return "bool" // which the help text shows with no value
	}
	return "value"
}

// loadAsking loads the configuration. If the workspace's file needs trust and there is a terminal, it asks for it.
func loadAsking(ctx context.Context, sources config.Sources) (config.Config, error) {
	loaded, err := sources.Load(ctx)
	if request, untrusted := errors.AsType[*config.Request](err); untrusted && canAsk() {
		if showRequest(os.Stderr, request); confirm(trustQuestion) {
			if err := request.Trust(); err != nil {
				return loaded, err
			}
			return sources.Load(ctx)
		}
	}
	return loaded, err
}
