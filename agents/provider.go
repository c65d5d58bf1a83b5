package agents

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/presets"
	"github.com/sbx/sbx/runtime"
)

// ErrNoLogin means that an agent has nothing to sign in to its provider with.
var ErrNoLogin = errors.New("no login")

func (l *launch) noLogin(providers []Provider) error {
	var ways []string
	for _, provider := range providers {
		ways = append(ways, provider.Keys[:min(1, len(provider.Keys))]...)
	}
	if ways != nil {
		ways = []string{"export " + strings.Join(ways, " or ")}
	}
	if l.Login.File != "" {
		ways = append(ways, "sign in with `sbx agent "+l.Name+" --login`; your own login is never shared")
	}
	return runtime.Errorf(ErrNoLogin, "%s has no login; %s", l.Name, strings.Join(ways, ", or "))
}

// model returns the one that the arguments or the settings ask for, or "".
func (l *launch) model() (model string) {
	for _, document := range l.settings {
		if named, ok := document["model"].(string); ok {
			model = named
		}
	}
	for i, arg := range l.args {
		for _, flag := range l.ModelFlags {
			if value, ok := strings.CutPrefix(arg, flag+"="); ok {
				model = value
			} else if arg == flag && i+1 < len(l.args) {
				model = l.args[i+1]
			}
		}
	}
	return model
}

// providers returns those that this run could use.
func (l *launch) providers() ([]Provider, error) {
	name, _, _ := strings.Cut(l.model(), "/")
	if l.ModelFlags == nil || name == "" {
		return l.Providers, nil
	}
	var known []string
	for _, provider := range l.Providers {
		if known = append(known, provider.Name); provider.Name == name {
			return []Provider{provider}, nil
		}
	}
	return nil, runtime.Errorf(ErrNoLogin, "%s's profile has no provider %.70q; use a model of %s with its key exported, or add a profile of your own", l.Name, name, strings.Join(known, ", "))
}

// signIn gives the agent placeholders for the user's keys or, if there are none, sbx's own login.
func (l *launch) signIn() error {
	providers, err := l.providers()
	if err != nil {
		return err
	}
	keyed := false
	for _, provider := range providers {
		keys := slices.DeleteFunc(slices.Clone(provider.Keys), func(key string) bool { return l.signingIn || !l.hasKey(key) })
		moved := provider.URLVariable != "" && l.getenv(provider.URLVariable) != ""
		if len(keys) == 0 && !moved {
			continue
		}
		address, err := l.reach(provider, keys)
		if err != nil {
			return err
		} else if moved {
			l.preset.Env = append(l.preset.Env, provider.URLVariable+"="+address)
		}
		if len(keys) > 0 {
			keyed = true
			l.set(provider.Settings, "{url}", strings.TrimSuffix(address, "/"), "{key}", keys[0])
		}
	}
	if l.usesLogin = !keyed; keyed {
		return nil
	} else if l.Login.File == "" || !l.signingIn && !l.login.exists() {
		return l.noLogin(providers)
	}
	l.policy.Allow = append(l.policy.Allow, l.Login.Allow...)
	return nil
}

func (l *launch) hasKey(name string) bool { return l.getenv(name) != "" || l.ownSecret(name) }

// ownSecret reports whether the user's policy gives the key itself, as from a password manager.
func (l *launch) ownSecret(name string) bool {
	return slices.ContainsFunc(l.given.Secrets, func(secret string) bool {
		return strings.HasPrefix(secret, name+"=") || strings.HasPrefix(secret, name+"@")
	})
}

// reach allows a provider's host, with the keys as secrets for it, and returns its URL.
func (l *launch) reach(provider Provider, keys []string) (string, error) {
	address, from := provider.URL, "the profile's url"
	if moved := l.getenv(provider.URLVariable); provider.URLVariable != "" && moved != "" {
		address, from = strings.TrimSpace(moved), provider.URLVariable
	}
	u, err := url.Parse(address)
	var rule network.Rule
	if err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.User == nil && !strings.ContainsAny(address, "?#@*") {
		rule, _ = network.ParseRule(u.Scheme + "://" + u.Host)
	}
	if rule.Host == "" {
		return "", invalid("%s must be an HTTP or HTTPS URL with no password and no query; put the token in %s", from, cmp.Or(strings.Join(provider.Keys, " or "), "a variable"))
	}
	l.preset.Hosts = append(l.preset.Hosts, presets.Host{Rule: rule, Mirror: address != provider.URL})
	if addr, _ := netip.ParseAddr(rule.Host); addr.IsLoopback() { // which is forwarded
		rule.Host = network.Localhost
	}
	if len(keys) > 0 && u.Scheme == "http" && rule.Host != network.Localhost {
		return "", invalid("%s is plain HTTP, and a key is never sent over a network in the clear; use HTTPS", from)
	}
	for _, key := range keys {
		if !l.ownSecret(key) {
			l.policy.Secrets = append(l.policy.Secrets, fmt.Sprintf("%s@%s://%s", key, u.Scheme, rule))
		}
	}
	return address, nil
}
