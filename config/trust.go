package config

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/atomicwriter"

	"github.com/sbx/sbx/runtime"
)

const (
	trustVersion = 1
	// maxListed bounds how many settings an error shows. `sbx trust` shows all.
	maxListed = 20
)

// Request is what a workspace's sbx.toml asks for.
type Request struct {
	Workspace  string
	Widening   []Setting
	Tightening []Setting

	settings []Setting
	path     string // of the workspace's trust record
}

// record is what the user agreed to. It holds digests, since a setting can hold a secret.
type record struct {
	Version   int      `json:"version"`
	Workspace string   `json:"workspace"`
	Widening  []string `json:"widening"`
	// Kept are the restrictions that came with them, such as a hidden folder inside a shown one.
	Kept []string `json:"kept"`
}

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func (p places) request(user []Setting) (*Request, error) {
	settings, err := readWorkspaceFile(p.workspace)
	if err != nil {
		return nil, err
	}
	return p.judge(user, settings)
}

// judge sorts a workspace's settings by what they do to the user's own.
func (p places) judge(user, settings []Setting) (*Request, error) {
	r := &Request{Workspace: p.workspace, settings: settings, path: filepath.Join(p.state, "trust", digest(p.workspace)+".json")}
	var c Config
	if err := c.Apply(user...); err != nil {
		return nil, err
	}
	whole, names, own := splitGates(settings)
	err := r.sort(&c, whole)
	for _, name := range names {
		gate := c.forGate()
		err = cmp.Or(err, r.sort(&gate, own[name]))
	}
	return r, err
}

func (r *Request) sort(c *Config, settings []Setting) error {
	for _, s := range settings {
		if key, forGates := findGateKey(s.Key); forGates {
			if key.name == "oracle" {
				r.Widening = append(r.Widening, s)
			}
			continue
		}
		before := c.Policy
		if err := c.Apply(s); err != nil {
			return err
		}
		if key, _ := FindKey(s.Key); key.tightens != nil && key.tightens(before, c.Policy) {
			r.Tightening = append(r.Tightening, s)
		} else {
			r.Widening = append(r.Widening, s)
		}
	}
	return nil
}

func (r *Request) record() record {
	rec := record{Version: trustVersion, Workspace: r.Workspace}
	for _, s := range r.Widening {
		rec.Widening = append(rec.Widening, digest(s.String()))
	}
	for _, s := range r.Tightening {
		if key, _ := FindKey(s.Key); !key.Number || key.List {
			rec.Kept = append(rec.Kept, digest(s.String()))
		}
	}
	return rec
}

// Trusted reports whether the file asks for no more than the user has agreed to in this folder.
func (r *Request) Trusted() bool {
	if len(r.Widening) == 0 {
		return true
	}
	var agreed record
	encoded, _ := os.ReadFile(r.path)
	asked := r.record()
	return json.Unmarshal(encoded, &agreed) == nil && agreed.Version == trustVersion &&
		subset(asked.Widening, agreed.Widening) && subset(agreed.Kept, asked.Kept)
}

func subset(some, all []string) bool {
	known := map[string]bool{}
	for _, item := range all {
		known[item] = true
	}
	return !slices.ContainsFunc(some, func(item string) bool { return !known[item] })
}

// Trust records the user's agreement to the settings as they were read, in place of any earlier one.
func (r *Request) Trust() error {
	encoded, err := json.Marshal(r.record())
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(r.path), 0o700)); err != nil {
		return err
	}
	return atomicwriter.WriteFile(r.path, encoded, 0o600)
}

// Revoke withdraws that agreement.
func (r *Request) Revoke() error {
	if err := os.Remove(r.path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Error says why a run is refused while the request is not trusted.
func (r *Request) Error() string {
	var asks []string
	for _, s := range r.Widening[:min(len(r.Widening), maxListed)] {
		asks = append(asks, fmt.Sprintf("%.200s", s))
	}
	if more := len(r.Widening) - maxListed; more > 0 {
		asks = append(asks, fmt.Sprint(more, " more"))
	}
	return fmt.Sprintf("%s widens the sandbox, and you have not trusted it as it is now: %s; review it with `sbx trust`, or use --policy or --policy-ref",
		FileName, strings.Join(asks, ", "))
}

// Unwrap makes the refusal runtime.ErrInvalid.
func (*Request) Unwrap() error { return runtime.ErrInvalid }
