package agents

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"

	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/presets"
	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/sandbox"
)

// DefaultPids is an agent's limit on processes and threads, unless its policy has one.
const DefaultPids = 4096

// Request is one run of an agent.
type Request struct {
	Agent   string
	Policy  sandbox.Policy // the profile adds to it
	Fresh   bool           // an empty home that is thrown away, instead of the project's
	SignIn  bool           // make sbx's own login for the agent
	Rebuild bool           // build the worker image again, with the agent's latest release
}

// launch is a Request with its profile applied.
type launch struct {
	Profile
	environ         []string
	home, workspace string // real paths on the host
	args            []string
	signingIn       bool
	login           login
	given           sandbox.Policy

	policy    sandbox.Policy
	preset    presets.Preset
	settings  map[string]settings
	usesLogin bool
	absent    []string // agents' settings that the workspace does not have
}

func (l *launch) getenv(name string) (value string) {
	for _, variable := range l.environ {
		if rest, ok := strings.CutPrefix(variable, name+"="); ok {
			value = rest
		}
	}
	return value
}

// Launch is an agent that is ready to run. Nothing has been started or written for it.
type Launch struct {
	*launch
	request Request
}

// Prepare applies a profile. args are the agent's own. If it has nothing to sign in with, the error is ErrNoLogin.
func (all Profiles) Prepare(hostEnv []string, request Request, args []string) (Launch, error) {
	profile, err := all.Find(request.Agent)
	if err != nil {
		return Launch{}, err
	}
	folders, err := sandbox.FindFolders(hostEnv)
	if err != nil {
		return Launch{}, err
	}
	l := &launch{
		Profile: profile, environ: hostEnv, home: mounts.NewFacts().Resolve(folders.Home).Real, args: args, signingIn: request.SignIn,
		login: login{filepath.Join(folders.State, "agents", profile.Name), profile.Login},
		given: request.Policy, policy: request.Policy.Clone(), preset: presets.Preset{Name: profile.Name + "'s profile"},
	}
	if l.workspace, err = folders.Workspace(request.Policy.Workspace); err != nil {
		return Launch{}, err
	}
	if request.SignIn {
		if l.args = slices.Concat(profile.Login.Args, args); profile.Login.File == "" {
			return Launch{}, invalid("%s's profile has no login; export a provider's key instead", profile.Name)
		}
	}
	l.policy.Pids = cmp.Or(l.policy.Pids, DefaultPids)
	l.policy.Allow, l.policy.Env = append(l.policy.Allow, profile.Allow...), slices.Concat(profile.Env, l.policy.Env)
	l.protect(all)
	l.showFiles()
	for _, step := range []func() error{l.readSettings, l.signIn, l.fixSettings} {
		if err := step(); err != nil {
			return Launch{}, err
		}
	}
	return Launch{l, request}, nil
}

// Unsupported reports each thing that the agent needs and a backend's engine lacks.
func (l Launch) Unsupported(backend string, engine runtime.Engine) error {
	policy := l.policy
	if policy.Image = l.baseImage(); engine.Cluster && l.policy.Image == "" {
		return runtime.Errorf(runtime.ErrUnsupported, "on a cluster %s comes from an image; build images/agent.Dockerfile, and name it with --image", l.Command)
	}
	return policy.Unsupported(backend, engine)
}

// protect covers every agent's settings in the workspace, since any of them may be run on the host later.
func (l *launch) protect(all Profiles) {
	for _, name := range all.Names() {
		for _, relative := range all[name].Protect {
			if _, err := os.Lstat(filepath.Join(l.workspace, relative)); err == nil {
				l.policy.Protect = append(l.policy.Protect, relative)
			} else if !slices.Contains(l.absent, relative) {
				l.absent = append(l.absent, relative)
			}
		}
	}
}

// onHost returns where the user has a file of the profile's.
func (l *launch) onHost(name string) string {
	for folder, variable := range l.Folders {
		if rest, ok := strings.CutPrefix(name, folder+"/"); ok && filepath.IsAbs(l.getenv(variable)) {
			return filepath.Join(l.getenv(variable), rest)
		}
	}
	return filepath.Join(l.home, name)
}

