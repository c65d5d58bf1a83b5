package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/mounts"
)

// OriginCache marks the mounts of toolchain caches.
const OriginCache = "toolchain cache"

// projectRetention is how long a project's cache layers outlast its last run.
const projectRetention = 30 * 24 * time.Hour

// toolchain is a tool that keeps caches.
type toolchain struct {
	name     string
	files    []string // that its projects have
	commands []string
	caches   []cache
}

// cache is a folder of a tool's, of which only some parts cross.
type cache struct {
	homes    []string // where it is, as shell words; the first whose variable is set counts
	parts    []string // none for all of it
	variable string   // tells the tool where it is
	inHome   string   // or else where the tool looks for it
	readable bool     // the tool can do with it read-only
	setting  string   // a variable that stands in for a file which does not cross
	secret   string   // a part that stays out
}

var toolchains = []toolchain{
	{"go", []string{"go.mod", "go.work"}, []string{"go"}, []cache{
		// Its clones can have a password in their remote's URL.
		{homes: []string{"$GOMODCACHE", "$GOPATH/pkg/mod", "~/go/pkg/mod"}, variable: "GOMODCACHE", readable: true, secret: "cache/vcs"},
		{homes: []string{"$GOCACHE", "$XDG_CACHE_HOME/go-build"}, variable: "GOCACHE"},
	}},
	{"cargo", []string{"Cargo.toml"}, []string{"cargo"}, []cache{
		{homes: []string{"$CARGO_HOME", "~/.cargo"}, parts: []string{"registry", "git"}, variable: "CARGO_HOME"},
	}},
	{"npm", []string{"package.json"}, []string{"npm", "npx"}, []cache{
		{homes: []string{"$npm_config_cache", "$NPM_CONFIG_CACHE", "~/.npm"}, parts: []string{"_cacache"}, inHome: ".npm",
			setting: "npm_config_update_notifier=false"},
	}},
	{"pnpm", []string{"pnpm-lock.yaml"}, []string{"pnpm"}, []cache{
		{homes: []string{"$npm_config_store_dir", "$PNPM_HOME/store", "$XDG_DATA_HOME/pnpm/store", "~/.local/share/pnpm/store"}, variable: "npm_config_store_dir"},
	}},
	{"bun", []string{"bun.lock", "bun.lockb"}, []string{"bun", "bunx"}, []cache{
		{homes: []string{"$BUN_INSTALL_CACHE_DIR", "$BUN_INSTALL/install/cache", "~/.bun/install/cache"}, variable: "BUN_INSTALL_CACHE_DIR"},
	}},
	{"pip", []string{"pyproject.toml", "requirements.txt", "setup.py"}, []string{"pip", "pip3"}, []cache{
		{homes: []string{"$PIP_CACHE_DIR", "$XDG_CACHE_HOME/pip"}, variable: "PIP_CACHE_DIR"},
	}},
	{"uv", []string{"uv.lock"}, []string{"uv", "uvx"}, []cache{
		{homes: []string{"$UV_CACHE_DIR", "$XDG_CACHE_HOME/uv"}, variable: "UV_CACHE_DIR"},
	}},
	{"maven", []string{"pom.xml"}, []string{"mvn", "mvnw"}, []cache{
		{homes: []string{"~/.m2"}, parts: []string{"repository", "wrapper"}, inHome: ".m2"},
	}},
	{"gradle", []string{"build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"}, []string{"gradle", "gradlew"}, []cache{
		{homes: []string{"$GRADLE_USER_HOME", "~/.gradle"}, parts: []string{"caches", "wrapper"}, inHome: ".gradle"},
	}},
}

// Values of CacheRequest.Names beside the toolchains'.
const (
	cachesAuto = "auto" // those of the tools that the project or the command uses
	CachesNone = "none" // wins over all others
)

// CacheNames returns every value of CacheRequest.Names.
func CacheNames() []string {
	all := []string{cachesAuto, CachesNone}
	for _, tool := range toolchains {
		all = append(all, tool.name)
	}
	return all
}

func isProjectFile(base string) bool {
	for i := range toolchains {
		if slices.Contains(toolchains[i].files, base) {
			return true
		}
	}
	return false
}

// projectDepth is how far down a file still tells the kind of the project. Deeper ones are mostly test data.
const projectDepth = 2

func (s *Survey) uses(tool toolchain, command string) bool {
	for dir, l := range s.found {
		if len(l.Notable) > 0 && strings.Count(dir, "/") < projectDepth && slices.ContainsFunc(l.Notable, func(base string) bool { return slices.Contains(tool.files, base) }) {
			return true
		}
	}
	for dir := filepath.Dir(s.Path); !mounts.Within(s.Home, dir); dir = filepath.Dir(dir) {
		if slices.ContainsFunc(tool.files, func(base string) bool { return s.facts.Lstat(filepath.Join(dir, base)).Exists() }) {
			return true
		}
	}
	return slices.Contains(tool.commands, filepath.Base(command))
}

// CacheRequest says which caches a run gets.
type CacheRequest struct {
	Names   []string // default: cachesAuto
	Command string
	Overlay bool // the engine can mount overlays
	Cold    bool // start empty, and show none of the host's
	UID     int  // the command's, on the host
	Getenv  func(string) string
	// Slot returns the folder for this run's writes. It is called only if there are caches.
	Slot func() (string, error)
}

// AddCaches gives the sandbox the host's caches under a layer of the project's own. It returns the folders to make for them.
func (s *Survey) AddCaches(request CacheRequest) (folders []string, _ error) {
	auto := len(request.Names) == 0 || slices.Contains(request.Names, cachesAuto)
	for _, tool := range toolchains {
		wanted := slices.Contains(request.Names, tool.name) || auto && s.uses(tool, request.Command)
		if !wanted || slices.Contains(request.Names, CachesNone) {
			continue
		}
		slot, err := request.Slot()
		if err != nil {
			return nil, err
		}
		for i, c := range tool.caches {
			folders = append(folders, s.addCache(c, filepath.Join(slot, tool.name+strconv.Itoa(i)), request)...)
		}
	}
	return folders, nil
}

