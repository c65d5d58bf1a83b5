package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/presets"
	"github.com/sbx/sbx/runtime"
)

// access is a policy's network with its presets and secrets looked up.
type access struct {
	network.Config
	presets []*presets.Preset
	env     environ  // placeholders, and where the certificates are
	hide    []string // files that secrets came from
	roots   [][]byte // what the host trusts, if trust is set
	trust   *trust   // nil if the sandbox's own certificates will do
}

// gatherAccess reads the operator's configuration. With dryRun it fetches no --secret and writes nothing.
func (r *Runner) gatherAccess(ctx context.Context, policy Policy, given []*presets.Preset, filter *network.Filter, dryRun bool) (_ *access, err error) {
	a, env := &access{Config: network.Config{Filter: filter}}, environ(r.Environ)
	places, err := FindFolders(env)
	if err != nil {
		return nil, err
	}
	workspace, err := places.Workspace(policy.Workspace)
	if err != nil {
		return nil, err
	}
	facts := mounts.NewFacts()
	operator := presets.Operator{
		Environ: env, Home: facts.Resolve(places.Home).Real, Writable: []string{workspace}, Cache: filepath.Join(places.Cache, "presets"), DryRun: dryRun,
	}
	for _, path := range policy.Write {
		operator.Writable = append(operator.Writable, facts.Resolve(places.expand(path, workspace)).Real)
	}
	for _, preset := range given {
		a.allow(preset)
	}
	err = errors.Join(
		a.addPresets(ctx, operator, policy),
		a.addSecrets(ctx, secretSources{places, workspace, env, r.notices(), dryRun}, policy),
		filter.CheckRequestRules(), a.checkCleartext())
	// A run that allows nothing yet must not fail for the sake of a proxy that it may never use.
	var companyErr error
	if a.Company, companyErr = network.CompanyFromEnv(env.get); companyErr != nil && filter.AllowsAny() {
		err = errors.Join(err, companyErr)
	}
	if err == nil && filter.AllowsAny() {
		err = a.addTrust(env)
	}
	if err != nil {
		return nil, runtime.Errorf(runtime.ErrInvalid, "%w", err)
	}
	return a, nil
}

func (a *access) addPresets(ctx context.Context, operator presets.Operator, policy Policy) error {
	for i, name := range slices.Concat(policy.Allow, policy.Deny) {
		allowed := i < len(policy.Allow)
		if !presets.Is(name) || allowed && slices.ContainsFunc(a.presets, func(p *presets.Preset) bool { return strings.EqualFold(p.Name, name) }) {
			continue
		}
		preset, err := operator.Load(ctx, name)
		if err != nil {
			return err
		}
		if allowed {
			a.allow(preset)
			continue
		}
		for _, host := range preset.Hosts {
			a.Filter.AddPresetRule(network.PresetRule{Preset: preset.Name, Rule: host.Rule, Deny: true})
		}
	}
	return nil
}

func (a *access) allow(preset *presets.Preset) {
	a.presets, a.hide = append(a.presets, preset), append(a.hide, preset.Hide...)
	for _, host := range preset.Hosts {
		a.Filter.AddPresetRule(network.PresetRule{Preset: preset.Name, Rule: host.Rule, Mirror: host.Mirror})
	}
	for _, secret := range preset.Secrets {
		a.addSecret(secret)
	}
}

// checkCleartext holds a secret with no TLS to this machine.
func (a *access) checkCleartext() error {
	for _, secret := range a.Secrets {
		if secret.Cleartext && !a.Filter.StaysOnMachine(secret.Host) {
			return fmt.Errorf("a secret is sent in the clear only to this machine's own loopback; add --forward %d, or use HTTPS", secret.Host.Port)
		}
	}
	return nil
}

func (a *access) addSecret(secret network.Secret) {
	a.Secrets = append(a.Secrets, secret)
	a.Filter.AddSecretHost(secret.Host)
}

// additions returns what the network adds to a sandbox's files and variables.
func (a *access) additions(scratch string, hostImage bool) (rules []mounts.Rule, grafts []mounts.Graft, entries []mounts.Entry, env environ) {
	for _, path := range a.hide {
		rules = append(rules, mounts.Rule{Path: path, Access: mounts.Hide, Origin: "a secret's file", Optional: true})
	}
	for _, preset := range a.presets {
		setups := []presets.Setup{preset.Setup}
		if hostImage {
			setups = append(setups, preset.HostImage)
		}
		for _, setup := range setups {
			env = append(env, setup.Env...)
			for _, path := range setup.Read {
				rules = append(rules, mounts.Rule{Path: path, Access: mounts.Read, Origin: preset.Name, Optional: true})
			}
			for _, path := range slices.Sorted(maps.Keys(setup.Files)) {
				name, _ := mounts.Relative(path, mounts.HomeDir)
				entries = append(entries, mounts.Entry{Path: filepath.Join(mounts.ScratchHome, name), Content: setup.Files[path]})
			}
			for _, path := range slices.Sorted(maps.Keys(setup.Fixed)) {
				name := fmt.Sprint("fixed", len(grafts))
				grafts = append(grafts, mounts.Graft{Kind: mounts.Provided, Target: path, Source: filepath.Join(scratch, name), ReadOnly: true, IsFile: true, Origin: preset.Name})
				entries = append(entries, mounts.Entry{Path: name, Content: setup.Fixed[path]})
			}
		}
	}
	if a.trust != nil {
		entries = append(entries, a.trust.files...)
	}
	return rules, grafts, entries, append(env, a.env...)
}

func (a *access) notices() (notices []string) {
	for _, preset := range a.presets {
		notices = append(notices, preset.Notices...)
	}
	return notices
}
