package mounts

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

// rule is a Rule with its path resolved.
type rule struct {
	Rule
	Resolved
}

func (r rule) String() string { return fmt.Sprintf("%s %q", r.Origin, r.Path) }

// view says what the sandbox may do with each host path. Its keys are real paths.
type view struct {
	shown      map[string]rule // Write, Layer, Read and Omit
	protected  map[string]rule
	hidden     map[string]rule
	controlled []string // where a command, now or in an earlier run, can plant a symlink
}

// access returns Write, Layer, Read or Hide.
func (v view) access(path string) Access {
	shown, isShown := nearest(v.shown, path)
	if _, isHidden := nearest(v.hidden, path); isHidden || !isShown || shown.Access == Omit {
		return Hide
	}
	if _, isProtected := nearest(v.protected, path); isProtected {
		return Read
	}
	return shown.Access
}

// parentAccess is the access to the folder that holds path.
func (v view) parentAccess(path string) Access { return v.access(filepath.Dir(path)) }

// kernelFilesystems show the host's processes, devices or settings, wherever they are mounted.
var kernelFilesystems = []string{
	"proc", "sysfs", "devtmpfs", "devpts", "cgroup", "cgroup2", "nsfs", "bpf", "debugfs", "tracefs", "securityfs", "mqueue",
}

// KernelMounts returns where such filesystems are. Every sandbox has them hidden.
func (f *Facts) KernelMounts() (paths []string) {
	for path, kind := range f.MountPoints {
		if slices.Contains(kernelFilesystems, kind) {
			paths = append(paths, path)
		}
	}
	return paths
}

// newView applies rules, which are sorted so that the outcome never depends on the order given.
func newView(facts *Facts, workspace string, rules []rule) (view, error) {
	v := view{map[string]rule{}, map[string]rule{}, map[string]rule{}, []string{workspace}}
	for _, r := range rules {
		if r.Access.Writable() && !r.Optional {
			v.controlled = append(v.controlled, r.Real)
		}
	}
	var conflicts []error
	for _, r := range rules {
		switch r.Access {
		case Protect:
			v.protected[r.Real] = r
		case Hide:
			if _, byUser := v.hidden[r.Real]; !byUser {
				v.hidden[r.Real] = r
			}
		default:
			if err := checkShowable(r, v.controlled); err == nil {
				v.show(r)
			} else if !r.Optional {
				conflicts = append(conflicts, fmt.Errorf("%s: %w", r, err))
			}
		}
	}
	for _, path := range facts.KernelMounts() {
		if _, ruled := v.hidden[path]; !ruled && v.access(path) != Hide {
			v.hidden[path] = rule{Rule{Path: path, Access: Hide, Origin: "kernel filesystem", Optional: true}, facts.Resolve(path)}
		}
	}
	if mask, ok := nearest(v.hidden, workspace); ok {
		conflicts = append(conflicts, fmt.Errorf("the workspace %q is hidden by %s; keep the two apart", workspace, mask))
	}
	return v, errors.Join(conflicts...)
}

// show relies on the user's rules coming first, and parents before children.
func (v view) show(r rule) {
	above, covered := nearest(v.shown, r.Real)
	switch {
	case r.Access == Omit:
		if !covered || !above.Optional || above.Access == Omit || above.Real == r.Real {
			return
		}
	case r.Optional && r.Access == Layer:
		if covered && (above.Access.Writable() || above.Real == r.Real) {
			return
		}
	case r.Optional && covered && (above.Access != Omit || above.Real == r.Real):
		return
	}
	v.shown[r.Real] = r
}

func checkShowable(r rule, controlled []string) error {
	if !r.Exists() {
		return fmt.Errorf("%w; name a path that exists", r.Err)
	}
	for _, link := range r.Links {
		if slices.ContainsFunc(controlled, func(dir string) bool { return Within(link, dir) }) {
			return fmt.Errorf("%q is a symlink that a sandboxed command could have planted; if you mean %q, name that", link, r.Real)
		}
	}
	if r.Access == Layer && !r.IsDir() {
		return errors.New("only a folder can have a layer")
	}
	if r.Mode()&fs.ModeDevice != 0 {
		return errors.New("a device cannot be shown; name a file or folder")
	}
	return checkTarget(r.Real)
}

// checkTarget refuses the paths that a sandbox must have its own of.
func checkTarget(path string) error {
	if path == "/" || path == "/etc" {
		return fmt.Errorf("the sandbox has its own %s; name the paths inside it that the command needs", path)
	}
	for _, own := range []string{"/proc", "/sys", "/dev", GuestDir, "/etc/passwd", "/etc/group", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf"} {
		if Within(path, own) {
			return fmt.Errorf("the sandbox has its own %s; use another path", own)
		}
	}
	return nil
}

func resolveRules(facts *Facts, given []Rule) []rule {
	rules := make([]rule, len(given))
	for i, r := range given {
		rules[i] = rule{r, facts.Resolve(r.Path)}
	}
	rank := func(r rule) int {
		if r.Optional {
			return 1
		}
		return 0
	}
	slices.SortFunc(rules, func(a, b rule) int {
		return cmp.Or(rank(a)-rank(b), strings.Compare(a.Real, b.Real), int(a.Access-b.Access),
			strings.Compare(a.Path, b.Path), strings.Compare(a.Origin, b.Origin))
	})
	return rules
}
