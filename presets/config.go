package presets

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/atomicwriter"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"gopkg.in/ini.v1"

	"github.com/sbx/sbx/mounts"
)

const (
	maxFileSize = 1 << 20
	askTimeout  = 30 * time.Second
)

func (b *builder) getenv(name string) (value string) {
	for _, variable := range b.Environ {
		if rest, ok := strings.CutPrefix(variable, name+"="); ok {
			value = rest
		}
	}
	return value
}

// planted reports whether a command could have written a file. One who shares the whole home folder has chosen to allow that.
func (b *builder) planted(found mounts.Resolved) bool {
	return slices.ContainsFunc(b.Writable, func(dir string) bool {
		return !mounts.Within(b.Home, dir) && slices.ContainsFunc(append(found.Links, found.Real), func(path string) bool { return mounts.Within(path, dir) })
	})
}

// read returns a file of the operator's, or "".
func (b *builder) read(path string) string {
	if !filepath.IsAbs(path) {
		return ""
	}
	found := b.facts.Resolve(path)
	if !found.Exists() || !found.Mode().IsRegular() || found.Size() > maxFileSize {
		return ""
	} else if b.planted(found) {
		b.Notices = append(b.Notices, fmt.Sprintf("%s: %q is not read, since a command can write it", b.Name, path))
		return ""
	}
	raw, _ := b.facts.ReadFile(found.Real)
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	return string(text)
}

// setting is a value, and the file that it came from.
type setting struct{ value, file string }

// readINI adds the keys of some sections of a file to settings.
func (b *builder) readINI(settings map[string]setting, path string, sections ...string) error {
	file, err := ini.LoadSources(ini.LoadOptions{
		KeyValueDelimiters: "=", SpaceBeforeInlineComment: true, SkipUnrecognizableLines: true, IgnoreContinuation: true,
		AllowPythonMultilineValues: len(sections) > 0,
	}, []byte(b.read(path)))
	if err != nil { // which could quote a token
		return fmt.Errorf("%q is not a list of NAME=VALUE lines; repair it", path)
	}
	for _, section := range append([]string{ini.DefaultSection}, sections...) {
		for _, key := range file.Section(section).Keys() {
			settings[key.Name()] = setting{strings.TrimSpace(key.Value()), path}
		}
	}
	return nil
}

// findLogin searches text in the format of .netrc, in which apt also allows a port and a path after the machine.
func findLogin(text string, u *url.URL) *url.Userinfo {
	text = strings.Join(slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return strings.HasPrefix(strings.TrimSpace(line), "#") }), "\n")
	entry := map[string]string{}
	for words := strings.Fields(text + " machine ."); len(words) >= 2; words = words[2:] {
		if words[0] != "machine" && words[0] != "default" && words[0] != "macdef" {
			entry[words[0]] = strings.Trim(words[1], `"`)
			continue
		}
		host, _, _ := strings.Cut(strings.TrimPrefix(entry["machine"], "https://"), "/")
		if strings.EqualFold(host, u.Host) || strings.EqualFold(host, u.Hostname()) {
			return url.UserPassword(entry["login"], entry["password"])
		} else if words[0] != "machine" { // the default is for any host, which is too many
			break
		}
		entry = map[string]string{"machine": words[1]}
	}
	return nil
}

var errNoTool = errors.New("the tool is not installed here")

// defaults returns what a tool says with no configuration at all. That holds no
// secret and changes only with the tool, so it is asked once for each version.
func (b *builder) defaults(tool string, env []string, args ...string) ([]string, error) {
	program, path := b.facts.FindProgram(tool, b.getenv("PATH"), slices.DeleteFunc(slices.Clone(b.Writable), func(dir string) bool { return mounts.Within(b.Home, dir) }))
	if program == "" {
		return nil, errNoTool
	}
	found := b.facts.Resolve(program)
	file := filepath.Join(b.Cache, fmt.Sprintf("%s-%.8x", tool, sha256.Sum256(fmt.Append(nil, found.Real, found.Size(), found.ModTime().UnixNano(), args))))
	answer, err := os.ReadFile(file)
	if err != nil {
		ctx, cancel := context.WithTimeout(b.ctx, askTimeout)
		defer cancel()
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Dir, cmd.Env = "/", append(env, "PATH="+path, "HOME="+b.Home) // a version manager's shim needs the home folder
		if answer, err = cmd.Output(); err != nil {
			return nil, fmt.Errorf("`%s %s` failed: %w; repair it, or name the hosts", tool, strings.Join(args, " "), err)
		}
		if !b.DryRun && os.MkdirAll(b.Cache, 0o700) == nil {
			_ = atomicwriter.WriteFile(file, answer, 0o600)
		}
	}
	return strings.Split(string(answer), "\n"), nil
}

// configHome is where tools keep their configuration by the XDG rules.
func (b *builder) configHome() string {
	if dir := b.getenv("XDG_CONFIG_HOME"); filepath.IsAbs(dir) {
		return dir
	}
	return b.Home + "/.config"
}
