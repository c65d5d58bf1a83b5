package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/workspace"
)

// Folders are the caller's home and sbx's own places on the host.
type Folders struct {
	Home                 string
	Config, State, Cache string
	Scratch              string
}

// FindFolders reads HOME, the XDG variables and SBX_SCRATCH in the host's environment.
func FindFolders(hostEnv []string) (Folders, error) {
	env := environ(hostEnv)
	f := Folders{Home: env.get("HOME")}
	if !filepath.IsAbs(f.Home) {
		account, err := user.Current()
		if err != nil {
			return f, runtime.Errorf(runtime.ErrInvalid, "cannot find the home folder, whose credentials sbx must hide; set HOME")
		}
		f.Home = account.HomeDir
	}
	xdg := func(variable, fallback string) string {
		if dir := env.get(variable); filepath.IsAbs(dir) {
			return filepath.Join(dir, "sbx")
		}
		return filepath.Join(f.Home, fallback, "sbx")
	}
	f.Config, f.State, f.Cache = xdg("XDG_CONFIG_HOME", ".config"), xdg("XDG_STATE_HOME", ".local/state"), xdg("XDG_CACHE_HOME", ".cache")
	var err error
	f.Scratch, err = filepath.Abs(cmp.Or(env.get("SBX_SCRATCH"), filepath.Join(f.State, "scratch")))
	return f, err
}

// ConfigFile is the user's own policy file, which may be a symlink to elsewhere.
func (f Folders) ConfigFile() string { return filepath.Join(f.Config, "config.toml") }

// expand resolves a leading ~ against the home folder, and a relative path against base.
func (f Folders) expand(path, base string) string {
	switch {
	case path == "~" || strings.HasPrefix(path, "~/"):
		return filepath.Join(f.Home, path[1:])
	case filepath.IsAbs(path):
		return filepath.Clean(path)
	}
	return filepath.Join(base, path)
}

// Workspace returns the real path of a Policy's workspace.
func (f Folders) Workspace(given string) (string, error) {
	path, err := filepath.Abs(f.expand(given, ""))
	if err != nil {
		return "", err
	}
	found := mounts.NewFacts().Resolve(path)
	if !found.IsDir() {
		return "", runtime.Errorf(runtime.ErrInvalid, "the workspace %q: %w; name a folder with -C", found.Real, cmp.Or(found.Err, error(syscall.ENOTDIR)))
	}
	return found.Real, nil
}

// host is what a run knows about the machine, gathered once.
type host struct {
	Folders
	env       environ
	files     *mounts.Facts
	owner     runtime.Owner
	workspace string // a real path
	account   account
	homes     []string // every home folder whose stores are hidden
}

// account is the host's user that a command runs as.
type account struct {
	runtime.User
	name, group string
}

func surveyHost(env environ, places Folders, workspace string) (*host, error) {
	h := &host{Folders: places, env: env}
	var filesErr, ownerErr, workspaceErr error
	h.files, filesErr = mounts.HostFacts()
	h.owner, ownerErr = runtime.CurrentOwner()
	h.workspace, workspaceErr = places.Workspace(workspace)
	if err := errors.Join(filesErr, ownerErr, workspaceErr); err != nil {
		return nil, err
	}
	found := h.files.Lstat(h.workspace)
	if !found.IsDir() {
		return nil, fmt.Errorf("the workspace %q has just been moved", h.workspace)
	}
	h.Scratch = h.files.Resolve(h.Scratch).Real

	// Only root acts for another user. For anyone else that would be a way to become one.
	h.account = account{User: runtime.User{UID: os.Geteuid(), GID: os.Getegid()}, name: "sbx", group: "sbx"}
	if stat := found.Sys().(*syscall.Stat_t); h.account.UID == 0 {
		h.account.User = runtime.User{UID: int(stat.Uid), GID: int(stat.Gid)}
	}
	h.homes = []string{h.Home}
	if entry, err := user.LookupId(strconv.Itoa(h.account.UID)); err == nil {
		h.account.name = entry.Username
		const firstPerson = 500 // below it are daemons, whose "homes" are system folders
		if entry.HomeDir != h.Home && filepath.IsAbs(entry.HomeDir) && (h.account.UID == 0 || h.account.UID >= firstPerson) {
			h.homes = append(h.homes, entry.HomeDir)
		}
	}
	if entry, err := user.LookupGroupId(strconv.Itoa(h.account.GID)); err == nil {
		h.account.group = entry.Name
	}
	return h, nil
}

// projects holds what sbx keeps for each workspace between runs.
func (f Folders) projects() string { return filepath.Join(f.Cache, "projects") }

func (h *host) project() string {
	return filepath.Join(h.files.Resolve(h.projects()).Real, workspace.Key(h.workspace))
}
