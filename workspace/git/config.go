package git

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// setting is one line of git's configuration.
type setting struct {
	section, subsection, name, value string

	file  string // where it stands; "" if in the environment
	local bool   // the repository's, as opposed to the user's
}

// kind is the key with * for a subsection.
func (s setting) kind() string {
	if s.subsection != "" {
		return s.section + ".*." + s.name
	}
	return s.section + "." + s.name
}

type config []setting

func readConfig(ctx context.Context, r *Repository) (c config, _ error) {
	git := r.caller()
	git.user = true
	out, err := git.run(ctx, nil, "config", "--list", "--show-scope", "--show-origin", "-z")
	for fields := range slices.Chunk(records(out), 3) {
		if len(fields) < 3 {
			break
		}
		key, value, hasValue := strings.Cut(fields[2], "\n")
		s := setting{value: value, local: fields[0] == "local" || fields[0] == "worktree"}
		if file, ok := strings.CutPrefix(fields[1], "file:"); ok {
			s.file = absolute(r.Dir, file)
		} else if s.local = false; key == "core.hookspath" && value == os.DevNull {
			continue // sbx's own
		}
		if !hasValue {
			s.value = "true"
		}
		s.section, s.name, _ = strings.Cut(key, ".")
		if i := strings.LastIndex(s.name, "."); i >= 0 {
			s.subsection, s.name = s.name[:i], s.name[i+1:]
		}
		c = append(c, s)
	}
	if err == nil && !slices.ContainsFunc(c, func(s setting) bool { return s.local }) {
		_, err = git.line(ctx, "rev-parse", "--git-dir") // which fails, with the reason, if git cannot use the repository
	}
	return c, err
}

func (c config) get(kind string) (value string) {
	for _, s := range c {
		if s.kind() == kind {
			value = s.value
		}
	}
	return value
}

// crossing are the settings that a sandbox gets. It is an allowlist, since any other may hold a token.
var crossing = []string{
	"user.name", "user.email", "author.name", "author.email", "committer.name", "committer.email",
	"core.filemode", "core.autocrlf", "core.eol", "core.safecrlf", "core.ignorecase", "core.symlinks", "core.whitespace",
	"core.quotepath", "core.abbrev", "core.commentchar", "core.sparsecheckout", "core.sparsecheckoutcone", "extensions.partialclone",
	"remote.*.url", "remote.*.pushurl", "remote.*.fetch", "remote.*.tagopt", "remote.*.promisor", "remote.*.partialclonefilter",
	"branch.*.remote", "branch.*.merge", "branch.*.rebase", "submodule.active", "submodule.*.active", "submodule.*.url", "submodule.*.ignore",
	"init.defaultbranch", "pull.rebase", "pull.ff", "push.default", "merge.ff", "merge.conflictstyle", "rebase.autosquash", "rebase.autostash",
	// Without its filter, a file that should be stored in LFS or encrypted would be committed as it is.
	"filter.*.clean", "filter.*.smudge", "filter.*.process", "filter.*.required",
}

// withoutCredentials drops all of a URL that can hold a token. An ssh user's name cannot.
func withoutCredentials(text string) string {
	if !strings.Contains(text, "://") {
		return text
	}
	address, err := url.Parse(text)
	switch {
	case err != nil || address.Opaque != "" || address.Port() != "" && strings.Contains(address.Path, "@"): // a password with a slash in it
		return ""
	case address.User == nil && address.RawQuery == "":
		return text
	case address.Scheme == "ssh" && address.User != nil:
		address.User = url.User(address.User.Username())
	default:
		address.User = nil
	}
	address.RawQuery = ""
	return address.String()
}

func (s setting) secret() bool {
	return s.name == "extraheader" || strings.Contains(s.name, "token") || strings.Contains(s.name, "pass") ||
		withoutCredentials(s.subsection) != s.subsection || withoutCredentials(s.value) != s.value
}

// private returns the text of a private git folder's config.
func (r *Repository) private(sparse bool) string {
	var text strings.Builder
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	write := func(s setting) {
		if s.subsection != "" {
			s.section += ` "` + quote.Replace(s.subsection) + `"`
		}
		fmt.Fprintf(&text, "[%s]\n\t%s = \"%s\"\n", s.section, s.name, quote.Replace(s.value))
	}
	text.WriteString(r.format().config())
	for _, s := range r.config {
		if s.section != "filter" {
			s.value = withoutCredentials(s.value)
		}
		if slices.Contains(crossing, s.kind()) && withoutCredentials(s.subsection) == s.subsection {
			write(s)
		}
	}
	for _, who := range []string{"author", "committer"} {
		for _, what := range []string{"name", "email"} {
			if value := r.program.getenv(strings.ToUpper("GIT_" + who + "_" + what)); value != "" {
				write(setting{section: who, name: what, value: value})
			}
		}
	}
	if sparse {
		text.WriteString("[core]\n\tsparseCheckout = true\n\tsparseCheckoutCone = false\n")
	}
	// Git would otherwise take a mask for a file that has come back, and repack what it only borrows.
	text.WriteString("[sparse]\n\texpectFilesOutsideOfPatterns = true\n[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n")
	return text.String()
}

// path expands a setting that names a file.
func (r *Repository) path(base, value string) string {
	if rest, ok := strings.CutPrefix(value, "~/"); ok {
		return filepath.Join(r.program.getenv("HOME"), rest)
	}
	return absolute(base, value)
}

// userExcludes returns the user's own ignore rules. A repository's setting is not followed, since it could name any file.
func (r *Repository) userExcludes() string {
	path := filepath.Join(cmp.Or(r.program.getenv("XDG_CONFIG_HOME"), r.path("", "~/.config")), "git/ignore")
	for _, s := range r.config {
		if s.kind() == "core.excludesfile" && !s.local {
			path = r.path(r.Top, s.value)
		}
	}
	path = realPath("/", path)
	return readSmall(filepath.Dir(path), filepath.Base(path))
}

// Lever is a path outside the git folders through which a command could make the host's git run a program.
type Lever struct {
	Path   string
	Why    string
	Secret bool // it also holds a token
}

// Levers returns the config's files, the hooks' folder and whatever a hook links to. They need not exist.
func (r *Repository) Levers() (levers []Lever) {
	if r.Common == "" {
		return nil
	}
	files := map[string]bool{}
	for _, s := range r.config {
		files[s.file] = files[s.file] || s.secret()
		if kind := s.kind(); kind == "include.path" || kind == "includeif.*.path" {
			included := r.path(filepath.Dir(s.file), s.value)
			if _, known := files[included]; !known {
				files[included] = false
			}
		}
	}
	for file, secret := range files {
		if filepath.IsAbs(file) {
			levers = append(levers, Lever{file, "git's config", secret})
		}
	}

	hooks := filepath.Join(r.Common, "hooks")
	if value := r.config.get("core.hookspath"); value != "" {
		hooks = r.path(r.Top, value)
	}
	entries, _ := os.ReadDir(hooks)
	for _, entry := range entries {
		if entry.Type() == os.ModeSymlink {
			levers = append(levers, Lever{Path: filepath.Join(hooks, entry.Name()), Why: "git's hook"})
		}
	}
	if filepath.Base(hooks) == "_" { // Husky's stubs, which run the scripts one folder up
		hooks = filepath.Dir(hooks)
	}
	return append(levers, Lever{Path: hooks, Why: "git's hooks"})
}
