package config

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sbx/sbx/internal/tree"
)

// project is a kind of project that Init knows.
type project struct {
	name    string
	files   []string // any of which marks it
	program string
	preset  string
	image   string      // without a tag
	tag     string      // unless pins names a version
	pins    [][2]string // a file, and a pattern whose group is the version; it takes only digits, since what Init writes is trusted
	volume  string      // a folder of binaries for the sandbox's system
}

var projects = []project{
	{"Go", []string{"go.mod", "go.work"}, "go", "@go", "golang", "1",
		[][2]string{{"go.mod", `(?m)^toolchain go(\d+\.\d+)`}, {"go.mod", `(?m)^go (\d+\.\d+)`}, {"go.work", `(?m)^go (\d+\.\d+)`}}, ""},
	{"Rust", []string{"Cargo.toml"}, "cargo", "@cargo", "rust", "1",
		[][2]string{{"rust-toolchain.toml", `(?m)^\s*channel\s*=\s*["'](\d+\.\d+)`}, {"rust-toolchain", `^\s*(\d+\.\d+)`}}, "target"},
	{"Python", []string{"pyproject.toml", "requirements.txt", "setup.py"}, "python3", "@pip", "python", "3",
		[][2]string{{".python-version", `(?m)^\s*(3\.\d+)`}}, ".venv"},
	{"Node", []string{"package.json"}, "node", "@npm", "node", "lts",
		[][2]string{{".nvmrc", `(?m)^\s*v?(\d+)`}, {".node-version", `(?m)^\s*v?(\d+)`}}, "node_modules"},
}

// Starter is what Init wrote.
type Starter struct {
	Path     string
	Projects []string // such as Go
}

// Init writes a first sbx.toml for the workspace's project, and trusts it. It names a
// toolchain's image if withImage is set, or if one of the project's programs is not installed.
func (s Sources) Init(withImage bool, installed func(program string) bool) (Starter, error) {
	places, user, err := s.locate()
	if err != nil {
		return Starter{}, err
	}
	dir, err := tree.Open(places.workspace)
	if err != nil {
		return Starter{}, err
	}
	defer dir.Close()
	starter := Starter{Path: filepath.Join(places.workspace, FileName)}
	found := slices.DeleteFunc(slices.Clone(projects), func(p project) bool {
		return !slices.ContainsFunc(p.files, func(name string) bool {
			info, _ := dir.Lstat(name)
			return info.Exists()
		})
	})
	for _, p := range found {
		starter.Projects = append(starter.Projects, p.name)
	}
	text := starterText(dir, found, withImage, installed)
	// Trust goes to this text, not to whatever the file holds a moment later.
	settings, err := Parse(FileName, strings.NewReader(text))
	if err != nil {
		return starter, err
	}
	request, err := places.judge(user, settings)
	if err != nil {
		return starter, err
	}
	owner, _ := dir.Lstat(".")
	if err := dir.Create(FileName, tree.Info{Mode: 0o644, UID: owner.UID, GID: owner.GID}, strings.NewReader(text)); errors.Is(err, fs.ErrExist) {
		return starter, invalid("%s exists already; edit it, or delete it to start again", starter.Path)
	} else if err != nil {
		_ = dir.Remove(FileName)
		return starter, err
	}
	return starter, request.Trust()
}

func starterText(dir *tree.Tree, found []project, withImage bool, installed func(string) bool) string {
	var text strings.Builder
	fmt.Fprintf(&text, "# What a command under sbx may do in this project. `sbx plan` shows the outcome.\n%s = %d\n", versionKey, fileVersion)
	if slices.ContainsFunc(found, func(p project) bool { return withImage || !installed(p.program) }) {
		text.WriteString("\n# The toolchain comes from an image, where the host's own cannot be used.\n")
		var volumes []string
		for i, p := range found {
			if i > 0 {
				text.WriteString("# or, for " + p.name + ": ")
			}
			fmt.Fprintf(&text, "image = \"%s:%s\"\n", p.image, p.version(dir))
			if p.volume != "" {
				volumes = append(volumes, `"`+p.volume+`"`)
			}
		}
		if volumes != nil {
			fmt.Fprintf(&text, "\n# These last from run to run outside the checkout, which so gets none of the image's binaries.\nvolume = [%s]\n", strings.Join(volumes, ", "))
		}
	}
	var allow []string
	for _, p := range found {
		if installed(p.program) || p.preset != "@go" && p.preset != "@npm" { // those two ask the tool for its registry
			allow = append(allow, `"`+p.preset+`"`)
		}
	}
	fmt.Fprintf(&text, "\n# The only hosts that can be reached. `sbx run --learn` finds those that a command needs.\nallow = [%s]\n", strings.Join(allow, ", "))
	text.WriteString(`
# Builds and test runners use many threads.
pids = 4096

# A token that the command can use, but never read.
# secret = ["API_TOKEN@api.example.com"]

# Variables to pass in. All others stay out.
# env = ["CI"]

# Untracked .env files are hidden already.
# hide = ["deploy/*.pem"]
`)
	return text.String()
}

func (p project) version(dir *tree.Tree) string {
	for _, pin := range p.pins {
		raw, _ := dir.ReadFile(pin[0], maxFileSize)
		if match := regexp.MustCompile(pin[1]).FindSubmatch(decode(raw)); match != nil && len(match[1]) < 10 {
			return string(match[1])
		}
	}
	return p.tag
}
