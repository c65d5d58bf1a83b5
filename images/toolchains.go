package images

import (
	"cmp"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sbx/sbx/mounts"
)

// knownTools are shown wherever PATH has them, beside the command itself.
var knownTools = []string{
	"go", "gofmt", "node", "npm", "npx", "corepack", "pnpm", "yarn", "bun", "deno",
	"cargo", "rustc", "python", "python3", "uv", "java", "javac", "mise", "asdf",
}

// addToolchains walks PATH in order. A folder with a known layout brings its
// toolchain; from any other, single tools come in through a folder of symlinks.
func (s *survey) addToolchains() {
	for i, dir := range filepath.SplitList(cmp.Or(s.Getenv("PATH"), DefaultPath)) {
		if !filepath.IsAbs(dir) {
			continue
		}
		found := s.facts.Resolve(dir)
		if !found.IsDir() || s.planted(found) && !s.visible(found.Real) {
			continue
		}
		if withinAny(found.Real, s.Controlled) {
			s.path = append(s.path, found.Real)
			continue
		}
		if !s.visible(found.Real) {
			s.addLayout(found.Real)
		}
		tools := s.addTools(found.Real)
		if s.visible(found.Real) {
			s.path = append(s.path, found.Real)
		} else if len(tools) > 0 {
			links := "path/" + strconv.Itoa(i)
			for _, tool := range tools {
				tool.Path = filepath.Join(mounts.ScratchGuest, links, tool.Path)
				s.Scratch = append(s.Scratch, tool)
			}
			s.path = append(s.path, filepath.Join(mounts.GuestDir, links))
		}
	}
}

func (s *survey) planted(found mounts.Resolved) bool {
	return slices.ContainsFunc(found.Links, func(link string) bool { return withinAny(link, s.Controlled) })
}

// addTools shows what the known tools in dir really are, and returns a symlink to each.
func (s *survey) addTools(dir string) (links []mounts.Entry) {
	for _, name := range append([]string{s.Command}, knownTools...) {
		tool := s.facts.Resolve(filepath.Join(dir, name))
		if strings.Contains(name, "/") || !tool.Exists() || !tool.Mode().IsRegular() || tool.Mode()&0o111 == 0 || s.planted(tool) {
			continue
		}
		if !s.visible(tool.Real) {
			s.addLayout(tool.Parent)
		}
		if !s.visible(tool.Real) {
			s.show(tool.Real)
		}
		links = append(links, mounts.Entry{Path: name, Type: fs.ModeSymlink, Content: tool.Real})
	}
	return links
}

// addLayout shows the toolchain that a folder of programs belongs to, if it is recognised.
func (s *survey) addLayout(dir string) {
	root := filepath.Dir(dir)
	in := func(names ...string) string { return filepath.Join(append([]string{root}, names...)...) }
	has := func(paths ...string) bool {
		return !slices.ContainsFunc(paths, func(path string) bool { return !s.facts.Resolve(path).Exists() })
	}
	inHome := func(variable, fallback string) string {
		return cmp.Or(s.Getenv(variable), filepath.Join(s.Home, fallback))
	}
	// Other programs keep their data under such a prefix too.
	shared := mounts.Within(s.Home, root) || root == filepath.Join(s.Home, ".local") || root == "/opt"

	switch kind := filepath.Base(dir); {
	case kind == "bin" && has(dir+"/rustup", dir+"/cargo"):
		s.show(dir)
		s.showAs("RUSTUP_HOME", inHome("RUSTUP_HOME", ".rustup"))
		s.pass("RUSTUP_TOOLCHAIN")
	case kind == "bin" && has(dir+"/node", in("lib/node_modules")):
		if s.show(dir, in("lib/node_modules")); !shared {
			s.show(root)
			s.omit(in("etc"))
		}
		s.showAs("COREPACK_HOME", inHome("COREPACK_HOME", ".cache/node/corepack"))
	case dir == s.facts.Resolve(inHome("PNPM_HOME", ".local/share/pnpm")).Real:
		s.show(dir)
		s.omit(filepath.Join(dir, "store"))
	case shared:
	case kind == "shims" && has(in("versions")):
		s.showAs("PYENV_ROOT", root)
		s.pass("PYENV_VERSION")
	case kind == "shims" && has(in("installs")):
		s.showAs("ASDF_DATA_DIR", root)
		s.showAs("MISE_DATA_DIR", root)
		s.copyToHome(".tool-versions")
	case kind == "bin" && has(dir+"/java", in("release")):
		s.showAs("JAVA_HOME", root)
	case kind == "bin" && (has(dir+"/go", in("pkg/tool")) || has(dir+"/rustc", in("lib/rustlib"))):
		s.show(root)
	default:
		s.addVersionedInstall(dir, has)
	}
}

// addVersionedInstall recognises the folder of one installed version above dir.
func (s *survey) addVersionedInstall(dir string, has func(...string) bool) {
	for ; dir != "/"; dir = filepath.Dir(dir) {
		parent := filepath.Dir(dir)
		switch {
		case has(dir + ".complete"), // a CI tool cache: TOOL/VERSION/ARCH
			filepath.Base(filepath.Dir(parent)) == "installs" && has(filepath.Join(parent, "../../shims")), // mise, asdf
			filepath.Base(parent) == "versions" && has(filepath.Join(parent, "../shims")),                  // pyenv
			filepath.Base(parent) == "node_modules" && filepath.Base(filepath.Dir(parent)) == "lib":        // npm -g
			s.show(dir)
			s.omit(filepath.Join(dir, "etc/npmrc"), filepath.Join(dir, "pip.conf"))
			return
		}
	}
}

// showAs shows a folder, if it exists, and points variable at the first such folder.
func (s *survey) showAs(variable, dir string) {
	if found := s.facts.Resolve(dir); found.IsDir() && !s.planted(found) {
		s.show(found.Real)
		s.setOnce(variable, found.Real)
	}
}

func (s *survey) pass(variable string) {
	if value := s.Getenv(variable); value != "" {
		s.setOnce(variable, value)
	}
}

func (s *survey) setOnce(variable, value string) {
	if !slices.ContainsFunc(s.Env, func(set string) bool { return strings.HasPrefix(set, variable+"=") }) {
		s.Env = append(s.Env, variable+"="+value)
	}
}

func (s *survey) copyToHome(name string) {
	found := s.facts.Resolve(filepath.Join(s.Home, name))
	if content, err := s.facts.ReadFile(found.Real); err == nil && !s.planted(found) {
		s.Scratch = append(s.Scratch, mounts.Entry{Path: filepath.Join(mounts.ScratchHome, name), Content: string(content)})
	}
}