func (l *launch) showFiles() {
	for _, name := range l.Files {
		if _, err := os.Stat(l.onHost(name)); err == nil {
			l.policy.Mount = append(l.policy.Mount, l.onHost(name)+":~/"+name)
		}
	}
	for folder, variable := range l.Folders {
		if l.getenv(variable) != "" {
			l.preset.Env = append(l.preset.Env, variable+"="+path.Join(mounts.HomeDir, folder))
		}
	}
}

func (l *launch) readSettings() (err error) {
	l.settings = map[string]settings{}
	for name := range l.Settings {
		if l.settings[name], err = readSettings(l.onHost(name)); err != nil {
			return err
		}
	}
	l.set(l.Settings)
	return nil
}

// set changes settings files, with pairs of a mark and what to put in its place.
func (l *launch) set(fields map[string]settings, pairs ...string) {
	fill := strings.NewReplacer(append(pairs, "{workspace}", l.workspace)...)
	for name := range fields {
		if l.settings[name] == nil {
			l.settings[name] = settings{}
		}
		overlay(l.settings[name], fields[name], fill)
	}
}

// fixSettings hands the files over, and hides the user's own with their tokens, wherever the policy shows those.
func (l *launch) fixSettings() (err error) {
	l.preset.Fixed = map[string]string{}
	for name, document := range l.settings {
		if l.preset.Fixed[path.Join(mounts.HomeDir, name)], err = encodeSettings(name, document); err != nil {
			return err
		}
		l.preset.Hide = append(l.preset.Hide, l.onHost(name))
	}
	if l.Login.File != "" {
		l.preset.Hide = append(l.preset.Hide, l.onHost(l.Login.File))
	}
	return nil
}

// baseImage returns the image to install the agent in, or "" if the host's own will do.
func (l *launch) baseImage() string {
	if l.policy.Image == images.HostRef || l.policy.Image == "" && goruntime.GOOS == "linux" {
		return ""
	}
	return cmp.Or(l.policy.Image, images.NodeRef)
}

// Run runs the agent as Runner.Run does. command has all but its Args.
func (l Launch) Run(ctx context.Context, runner *sandbox.Runner, command sandbox.Command) (result sandbox.Result, err error) {
	policy, program := l.policy.Clone(), l.Command
	if base := l.baseImage(); base == "" {
		var shown []string
		program, shown, err = l.findProgram()
		policy.Image, policy.Read = images.HostRef, append(policy.Read, shown...)
	} else if _, builds := runner.Backend.(runtime.Builder); builds && l.Package != "" {
		policy.Image, err = runner.Build(ctx, command.Signals, images.AgentWorker(base, l.Command, l.Package), l.request.Rebuild)
	} else {
		policy.Image = base
	}
	var home *agentHome
	if err == nil {
		home, err = l.openHome(runner)
	}
	if err != nil {
		return sandbox.Failure(err), err
	}
	command.Args = append([]string{program}, l.args...)
	result, err = runner.RunWith(ctx, policy, sandbox.Options{Program: filepath.Base(l.Command), Home: home.dir, Presets: []*presets.Preset{&l.preset}}, command)

	signedIn, closeErr := home.close()
	if l.signingIn && !signedIn && closeErr == nil && result.Outcome == sandbox.Exited {
		result.Outcome, result.ExitCode, closeErr = sandbox.NoLogin, sandbox.ExitFailed, runtime.Errorf(ErrNoLogin, "%s ended without signing in", l.Name)
	}
	if err = errors.Join(err, closeErr); err != nil {
		result.Error = err.Error()
	}
	for _, name := range l.absent {
		if _, err := os.Lstat(filepath.Join(l.workspace, name)); err == nil {
			result.Notes = append(result.Notes, fmt.Sprintf("%s has appeared in the workspace; an agent on the host would run what it says, so check it first", name))
		}
	}
	return result, err
}

// Failure is sandbox.Failure that knows ErrNoLogin.
func Failure(err error) sandbox.Result {
	result := sandbox.Failure(err)
	if errors.Is(err, ErrNoLogin) {
		result.Outcome = sandbox.NoLogin
	}
	return result
}
