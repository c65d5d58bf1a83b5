package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/docker/go-units"

	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/workspace"
)

// Explanation is the sandbox that a policy would give. It holds no variable's value.
type Explanation struct {
	Version   int      `json:"version"`
	Backend   string   `json:"backend"`
	ImageID   string   `json:"image_id,omitempty"` // known only of a sandbox that was started
	Process   []Item   `json:"process"`
	Mounts    []Item   `json:"mounts"` // parents first; Kind is rw, ro, layer, mask, listing or private
	Variables []Item   `json:"variables"`
	Network   []Item   `json:"network"`
	Limits    []Item   `json:"limits"`
	Notices   []string `json:"notices,omitempty"`
}

// Item is one fact about a sandbox, and where it came from.
type Item struct {
	Kind   string `json:"kind"`
	Value  string `json:"value"`
	Origin string `json:"origin"`
}

const originDefault = "default"

// Explain plans a run of program, which may be "", and creates nothing. It pulls
// no image, so it lists none of an image's own variables.
func (r *Runner) Explain(ctx context.Context, policy Policy, program string) (*Explanation, error) {
	p, err := r.begin(ctx, runtime.NewRunID(), policy, Options{Program: program}, true)
	if err != nil {
		return nil, err
	}
	places, err := FindFolders(r.Environ)
	if err != nil {
		return nil, err
	}
	if p.host, err = surveyHost(r.Environ, places, policy.Workspace); err != nil {
		return nil, err
	}
	p.slot = func() (string, error) { return workspace.SlotDir(p.host.project(), 0), nil }
	b, err := p.draw(ctx)
	if err != nil {
		return nil, err
	}
	return p.explain(r.Backend.Name(), b), nil
}

// Explain returns the sandbox as it was built, with the id of its image.
func (s *Sandbox) Explain() *Explanation {
	e := s.planning.explain(s.runner.Backend.Name(), s.plan)
	e.ImageID = cmp.Or(s.imageID, s.planning.root.Digest, s.planning.root.ID, images.HostRef)
	return e
}

func (p planning) explain(backend string, b *blueprint) *Explanation {
	policy := p.policy
	one := func(name string, value any) Item {
		return Item{name, fmt.Sprint(value), cmp.Or(policy.Origins.of(Setting{Flag: "--" + name}), originDefault)}
	}
	e := &Explanation{Version: 1, Backend: backend, Notices: p.notices(b), Variables: p.explainVariables(b)}
	e.Process = []Item{one("image", p.image), one("runtime", cmp.Or(policy.Runtime, "the engine's")), one("user", fmt.Sprint(b.User.UID, ":", b.User.GID))}
	for _, m := range b.Mounts {
		e.Mounts = append(e.Mounts, Item{b.kindOf(m), m.Target, m.Origin})
	}
	e.Network = []Item{one("network", cmp.Or(policy.Network, Filtered)), one("egress", cmp.Or(p.egress, "none"))}
	e.Network = append(e.Network, p.explainNetwork()...)
	limit := func(name string, set bool, value any) Item {
		if !set {
			value = "none"
		}
		return one(name, value)
	}
	e.Limits = []Item{
		one("pids", b.Limits.Pids), limit("memory", policy.Memory != 0, units.BytesSize(float64(policy.Memory))),
		limit("cpus", policy.CPUs != 0, policy.CPUs), limit("timeout", policy.Timeout != 0, policy.Timeout),
	}
	return e
}

func (p planning) explainNetwork() (items []Item) {
	policy := p.policy
	for i, rules := range [][]string{policy.Allow, policy.Deny, policy.Resolve, policy.AllowCIDR, policy.Forward, policy.Publish, policy.Secrets} {
		name := []string{"allow", "deny", "resolve", "allow-cidr", "forward", "publish", "secret"}[i]
		for _, rule := range rules {
			items = append(items, Item{name, rule, policy.origin("--"+name, rule)})
		}
	}
	for _, preset := range p.access.presets {
		for _, host := range preset.Hosts {
			items = append(items, Item{"allow", host.String(), preset.Name})
		}
		for _, secret := range preset.Secrets {
			items = append(items, Item{"secret", "to read " + secret.Host.String() + secret.Path, preset.Name})
		}
	}
	if p.access.Company.Exists() {
		items = append(items, Item{"proxy", "a company's", "the host's environment"})
	}
	return slices.Compact(items)
}

func (b *blueprint) kindOf(m mounts.Mount) string {
	switch ours := mounts.Within(m.Source, b.Scratch); {
	case slices.Contains(b.layout.Screened, m.Target):
		return "listing"
	case m.Source == "", m.Source == filepath.Join(b.Scratch, mounts.ScratchEmpty):
		return "mask"
	case m.ReadOnly:
		return "ro"
	case m.LayerDir != "", slices.ContainsFunc(b.layout.Layers, func(l mounts.Layering) bool { return mounts.Within(m.Source, l.Dir) }):
		return "layer"
	case ours:
		return "private"
	}
	return "rw"
}

func (p planning) explainVariables(b *blueprint) (items []Item) {
	origins := map[string]string{}
	note := func(env environ, origin string) {
		for _, variable := range env {
			name, _, _ := strings.Cut(variable, "=")
			origins[name] = origin
		}
	}
	note(slices.Concat(b.imageEnv, b.env), originDefault)
	note(b.survey.Added.Env, "the workspace's files")
	for _, preset := range p.access.presets {
		note(preset.Env, preset.Name)
	}
	note(p.access.env, "the proxy")
	note(p.host.env.inherited(), "the host's environment")
	if p.egress != "" {
		note(proxyEnv(netip.AddrPort{}), "the proxy")
	}
	for _, variable := range p.policy.Env {
		note(p.host.env.fill([]string{variable}), p.policy.origin("--env", variable))
	}
	for _, name := range slices.Sorted(maps.Keys(origins)) {
		items = append(items, Item{"variable", name, origins[name]})
	}
	return items
}
