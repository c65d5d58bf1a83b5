package sandbox

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/internal/guest"
	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
)

const (
	linkSocketName = "link"
	originGoCache  = "Go module cache"
)

// planning is the input to a blueprint.
type planning struct {
	approach
	runID   string
	policy  Policy
	command string
	host    *host
	engine  runtime.Engine
	root    runtime.Image // unless the image is the host's
	guest   images.Guest
}

// blueprint is a Plan with the parts that no backend sees.
type blueprint struct {
	runtime.Plan
	layout *mounts.Layout
	env    environ // the command's, before the proxy's address and the policy's own
}

// draw decides everything about a sandbox. It reads the host only through its facts.
func (p planning) draw() (*blueprint, error) {
	h := p.host
	b := &blueprint{Plan: p.process()}
	b.Scratch = filepath.Join(h.Scratch, b.FolderName())
	request := mounts.Request{Workspace: h.workspace, Scratch: b.Scratch, HostImage: p.image == images.HostRef}
	var err error
	if request.Rules, request.Harmless, err = p.pathRules(); err != nil {
		return nil, err
	}
	request.Etc = etcFiles(h.account, b.User, request.HostImage, b.Network)

	var extras []mounts.Entry
	if request.HostImage {
		image := p.surveyHostImage(request.Rules)
		request.Rules = append(request.Rules, image.Rules...)
		request.Etc = append(request.Etc, image.Etc...)
		request.RootLinks, request.RootFolder = image.RootLinks, p.engine.RootFolder
		b.Image, extras = importable(images.HostBase(image.RootLinks)), image.Scratch
		if b.Image.Host, b.Image.Links = true, image.RootLinks; p.engine.RootFolder {
			b.Image.Folder = filepath.Join(b.Scratch, mounts.ScratchRoot)
		}
		b.env = image.Env
	} else {
		b.env = slices.Concat([]string{"PATH=" + images.DefaultPath}, p.root.Env)
	}
	if dir := h.goModuleCache(); dir != "" && p.goCache {
		found := h.files.Resolve(dir)
		request.Rules = append(request.Rules,
			mounts.Rule{Path: dir, Access: mounts.Read, Origin: originGoCache, Optional: true},
			// Its clones can have a password in their remote's URL.
			mounts.Rule{Path: filepath.Join(dir, "cache/vcs"), Access: mounts.Omit, Origin: originGoCache, Optional: true})
		b.env = append(b.env, "GOMODCACHE="+found.Real)
	}

	if b.layout, err = mounts.Plan(h.files, request); err != nil {
		return nil, runtime.Errorf(runtime.ErrInvalid, "%w", err)
	}
	b.layout.Scratch = append(b.layout.Scratch, extras...)
	b.Mounts = b.layout.Mounts
	// An image knows which locales it has, so its own wins.
	b.env = slices.Concat(h.env.inherited(), b.env, []string{"HOME=" + mounts.HomeDir, "TMPDIR=" + b.layout.TempDir})
	return b, nil
}

// process plans all but the files.
func (p planning) process() runtime.Plan {
	plan := runtime.Plan{
		RunID:      p.runID,
		Owner:      p.host.owner,
		Image:      p.root,
		User:       p.host.account.User,
		Limits:     runtime.Limits{Pids: cmp.Or(p.policy.Pids, DefaultPids), Memory: p.policy.Memory, CPUs: p.policy.CPUs},
		Runtime:    p.policy.Runtime,
		LinkSocket: p.linkSocket,
	}
	if p.engine.Rootless {
		plan.User = runtime.User{}
	}
	process := func(options guest.Options) runtime.Process {
		return runtime.Process{Args: append(p.guest.Command(), options.Args()...), Env: guest.Env()}
	}
	overStdio := process(guest.Options{Remote: p.engine.Remote})
	if plan.Guest = overStdio; p.linkSocket {
		plan.Guest = process(guest.Options{Socket: filepath.Join(mounts.GuestDir, linkSocketName), Listen: p.egress == EgressSocket})
	}
	switch {
	case p.policy.Network == Open:
		plan.Network = runtime.OpenNetwork
	case p.egress == EgressRelay:
		plan.Network, plan.RelayImage, plan.RelayGuest = runtime.RelayNetwork, importable(p.guest.RelayImage()), overStdio
	}
	plan.Seccomp = runtime.Seccomp(plan.Network)
	return plan
}

