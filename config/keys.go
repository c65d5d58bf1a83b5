// Package config builds a sandbox.Policy from flags, sbx.toml and the user's own
// file, and keeps a repository from widening its own sandbox.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/docker/go-units"

	"github.com/sbx/sbx/gates"
	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/sandbox"
	"github.com/sbx/sbx/workspace"
)

// Config is what settings add up to.
type Config struct {
	Policy  sandbox.Policy
	Backend string
	Gates   gates.Set
	Base    string // the commit of Sources.PolicyRef
}

// Setting is one value of one key. A list in a file is a Setting for each item.
type Setting struct {
	Key, Value string
	Origin     string // a flag, or a file and line
	Gate       string // "" for the policy of the whole
}

// String returns the setting as printable text, without its origin.
func (s Setting) String() string {
	if s.Gate != "" {
		return fmt.Sprintf("gates.%s.%s = %q", s.Gate, s.Key, s.Value)
	}
	return fmt.Sprintf("%s = %q", s.Key, s.Value)
}

// Key is something that a flag and a file can both set.
type Key struct {
	Name    string // in a file
	Short   string // the flag's letter, if it has one
	Help    string // with the value's name in back quotes
	Choices []string
	List    bool // values add up, where others replace each other
	Commas  bool // a flag can give several values at once
	Number  bool // a file may write it without quotes
	Switch  bool // it is true or false, and its flag needs no value

	// operatorOnly reports a value that no repository may set. Nil means none.
	operatorOnly func(value string) bool
	set          func(*Config, string) error
	// tightens compares a policy before and after the setting. Nil means that the key always widens.
	tightens func(before, after sandbox.Policy) bool
}

// Flag returns the key's name on the command line, without the dashes.
func (k Key) Flag() string { return strings.ReplaceAll(k.Name, "_", "-") }

