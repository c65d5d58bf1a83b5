// Package presets turns names such as @npm into hosts, secrets and settings for the
// client inside. It reads the operator's own tool configuration, and never the workspace's.
package presets

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/network"
)

// Preset is what one name adds to a sandbox.
type Preset struct {
	Name    string
	Hosts   []Host
	Secrets []network.Secret
	Setup
	HostImage Setup    // only for the host image
	Hide      []string // files that a secret came from
	Roots     []string // files with the certificates of a private authority
	Notices   []string
}

// Host is a rule that a preset stands for.
type Host struct {
	network.Rule
	Mirror bool // the operator's configuration names it, which vouches for its address
}

// Setup points the client inside at the hosts.
type Setup struct {
	Env   []string
	Files map[string]string // by their path in the sandbox's home
	Fixed map[string]string // read-only ones, anywhere
	Read  []string          // host paths to show
}

func (s *Setup) set(name, value string) {
	if value != "" {
		s.Env = append(s.Env, name+"="+value)
	}
}

func (s *Setup) write(path, content string) {
	if s.Files == nil {
		s.Files = map[string]string{}
	}
	s.Files[strings.Replace(path, "~", mounts.HomeDir, 1)] = content
}

// Operator is whose configuration is read.
type Operator struct {
	Environ  []string
	Home     string   // a real path
	Writable []string // real paths where a command could have left a file or a program
	Cache    string   // keeps what is slow to ask
	DryRun   bool     // leave the cache as it is
	Etc      string   // "" for /etc
}

// builder makes one Preset.
type builder struct {
	Operator
	*Preset
	ctx   context.Context
	facts *mounts.Facts
}

var builders = map[string]func(*builder) error{
	"@apt": (*builder).apt, "@cargo": (*builder).cargo, "@github": (*builder).github, "@go": (*builder).golang,
	"@maven": (*builder).maven, "@npm": (*builder).npm, "@pip": (*builder).pip,
}

// Names returns every preset's.
func Names() []string { return slices.Sorted(maps.Keys(builders)) }

// Is reports whether a rule is meant as a preset.
func Is(rule string) bool { return strings.HasPrefix(strings.TrimSpace(rule), "@") }

func canonical(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

// Check reports an unknown name.
func Check(name string) error {
	if builders[canonical(name)] == nil {
		return fmt.Errorf("there is no preset %.40q; choose one of %s", name, strings.Join(Names(), ", "))
	}
	return nil
}

// Load returns a preset as the operator's configuration has it now. No error or notice quotes a secret.
func (o Operator) Load(ctx context.Context, name string) (*Preset, error) {
	if err := Check(name); err != nil {
		return nil, err
	}
	o.Etc = cmp.Or(o.Etc, "/etc")
	b := &builder{o, &Preset{Name: canonical(name)}, ctx, mounts.NewFacts()}
	if err := builders[b.Name](b); err != nil {
		return nil, fmt.Errorf("%s: %w", b.Name, err)
	}
	return b.Preset, nil
}

// allow adds public hosts.
func (b *builder) allow(rules ...string) error {
	for _, text := range rules {
		rule, err := network.ParseRule(text)
		if err != nil {
			return fmt.Errorf("%.100q: %w", text, err)
		}
		b.Hosts = append(b.Hosts, Host{Rule: rule})
	}
	return nil
}

// reach allows the host of an HTTP URL, and returns the URL. For anything else, such as a file's, it returns nil.
func (b *builder) reach(address string, mirror bool) (*url.URL, error) {
	scheme, _, _ := strings.Cut(strings.ToLower(address), "://")
	if scheme != "http" && scheme != "https" {
		return nil, nil
	}
	u, err := url.Parse(address)
	var rule network.Rule
	if err == nil && (u.User != nil || !strings.Contains(u.Path, "@")) {
		if rule, err = network.ParseRule(scheme + "://" + u.Host); err == nil {
			b.Hosts = append(b.Hosts, Host{rule, mirror})
			return u, nil
		}
	}
	return nil, fmt.Errorf("your configuration has a malformed URL; write %s://HOST/PATH, with %%XX for odd characters in a password", scheme)
}

// lend returns a placeholder that stands for a token in reads below a URL, or "" if it cannot be passed.
func (b *builder) lend(u *url.URL, path, token, file string) string {
	if token == "" {
		return ""
	}
	if file != "" {
		b.Hide = append(b.Hide, file)
	}
	host, err := network.ParseSecretHost(u.Scheme + "://" + u.Host)
	if err = cmp.Or(err, network.CheckSecret(token)); err != nil {
		b.Notices = append(b.Notices, fmt.Sprintf("%s: the token for %s is not passed: %v", b.Name, u.Host, err))
		return ""
	}
	secret := network.Secret{Host: host, Placeholder: network.Placeholder(fmt.Sprint(b.Name, len(b.Secrets))), Value: token, ReadOnly: true, Path: path}
	b.Secrets = append(b.Secrets, secret)
	return secret.Placeholder
}

// lendLogin puts a placeholder into a URL for its own password, or else for the one that .netrc has.
func (b *builder) lendLogin(u *url.URL, path, file string) {
	login := u.User
	if login == nil {
		file = cmp.Or(b.getenv("NETRC"), b.Home+"/.netrc")
		login = findLogin(b.read(file), u)
	}
	u.User, u.RawQuery = nil, ""
	if password, _ := login.Password(); password == "" { // so the name is the token
		if name := b.lend(u, path, login.Username(), file); name != "" {
			u.User = url.User(name)
		}
	} else if password = b.lend(u, path, password, file); password != "" {
		u.User = url.UserPassword(login.Username(), password)
	}
}

func (b *builder) github() error {
	if host := b.getenv("GH_HOST"); host != "" && host != "github.com" {
		if _, err := b.reach("https://"+host, true); err != nil {
			return err
		}
	}
	return b.allow("github.com", "github.com:22", "api.github.com", "codeload.github.com", "*.githubusercontent.com")
}
