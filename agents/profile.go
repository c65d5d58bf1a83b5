// Package agents runs a coding agent in a sandbox, with the user's own
// instructions and a home of its own, able to reach its provider and nothing else.
package agents

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/sandbox"
)

// profileVersion is the format's version, which a file may state.
const profileVersion = 1

// Profile is what sbx knows of one agent. Unless it says otherwise, its paths are relative to the home folder.
type Profile struct {
	Name    string `toml:"-"`
	Version int    `toml:"version"`

	Command string `toml:"command"`
	Release bool   `toml:"release"` // it needs the files that came with its program
	Package string `toml:"package"` // on npm, for the worker image

	Allow   []string          `toml:"allow"`   // beside its provider
	Env     []string          `toml:"env"`     // as in sandbox.Policy
	Files   []string          `toml:"files"`   // the user's own, shown read-only
	Protect []string          `toml:"protect"` // in the workspace
	Folders map[string]string `toml:"folders"` // the variable that moves each
	Seed    map[string]string `toml:"seed"`    // files for a new home

	// Settings are the user's JSON or TOML files, which cross with no tokens, and what to set in each.
	Settings map[string]map[string]any `toml:"settings"`

	Providers  []Provider `toml:"providers"`
	ModelFlags []string   `toml:"model_flags"` // whose value is PROVIDER/MODEL, as that of the setting model is
	Login      Login      `toml:"login"`
}

// Provider is an API that takes a key.
type Provider struct {
	Name        string   `toml:"name"`
	Keys        []string `toml:"keys"` // variables, any of which will do
	URL         string   `toml:"url"`
	URLVariable string   `toml:"url_variable"` // replaces URL
	// Settings come on top of the profile's, with {url} and {key} filled in.
	Settings map[string]map[string]any `toml:"settings"`
}

// Login is how an agent signs in with no key.
type Login struct {
	File      string   `toml:"file"`
	Args      []string `toml:"args"`      // that make it sign in
	Allow     []string `toml:"allow"`     // the hosts that it uses then, and afterwards
	Exclusive bool     `toml:"exclusive"` // one run at a time can use it
}

//go:embed profiles
var shipped embed.FS

const maxFileSize = 1 << 20

// Profiles are agents by name.
type Profiles map[string]Profile

// LoadProfiles returns those that sbx ships and the user's own, which replace any of the same name.
func LoadProfiles(hostEnv []string) (Profiles, error) {
	folders, err := sandbox.FindFolders(hostEnv)
	if err != nil {
		return nil, err
	}
	own, _ := fs.Sub(shipped, "profiles")
	all, dir := Profiles{}, filepath.Join(folders.Config, "agents")
	for _, files := range []fs.FS{own, os.DirFS(dir)} {
		names, _ := fs.Glob(files, "[^.]*.toml")
		for _, name := range names {
			p := Profile{Name: strings.TrimSuffix(name, ".toml")}
			if err := p.read(files, name); err != nil {
				return nil, invalid("%s: %w", filepath.Join(dir, name), err)
			}
			all[p.Name] = p
		}
	}
	return all, nil
}

// readText returns a file of the user's as UTF-8.
func readText(files fs.FS, name string) (string, error) {
	if info, err := fs.Stat(files, name); err != nil {
		return "", err
	} else if !info.Mode().IsRegular() || info.Size() > maxFileSize {
		return "", errors.New("it is not a plain file of up to 1 MiB")
	}
	raw, err := fs.ReadFile(files, name)
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	return string(text), err
}

func (p *Profile) read(files fs.FS, name string) error {
	text, err := readText(files, name)
	if err == nil {
		err = toml.NewDecoder(strings.NewReader(text)).DisallowUnknownFields().Decode(p)
	}
	if p.Version > profileVersion {
		return fmt.Errorf("this sbx reads only version = %d; upgrade it", profileVersion)
	} else if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		return fmt.Errorf("line %d: %w; see docs/agents.md for the keys", line, syntax)
	} else if err != nil {
		return err
	}
	paths := slices.Concat(p.Files, p.Protect, slices.Collect(maps.Keys(p.Seed)), slices.Collect(maps.Keys(p.Settings)), []string{cmp.Or(p.Login.File, "none")})
	switch i := slices.IndexFunc(paths, func(path string) bool { return !fs.ValidPath(path) || path == "." || path[0] == '~' }); {
	case p.Command == "":
		return errors.New("it has no command; add command = \"...\"")
	case i >= 0:
		return fmt.Errorf("%q is not a clean relative path; write one such as .tool/rules", paths[i])
	}
	return sandbox.CheckName(p.Name)
}

// Names returns the profiles' names, sorted.
func (all Profiles) Names() []string { return slices.Sorted(maps.Keys(all)) }

// Find takes a profile's name, or its command's.
func (all Profiles) Find(name string) (Profile, error) {
	if p, ok := all[name]; ok {
		return p, nil
	}
	for _, known := range all.Names() {
		if all[known].Command == name {
			return all[known], nil
		}
	}
	return Profile{}, invalid("there is no agent %.70q; choose one of %s, or add a profile to the folder agents beside your config.toml", name, strings.Join(all.Names(), ", "))
}

func invalid(format string, args ...any) error {
	return runtime.Errorf(runtime.ErrInvalid, format, args...)
}