// Keys returns every key, in the order of the help text.
func Keys() []Key {
	type policy = sandbox.Policy
	always := func(_, _ policy) bool { return true }
	ever := func(string) bool { return true }
	modes := []string{"rw", "overlay", "ro"} // from the loosest
	return []Key{
		{Name: "image", Help: "an image `REF`, or host for this machine's own tools (default host, where the engine can see it)",
			set: text(func(c *Config) *string { return &c.Policy.Image })},
		{Name: "workspace_mode", Help: "the workspace's `MODE`: rw, overlay to keep changes aside, or ro (default rw)", Choices: modes,
			set: text(func(c *Config) *sandbox.WorkspaceMode { return &c.Policy.WorkspaceMode }),
			tightens: func(before, after policy) bool {
				return slices.Index(modes, string(after.WorkspaceMode)) >= slices.Index(modes, string(before.WorkspaceMode))
			}},
		{Name: "from", Help: "start from the stored changes of the overlay run `RUN`", operatorOnly: ever,
			set: text(func(c *Config) *string { return &c.Policy.From })},
		{Name: "write", Help: "also show `PATH`, writable", List: true, set: item(func(p *policy) *[]string { return &p.Write })},
		{Name: "read", Help: "also show `PATH`, read-only", List: true, set: item(func(p *policy) *[]string { return &p.Read })},
		{Name: "protect", Help: "keep `PATH` readable but unchangeable", List: true,
			set: item(func(p *policy) *[]string { return &p.Protect }), tightens: always},
		{Name: "hide", Help: "mask `PATH`", List: true, set: item(func(p *policy) *[]string { return &p.Hide }), tightens: always},
		{Name: "show", Help: "do not mask the .env files at or below `PATH`", List: true, set: item(func(p *policy) *[]string { return &p.Show })},
		{Name: "mount", Help: "show a path read-only at another, as `SOURCE:TARGET`", List: true, set: item(func(p *policy) *[]string { return &p.Mount })},
		{Name: "copy", Help: "copy a file or folder in, as `SOURCE[:TARGET]`", List: true, set: item(func(p *policy) *[]string { return &p.Copy })},
		{Name: "private", Help: "put an empty, writable folder at `PATH` and throw it away afterwards", List: true,
			set: item(func(p *policy) *[]string { return &p.Private })},
		{Name: "volume", Help: "keep the folder `PATH` from run to run, outside the workspace", List: true,
			set: item(func(p *policy) *[]string { return &p.Volume })},
		{Name: "caches", Help: "show the caches of `TOOL`, or none (default auto: those that the project uses)", List: true, Commas: true,
			Choices: workspace.CacheNames(), set: item(func(p *policy) *[]string { return &p.Caches }),
			tightens: func(_, after policy) bool { return after.Caches[len(after.Caches)-1] == workspace.CachesNone }},

		{Name: "allow", Help: "let the command reach `RULE`: host, *.domain, host:port or @preset (default no network)", List: true, Commas: true,
			set: item(func(p *policy) *[]string { return &p.Allow })},
		{Name: "deny", Help: "refuse `RULE`, even if it is allowed", List: true, Commas: true,
			set: item(func(p *policy) *[]string { return &p.Deny }), tightens: always},
		{Name: "resolve", Help: "pin a name to an address that you vouch for, as `NAME=ADDR`", List: true, Commas: true,
			set: item(func(p *policy) *[]string { return &p.Resolve })},
		{Name: "allow_cidr", Help: "let allowed hosts resolve into the private range `CIDR`", List: true, Commas: true,
			set: item(func(p *policy) *[]string { return &p.AllowCIDR })},
		{Name: "secret", Help: "give a placeholder that only HOST gets the value for, as `NAME[=file:PATH|cmd:COMMAND]@HOST`", List: true,
			set: item(func(p *policy) *[]string { return &p.Secrets }), operatorOnly: sandbox.SecretRunsCommand},
		{Name: "forward", Help: "put a host's service on the sandbox's loopback, as `PORT[=ADDR:PORT]`", List: true, Commas: true, Number: true,
			set: item(func(p *policy) *[]string { return &p.Forward })},
		{Name: "publish", Help: "put a sandbox's server on the host's loopback, as `[HOSTPORT:]PORT`", List: true, Commas: true, Number: true,
			set: item(func(p *policy) *[]string { return &p.Publish })},
		{Name: "learn", Help: "allow every public host, and print the allow list that would have served", Switch: true, operatorOnly: ever,
			set: func(c *Config, value string) (err error) {
				c.Policy.Learn, err = strconv.ParseBool(value)
				return hint(err, "write true or false")
			}},
		{Name: "network", Help: "`MODE` open gives an unfiltered network (default filtered)", Choices: []string{"filtered", "open"},
			set:      text(func(c *Config) *sandbox.Network { return &c.Policy.Network }),
			tightens: func(_, after policy) bool { return after.Network == sandbox.Filtered }},
		{Name: "egress", Help: "the `TRANSPORT` to the proxy: auto, socket, relay or link (default auto)", Choices: []string{"auto", "socket", "relay", "link"},
			set: text(func(c *Config) *sandbox.Egress { return &c.Policy.Egress })},

		{Name: "env", Short: "e", Help: "pass a variable, as `NAME[=VALUE]`", List: true, set: item(func(p *policy) *[]string { return &p.Env })},

		{Name: "timeout", Help: "stop the command after this `TIME`, as in 90s or 10m", Number: true, set: setTimeout,
			tightens: lowers(func(p policy) time.Duration { return p.Timeout })},
		{Name: "memory", Help: "limit memory to `SIZE`, as in 512m or 2g", Number: true, set: setMemory,
			tightens: lowers(func(p policy) int64 { return p.Memory })},
		{Name: "cpus", Help: "limit CPU time to `N` cores", Number: true, set: setCPUs,
			tightens: lowers(func(p policy) float64 { return p.CPUs })},
		{Name: "pids", Help: fmt.Sprintf("limit processes and threads to `N` (default %d)", sandbox.DefaultPids), Number: true, set: setPids,
			tightens: lowers(func(p policy) int64 { return cmp.Or(p.Pids, sandbox.DefaultPids) })},

		// These two choose programs that run outside the sandbox.
		{Name: "backend", Help: "the `ENGINE`: auto, docker, containerd, native or kubernetes (default $SBX_BACKEND, or auto)", operatorOnly: ever,
			Choices: []string{"auto", "docker", "containerd", "native", "kubernetes"}, set: text(func(c *Config) *string { return &c.Backend })},
		{Name: "runtime", Help: "the OCI runtime `NAME`, such as runsc, or a RuntimeClass (default the engine's own)", operatorOnly: ever,
			set: text(func(c *Config) *string { return &c.Policy.Runtime })},
	}
}