func importable(archive images.Archive) runtime.Image {
	return runtime.Image{ID: archive.Ref, Archive: &archive}
}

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

	workspace := mounts.Rule{Path: h.workspace, Access: mounts.Write, Origin: "workspace"}
	if p.policy.WorkspaceMode == ReadOnly {
		workspace.Access = mounts.Read
	}
	rules = append(rules, workspace)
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
			if len(rules)-builtIn > MaxPaths {
				return nil, nil, runtime.Errorf(runtime.ErrInvalid, "with %q the policy covers more than %d paths; name folders instead", pattern, MaxPaths)
			}
			if list.access == mounts.Write {
				roots = append(roots, paths...)
			}
		}
	}

	// What the host runs or trusts later, at the top of every tree that the command can write.
	for _, root := range roots {
		for name, access := range map[string]mounts.Access{".git": mounts.Protect, "sbx.toml": mounts.Protect, ".sbx": mounts.Hide} {
			if path := filepath.Join(root, name); !h.files.Lstat(path).Absent() {
				rules = append(rules, mounts.Rule{Path: path, Access: access, Origin: "built-in rule", Optional: true})
			}
		}
	}
	return rules, harmless, nil
}

func (p planning) surveyHostImage(rules []mounts.Rule) images.Host {
	h := p.host
	request := images.HostRequest{Getenv: h.env.get, Home: h.files.Resolve(h.Home).Real, Command: p.command, Controlled: []string{h.workspace}}
	for _, rule := range rules {
		if rule.Access == mounts.Write || rule.Access == mounts.Read {
			path := h.files.Resolve(rule.Path).Real
			if request.Shown = append(request.Shown, path); rule.Access == mounts.Write {
				request.Controlled = append(request.Controlled, path)
			}
		}
	}
	return images.SurveyHost(h.files, request)
}

// etcFiles returns the files that name the sandbox's user and host.
func etcFiles(outside account, inside runtime.User, hostImage bool, network runtime.Network) []mounts.Entry {
	passwd, group := "root:x:0:0::"+mounts.HomeDir+":/bin/sh\n", "root:x:0:\n"
	if inside.UID != 0 {
		passwd += fmt.Sprintf("%s:x:%d:%d::%s:/bin/sh\n", outside.name, inside.UID, inside.GID, mounts.HomeDir)
	}
	if inside.GID != 0 {
		group += fmt.Sprintf("%s:x:%d:\n", outside.group, inside.GID)
	}
	files := []mounts.Entry{
		{Path: "passwd", Content: passwd + "nobody:x:65534:65534::/nonexistent:/bin/false\n"},
		{Path: "group", Content: group + "nogroup:x:65534:\n"},
	}
	// On a network the engine mounts its own of these two, and the host image needs them as mount points.
	if hostImage || network != runtime.OpenNetwork {
		files = append(files,
			mounts.Entry{Path: "hosts", Content: "127.0.0.1 localhost " + runtime.Hostname + "\n::1 localhost\n"},
			mounts.Entry{Path: "resolv.conf", Content: "nameserver 127.0.0.1\n"})
	}
	if hostImage {
		files = append(files,
			mounts.Entry{Path: "hostname", Content: runtime.Hostname + "\n"},
			mounts.Entry{Path: "nsswitch.conf", Content: "passwd: files\ngroup: files\nhosts: files dns\n"})
	}
	return files
}
