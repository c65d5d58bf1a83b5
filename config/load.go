package config

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx/sbx/sandbox"
	"github.com/sbx/sbx/workspace/git"
)

// FileName is a workspace's policy file.
const FileName = "sbx.toml"

// Sources says where settings come from. Later ones win: the user's config.toml, then
// the workspace's sbx.toml or instead PolicyRef's and PolicyFile's, then Flags.
type Sources struct {
	Environ    []string // the host's, which locates the user's file and trust records
	Workspace  string   // default: the current folder
	PolicyRef  string   // a git revision whose sbx.toml the operator vouches for
	PolicyFile string   // a file of the operator's
	Flags      []Setting
}

// Load adds the sources up. If the workspace's file widens the sandbox and is not trusted, the error is a *Request.
func (s Sources) Load(ctx context.Context) (Config, error) {
	places, user, err := s.locate()
	if err != nil {
		return Config{}, err
	}
	var project []Setting
	if s.PolicyRef == "" && s.PolicyFile == "" {
		request, err := places.request(user)
		if err != nil {
			return Config{}, err
		}
		if !request.Trusted() {
			return Config{}, request
		}
		project = request.settings
	}
	var refErr, fileErr error
	var operators []Setting
	c := Config{Policy: sandbox.Policy{Workspace: places.workspace}}
	if s.PolicyRef != "" {
		c.Base, project, refErr = s.readRevision(ctx, places.workspace)
	}
	if s.PolicyFile != "" {
		operators, fileErr = readFile(s.PolicyFile)
		path, _ := filepath.Abs(s.PolicyFile)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() { // or the command could widen the next run
			operators = append(operators, Setting{Key: "protect", Value: path, Origin: "--policy"})
		}
	}
	err = c.applyWithGates(slices.Concat(user, project, operators), s.Flags)
	return c, cmp.Or(refErr, fileErr, err)
}

// Request returns what the workspace's sbx.toml asks for.
func (s Sources) Request() (*Request, error) {
	places, user, err := s.locate()
	if err != nil {
		return nil, err
	}
	return places.request(user)
}

// Backend returns the backend that the user's own file names, if any.
func (s Sources) Backend() (string, error) {
	var c Config
	_, user, err := s.locate()
	if err == nil {
		err = c.Apply(user...)
	}
	return c.Backend, err
}

type places struct {
	workspace string // a real path
	state     string
}

// locate also reads the user's own settings.
func (s Sources) locate() (p places, user []Setting, err error) {
	folders, err := sandbox.FindFolders(s.Environ)
	if err != nil {
		return p, nil, err
	}
	p.state = folders.State
	if p.workspace, err = folders.Workspace(s.Workspace); err != nil {
		return p, nil, err
	}
	user, err = readFile(folders.ConfigFile())
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if i := slices.IndexFunc(user, func(s Setting) bool { return s.Gate != "" }); i >= 0 {
		return p, nil, invalid("%s: gates belong to a project; move them to its %s", user[i].Origin, FileName)
	}
	// A variable is more particular than the user's file.
	if slices.ContainsFunc(s.Environ, func(v string) bool { return strings.HasPrefix(v, "SBX_BACKEND=") && v != "SBX_BACKEND=" }) {
		user = slices.DeleteFunc(user, func(s Setting) bool { return s.Key == "backend" })
	}
	return p, user, err
}

func readFile(path string) ([]Setting, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, invalid("cannot read the policy: %w", err)
	}
	defer file.Close()
	return Parse(path, file)
}

func readWorkspaceFile(workspace string) ([]Setting, error) {
	file, err := openWorkspaceFile(workspace, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	return fromRepository(Parse(FileName, file))
}

// readRevision looks the revision up once, so that the policy and the gates' base are of one commit.
func (s Sources) readRevision(ctx context.Context, workspace string) (commit string, _ []Setting, _ error) {
	name, program := s.PolicyRef+":"+FileName, git.Find(s.Environ, []string{workspace})
	unreadable := func(why any) error {
		return invalid("cannot read %s; fetch that revision, or name one that has the file: %v", name, why)
	}
	commit, err := program.Commit(ctx, workspace, s.PolicyRef)
	if err != nil {
		return "", nil, unreadable(err)
	}
	show := program.Command(ctx, workspace, "cat-file", "blob", commit+":./"+FileName)
	var complaint bytes.Buffer
	show.Stderr = &complaint
	content, err := show.StdoutPipe()
	if err = cmp.Or(err, show.Start()); err != nil {
		return "", nil, unreadable(err)
	}
	settings, err := fromRepository(Parse(name, content))
	content.Close()
	if gitErr := show.Wait(); gitErr != nil && err == nil {
		words, _, _ := strings.Cut(strings.TrimSpace(complaint.String()), "\n")
		err = unreadable(words)
	}
	return commit, settings, err
}

// fromRepository refuses the keys that no repository may set, trusted or not.
func fromRepository(settings []Setting, err error) ([]Setting, error) {
	for _, s := range settings {
		if key, _ := FindKey(s.Key); key.operatorOnly != nil && key.operatorOnly(s.Value) {
			return nil, invalid("%s: a repository cannot set %s like this; use --%s, or your own config.toml", s.Origin, s.Key, key.Flag())
		}
	}
	return settings, err
}