var keys = sync.OnceValue(Keys)

// FindKey returns the key that has this name in a file.
func FindKey(name string) (Key, bool) {
	if i := slices.IndexFunc(keys(), func(k Key) bool { return k.Name == name }); i >= 0 {
		return keys()[i], true
	}
	return Key{}, false
}

// Apply adds settings in order.
func (c *Config) Apply(settings ...Setting) error {
	for _, s := range settings {
		key, known := FindKey(s.Key)
		if !known {
			return invalid("%s: %w", s.Origin, unknownKey(s.Key, false))
		}
		if s.Value == "" && key.Choices != nil { // a script's unset variable must not mean the loosest choice
			return invalid("%s: %s is empty; choose one of %v", s.Origin, s.Key, key.Choices)
		} else if err := key.set(c, s.Value); err != nil {
			return invalid("%s: %.100q is not a valid %s; %w", s.Origin, s.Value, s.Key, err)
		}
		setting := sandbox.Setting{Flag: "--" + key.Flag()}
		if key.List {
			setting.Value = s.Value
		}
		c.Policy.Origins.Set(setting, s.Origin)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return runtime.Errorf(runtime.ErrInvalid, format, args...)
}

func text[T ~string](field func(*Config) *T) func(*Config, string) error {
	return func(c *Config, value string) error {
		*field(c) = T(value)
		return nil
	}
}

func item(field func(*sandbox.Policy) *[]string) func(*Config, string) error {
	return func(c *Config, value string) error {
		*field(&c.Policy) = append(*field(&c.Policy), value)
		return nil
	}
}

// lowers compares a limit for which 0 means none.
func lowers[T time.Duration | int64 | float64](limit func(sandbox.Policy) T) func(before, after sandbox.Policy) bool {
	return func(before, after sandbox.Policy) bool {
		return limit(before) == 0 || limit(after) != 0 && limit(after) <= limit(before)
	}
}

func hint(err error, remedy string) error {
	if err != nil {
		return errors.New(remedy)
	}
	return nil
}

// setTimeout also takes bare seconds, as timeout(1) does.
func setTimeout(c *Config, value string) (err error) {
	if _, err := strconv.ParseFloat(value, 64); err == nil {
		value += "s"
	}
	c.Policy.Timeout, err = time.ParseDuration(value)
	return hint(err, "write a time such as 90s, 10m or 1h30m")
}

func setMemory(c *Config, value string) (err error) {
	if strings.HasSuffix(value, "i") { // Kubernetes writes 512Mi, which the parser knows as 512MiB
		value += "B"
	}
	c.Policy.Memory, err = units.RAMInBytes(value)
	return hint(err, "write a size such as 512m or 2g")
}

func setCPUs(c *Config, value string) (err error) {
	c.Policy.CPUs, err = strconv.ParseFloat(value, 64)
	return hint(err, "write a number such as 2 or 0.5")
}

func setPids(c *Config, value string) (err error) {
	c.Policy.Pids, err = strconv.ParseInt(value, 10, 64)
	return hint(err, "write a whole number such as 1024")
}
