package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sbx/sbx/network"
)

// secretCommandLimit leaves time to unlock a password manager.
const secretCommandLimit = 2 * time.Minute

// secretSpec is NAME[=KIND:SOURCE]@HOST.
type secretSpec struct {
	name, kind, source string
	host               network.Rule
	cleartext          bool
}

// parseSecret never quotes more than the name, in case the value itself was given.
func parseSecret(text string) (s secretSpec, err error) {
	at := strings.LastIndex(text, "@")
	name, source, hasSource := strings.Cut(text[:max(at, 0)], "=")
	if s.name, s.kind, s.source = name, "env", name; hasSource {
		s.kind, s.source, _ = strings.Cut(source, ":")
	}
	if name == "" || strings.Trim(strings.ToLower(name), "abcdefghijklmnopqrstuvwxyz0123456789_") != "" || !slices.Contains([]string{"env", "file", "cmd"}, s.kind) || s.source == "" {
		return s, errors.New("a --secret is malformed; write NAME@HOST, or NAME=env:OTHER@HOST, NAME=file:PATH@HOST or NAME=cmd:COMMAND@HOST, and never the value itself")
	}
	if s.cleartext = strings.HasPrefix(text[at+1:], "http://"+network.Localhost+":"); s.cleartext {
		s.host, err = network.ParseRule(text[at+1:])
		return s, err
	}
	if s.host, err = network.ParseSecretHost(text[at+1:]); err != nil {
		return s, fmt.Errorf("--secret %s: its host: %w", name, err)
	}
	return s, nil
}

// SecretRunsCommand reports whether one of a Policy's Secrets runs a command on the host.
func SecretRunsCommand(secret string) bool {
	spec, _ := parseSecret(secret)
	return spec.kind == "cmd"
}

type secretSources struct {
	places    Folders
	workspace string
	env       environ
	stderr    io.Writer
	dryRun    bool
}

// fetch returns a secret's value without the white space around it, as an editor or echo adds.
func (from secretSources) fetch(ctx context.Context, s secretSpec) (string, error) {
	var source io.Reader
	finish := func() error { return nil }
	switch s.kind {
	case "env":
		value, set := from.env.lookup(s.source)
		if !set {
			return "", fmt.Errorf("the variable %.40s is not set; export it", s.source)
		}
		source = strings.NewReader(value)
	case "file":
		file, err := os.Open(from.places.expand(s.source, from.workspace))
		if err != nil {
			return "", err
		}
		source, finish = file, file.Close
	default:
		ctx, cancel := context.WithTimeout(ctx, secretCommandLimit)
		defer cancel()
		// Not in the workspace, where an earlier command could have changed what this one runs.
		cmd := exec.CommandContext(ctx, "/bin/sh", "-c", s.source)
		cmd.Dir, cmd.Env, cmd.Stderr, cmd.WaitDelay = from.places.Home, from.env, from.stderr, time.Second
		output, err := cmd.StdoutPipe()
		if err = cmp.Or(err, cmd.Start()); err != nil {
			return "", err
		}
		defer context.AfterFunc(ctx, func() { output.Close() })()
		source, finish = output, func() error {
			if output.Close(); cmd.Wait() != nil {
				return fmt.Errorf("its command failed (%s); it runs in your home folder, for up to %s", cmd.ProcessState, secretCommandLimit)
			}
			return nil
		}
	}
	raw, err := io.ReadAll(transform.NewReader(io.LimitReader(source, 4*network.MaxSecretLength), unicode.BOMOverride(transform.Nop)))
	value := strings.TrimSpace(string(raw))
	return value, cmp.Or(finish(), err, network.CheckSecret(value))
}

// addSecrets gives each name one placeholder, however many hosts it is for.
func (a *access) addSecrets(ctx context.Context, from secretSources, policy Policy) error {
	type fetched struct {
		secretSpec
		network.Secret
	}
	known := map[string]fetched{}
	for _, text := range policy.Secrets {
		spec, _ := parseSecret(text) // Validate has passed
		secret, seen := known[spec.name]
		var err error
		switch {
		case seen && (secret.kind != spec.kind || secret.source != spec.source):
			err = errors.New("it has two sources; give each a name of its own")
		case slices.ContainsFunc(policy.Env, func(variable string) bool { return strings.HasPrefix(variable+"=", spec.name+"=") }):
			err = errors.New("--env sets that variable too; drop one of them")
		case !seen:
			if secret = (fetched{spec, network.Secret{Placeholder: network.Placeholder(spec.name)}}); !from.dryRun {
				secret.Value, err = from.fetch(ctx, spec)
			}
			if err == nil && !from.dryRun && slices.ContainsFunc(from.env.fill(policy.Env), func(variable string) bool { return strings.HasSuffix(variable, "="+secret.Value) }) {
				err = errors.New("--env passes its value in under another name; drop that")
			}
			if known[spec.name], a.env = secret, append(a.env, spec.name+"="+secret.Placeholder); spec.kind == "file" {
				a.hide = append(a.hide, from.places.expand(spec.source, from.workspace))
			}
		}
		if err != nil {
			return fmt.Errorf("--secret %s: %w", spec.name, err)
		}
		secret.Host, secret.Cleartext = spec.host, spec.cleartext
		a.addSecret(secret.Secret)
	}
	return nil
}

// Redactor knows the values of the sandbox's secrets, and of its variables whose names suggest one.
func (s *Sandbox) Redactor() network.Redactor {
	var values []string
	for _, secret := range s.planning.access.Secrets {
		values = append(values, secret.Value)
	}
	for _, variable := range s.planning.host.env.fill(s.planning.policy.Env) {
		name, value, _ := strings.Cut(variable, "=")
		if address, err := url.Parse(value); err == nil && address.User != nil {
			password, _ := address.User.Password()
			values = append(values, password)
		}
		if slices.ContainsFunc(secretWords, func(word string) bool { return strings.Contains(strings.ToUpper(name), word) }) {
			values = append(append(values, value), slices.DeleteFunc(strings.Fields(value), func(line string) bool { return len(line) < 16 })...)
		}
	}
	return network.NewRedactor(values...)
}

var secretWords = []string{"TOKEN", "SECRET", "PASSW", "PASSPHRASE", "KEY", "CREDENTIAL", "_AUTH", "COOKIE"}
