package sandbox

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/workspace"
)

// pathRules turns the policy's paths into rules, beside those for credential stores.
func (p planning) pathRules() (rules []mounts.Rule, harmless []string, _ error) {
	h := p.host
	rules, harmless = mounts.Stores(h.homes, h.env.get)
	for _, path := range []string{h.Config, h.ConfigFile(), h.State, h.Cache} {
		rules = append(rules, mounts.StoreRule(path, "sbx's own folder"))
	}
	rules = append(rules, mounts.StoreRule(h.Scratch, "the scratch folder (SBX_SCRATCH)"))
	for _, path := range p.engine.Secrets {
		rules = append(rules, mounts.StoreRule(path, "the engine's credential"))
	}

	access := map[WorkspaceMode]mounts.Access{ReadWrite: mounts.Write, Overlay: mounts.Layer, ReadOnly: mounts.Read}[p.policy.mode()]
	rules = append(rules, mounts.Rule{Path: h.workspace, Access: access, Origin: "workspace"})
	roots, builtIn := []string{h.workspace}, len(rules)
	for _, list := range []struct {
		flag     string
		access   mounts.Access
		patterns []string
	}{
		{"--write", mounts.Write, p.policy.Write}, {"--read", mounts.Read, p.policy.Read},
		{"--protect", mounts.Protect, p.policy.Protect}, {"--hide", mounts.Hide, p.policy.Hide},
	} {
		for _, pattern := range list.patterns {
			paths, err := h.matches(pattern, list.access)
			if err != nil {
				return nil, nil, err
			}
			for _, path := range paths {
				rules = append(rules, mounts.Rule{Path: path, Access: list.access, Origin: p.policy.origin(list.flag, pattern)})
			}
			if len(rules)-builtIn > maxPaths {
				return nil, nil, runtime.Errorf(runtime.ErrInvalid, "with %q the policy covers more than %d paths; name folders instead", pattern, maxPaths)
			}
			if list.access == mounts.Write {
				roots = append(roots, paths...)
			}
		}
	}

	// What the host trusts later, at the top of every tree that the command can write.
	for _, root := range roots {
		for name, access := range map[string]mounts.Access{"sbx.toml": mounts.Protect, ".sbx": mounts.Hide} {
			if path := filepath.Join(root, name); !h.files.Lstat(path).Absent() {
				rules = append(rules, mounts.Rule{Path: path, Access: access, Origin: "built-in rule", Optional: true})
			}
		}
	}
	return rules, harmless, nil
}

// shownPaths returns the real paths of the policy's Show.
func (p planning) shownPaths() (shown []string, _ error) {
	for _, pattern := range p.policy.Show {
		paths, err := p.host.matches(pattern, mounts.Read)
		if err != nil {
			return nil, err
		}
		for _, path := range paths {
			found := p.host.files.Resolve(path)
			if !found.Exists() { // a project's file may name one that not every checkout has
				continue
			}
			shown = append(shown, found.Real)
		}
	}
	return shown, nil
}

// splitGraft reads SOURCE[:TARGET].
func splitGraft(text string) (source, target string) {
	if i := strings.LastIndex(text, ":"); i >= 0 {
		return text[:i], text[i+1:]
	}
	return text, text
}

// grafts returns what the policy puts at paths of its choice. In a target, ~ is the sandbox's home.
func (p planning) grafts() (grafts []mounts.Graft) {
	h, inside := p.host, Folders{Home: mounts.HomeDir}
	add := func(flag string, kind mounts.GraftKind, values []string) {
		for _, value := range values {
			g := mounts.Graft{Kind: kind, Target: value, Origin: p.policy.origin(flag, value)}
			if kind <= mounts.Copied {
				g.Source, g.Target = splitGraft(value)
				g.Source = h.expand(g.Source, h.workspace)
			}
			if g.Target = inside.expand(g.Target, h.workspace); kind == mounts.Provided {
				name := fmt.Sprintf("%.40s-%s", filepath.Base(g.Target), workspace.Key(g.Target))
				g.Source, g.MakesPoint = filepath.Join(h.project(), workspace.VolumesFolder, name), true
			}
			grafts = append(grafts, g)
		}
	}
	add("--mount", mounts.Shown, p.policy.Mount)
	add("--copy", mounts.Copied, p.policy.Copy)
	add("--private", mounts.Private, p.policy.Private)
	add("--volume", mounts.Provided, p.policy.Volume)
	return grafts
}