func (s *Survey) addCache(c cache, layers string, request CacheRequest) (folders []string) {
	home := s.facts.Resolve(c.locate(s.lookup(request.Getenv)))
	if s.isHidden(home.Real) || slices.ContainsFunc(home.Links, func(link string) bool { return withinAny(link, s.writable) }) {
		return nil
	}
	if c.variable != "" {
		s.Added.Env = append(s.Added.Env, c.variable+"="+home.Real)
	}
	if c.setting != "" {
		s.Added.Env = append(s.Added.Env, c.setting)
	}
	parts := c.parts
	if parts == nil {
		parts = []string{"."}
	}
	for _, part := range parts {
		path, own := filepath.Join(home.Real, part), filepath.Join(layers, part)
		if c.inHome != "" {
			s.Added.Scratch = append(s.Added.Scratch, mounts.Entry{Path: filepath.Join(mounts.ScratchHome, c.inHome, part), Type: fs.ModeSymlink, Content: path})
		}
		switch node := s.facts.Lstat(path); {
		case withinAny(path, s.writable) || mounts.Within(s.Path, path) || mounts.Within(s.Home, path) || s.isHidden(path): // the user's own rules decide
		case node.IsDir() && !request.Cold && request.Overlay && mounts.OwnerOf(node) == request.UID && s.facts.CanOverlay(path, own):
			s.Added.Rules = append(s.Added.Rules, mounts.Rule{Path: path, Access: mounts.Layer, LayerDir: own, Origin: OriginCache, Optional: true})
			if secret := filepath.Join(path, c.secret); c.secret != "" && s.facts.Lstat(secret).IsDir() {
				s.Added.Grafts = append(s.Added.Grafts, mounts.Graft{Kind: mounts.Private, Target: secret, Origin: OriginCache})
			}
		case node.IsDir() && !request.Cold && c.readable && mounts.OwnerOf(node) == request.UID:
			s.add(path, mounts.Read, OriginCache)
			s.add(filepath.Join(path, c.secret), mounts.Omit, OriginCache)
		case node.Absent() || node.IsDir():
			folders = append(folders, filepath.Join(own, "plain"))
			s.Added.Grafts = append(s.Added.Grafts, mounts.Graft{Kind: mounts.Provided, Target: path, Source: filepath.Join(own, "plain"), Origin: OriginCache})
		}
	}
	return folders
}

// lookup finds a variable as the tools do, without the cost of asking them.
func (s *Survey) lookup(getenv func(string) string) func(string) string {
	config, caches := cmp.Or(getenv("XDG_CONFIG_HOME"), s.Home+"/.config"), cmp.Or(getenv("XDG_CACHE_HOME"), s.Home+"/.cache")
	if goruntime.GOOS == "darwin" {
		config, caches = s.Home+"/Library/Application Support", s.Home+"/Library/Caches"
	}
	goEnv, _ := s.facts.ReadFile(cmp.Or(getenv("GOENV"), config+"/go/env"))
	return func(name string) string {
		value := cmp.Or(map[string]string{"~": s.Home, "XDG_CACHE_HOME": caches}[name], getenv(name))
		for line := range strings.Lines(string(goEnv)) {
			if saved, ok := strings.CutPrefix(strings.TrimSpace(line), name+"="); ok {
				value = cmp.Or(value, saved)
			}
		}
		if name == "GOPATH" {
			value, _, _ = strings.Cut(value, ":")
		}
		return value
	}
}

func (c cache) locate(lookup func(string) string) string {
	for _, word := range c.homes {
		head, rest, _ := strings.Cut(word, "/")
		if base := lookup(strings.TrimPrefix(head, "$")); filepath.IsAbs(base) {
			return filepath.Join(base, rest)
		}
	}
	return filepath.Join(lookup("~"), ".cache", c.variable)
}

// ClaimSlot returns a folder for cache layers that no other run of the project is using. The caller closes it.
func ClaimSlot(project string) (*os.File, error) {
	for i := 0; ; i++ {
		slot := SlotDir(project, i)
		if err := os.MkdirAll(slot, 0o700); err != nil {
			return nil, err
		}
		if lock, err := lockFile(slot, os.O_RDONLY, unix.LOCK_NB); err == nil {
			return lock, os.Chtimes(slot, time.Time{}, time.Now())
		} else if !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, err
		}
	}
}

// SlotDir returns a project's slot of that number.
func SlotDir(project string, number int) string {
	return filepath.Join(project, fmt.Sprint("caches", number))
}

// PruneSlots calls remove for each slot under projects that has gone unused for projectRetention.
func PruneSlots(projects string, remove func(dir string) error) {
	keys, _ := os.ReadDir(projects)
	for _, key := range keys {
		entries, _ := os.ReadDir(filepath.Join(projects, key.Name()))
		for _, entry := range entries {
			path := filepath.Join(projects, key.Name(), entry.Name())
			if info, err := entry.Info(); err != nil || entry.Name() == VolumesFolder || time.Since(info.ModTime()) < projectRetention {
				continue
			}
			if lock, err := lockFile(path, os.O_RDONLY, unix.LOCK_NB); err == nil {
				_ = remove(path)
				lock.Close()
			}
		}
		_ = os.Remove(filepath.Join(projects, key.Name()))
	}
}

// VolumesFolder holds a project's volumes, which are never pruned.
const VolumesFolder = "volumes"
