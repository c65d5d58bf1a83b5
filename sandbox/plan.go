package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"

	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/internal/guest"
	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/relay"
	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/workspace"
)

const linkSocketName = "link"

// planning is the input to a blueprint.
type planning struct {
	approach
	runID   string
	policy  Policy
	options Options
	host    *host
	engine  runtime.Engine
	root    runtime.Image // unless the image is the host's
	guest   images.Guest
	bundle  images.Bundle // for a cluster
	lands   bool          // the workspace is an overlay only until the end, when its changes are applied
	access  *access
	from    *workspace.Changes
	slot    func() (string, error) // the folder for this run's writes to caches
}

// blueprint is a Plan with the parts that no backend sees.
type blueprint struct {
	runtime.Plan
	layout  *mounts.Layout
	survey  *workspace.Survey
	folders []string // of caches and volumes, to make in sbx's cache
	upload  bool
	home    string   // Options.Home
	names   []string // hosts that /etc/hosts lists
	// The command's variables, in rising order, below the proxy's address and the policy's own.
	inherited, imageEnv, env environ
}

// draw decides everything about a sandbox, and changes nothing but through p.slot.
func (p planning) draw(ctx context.Context) (*blueprint, error) {
	h := p.host
	b := &blueprint{Plan: p.process(), upload: p.upload, home: p.options.Home}
	b.Scratch = filepath.Join(h.Scratch, b.FolderName())
	request := mounts.Request{
		Workspace: h.workspace, Scratch: b.Scratch, HostImage: p.image == images.HostRef, Grafts: p.grafts(), Home: p.options.Home,
		Overlay: p.overlay, Volatile: p.engine.Unprivileged || os.Geteuid() == 0, Seeded: p.from != nil,
	}
	var err error
	if request.Rules, request.Harmless, err = p.pathRules(); err != nil {
		return nil, err
	}
	rules, grafts, files, env := p.access.additions(b.Scratch, request.HostImage)
	request.Rules, request.Grafts = append(request.Rules, rules...), append(request.Grafts, grafts...)
	if err := p.surveyWorkspace(ctx, b, request); err != nil {
		return nil, err
	}
	if p.lacksUDP() {
		if request.EtcMounts = []string{"hosts", "resolv.conf"}; !request.HostImage { // whose C library may look names up only by UDP
			b.names = p.access.Filter.Names(maxListedNames)
		}
	}
	request.Etc = p.etcFiles(b)

	extras := slices.Concat(b.survey.Added.Scratch, files)
	if request.HostImage {
		image := p.surveyHostImage(request.Rules)
		request.Rules = append(request.Rules, image.Rules...)
		request.Etc = append(request.Etc, image.Etc...)
		request.RootLinks, request.RootFolder = image.RootLinks, p.engine.RootFolder
		b.Image, extras = importable(images.HostBase(image.RootLinks)), slices.Concat(extras, image.Scratch)
		if b.Image.Host, b.Image.Links = true, image.RootLinks; p.engine.RootFolder {
			b.Image.Folder = filepath.Join(b.Scratch, mounts.ScratchRoot)
		}
		b.imageEnv = image.Env
	} else {
		b.imageEnv = slices.Concat([]string{"PATH=" + images.DefaultPath}, p.root.Env)
	}
	request.Rules, request.Grafts = append(request.Rules, b.survey.Added.Rules...), append(request.Grafts, b.survey.Added.Grafts...)

	if b.layout, err = mounts.Plan(h.files, request); err != nil {
		return nil, runtime.Errorf(runtime.ErrInvalid, "%w", err)
	}
	b.layout.Scratch = append(b.layout.Scratch, extras...)
	b.Mounts = b.layout.Mounts
	// An image knows which locales it has, so its own wins.
	b.inherited, b.env = h.env.inherited(), slices.Concat(b.survey.Added.Env, env, []string{"HOME=" + mounts.HomeDir, "TMPDIR=" + b.layout.TempDir})
	if b.upload {
		return b, b.checkUpload()
	}
	return b, nil
}

// surveyWorkspace finds what the workspace's own files add: masks, private git folders and caches.
func (p planning) surveyWorkspace(ctx context.Context, b *blueprint, request mounts.Request) error {
	h := p.host
	show, err := p.shownPaths()
	if err != nil {
		return err
	}
	if b.survey, err = workspace.NewSurvey(ctx, h.files, workspace.Request{
		Path: h.workspace, Rules: request.Rules, Grafts: request.Grafts, Show: show, From: p.from, Throwaway: p.options.Step != nil,
		Home: h.files.Resolve(h.Home).Real, Scratch: b.Scratch, Project: h.project(), Environ: h.env,
	}); err != nil {
		return runtime.Errorf(runtime.ErrInvalid, "%w", err)
	}
	if found := len(b.survey.EnvFiles); found > maxPaths {
		return runtime.Errorf(runtime.ErrInvalid, "the workspace has %d .env files to hide, and the limit is %d; --hide or --show their folders", found, maxPaths)
	}
	if p.caches {
		if b.folders, err = b.survey.AddCaches(workspace.CacheRequest{
			Names: p.policy.Caches, Command: p.options.Program, Overlay: p.overlay && p.layerCaches, UID: h.account.UID, Getenv: h.env.get, Slot: p.slot,
			Cold: p.options.Step != nil && len(p.policy.Caches) == 0,
		}); err != nil {
			return runtime.Errorf(runtime.ErrUnavailable, "cannot prepare the caches: %w; point XDG_CACHE_HOME elsewhere, or use --caches none", err)
		}
	}
	for _, graft := range request.Grafts {
		if graft.MakesPoint {
			b.folders = append(b.folders, graft.Source)
		}
	}
	return nil
}

func (p planning) notices(b *blueprint) []string {
	notices := slices.Concat(b.layout.Notices, b.survey.Notices, p.access.notices())
	if p.policy.Learn {
		notices = append(notices, "--learn is on: this run may reach any public host")
	}
	return notices
}

// process plans all but the files.
func (p planning) process() runtime.Plan {
	plan := runtime.Plan{
		RunID:      p.runID,
		Owner:      p.host.owner,
		Image:      p.root,
		User:       p.host.account.User,
		Limits:     runtime.Limits{Pids: cmp.Or(p.policy.Pids, DefaultPids), Memory: p.policy.Memory, CPUs: p.policy.CPUs, Time: p.policy.Timeout},
		Runtime:    p.policy.Runtime,
		LinkSocket: p.linkSocket,
		Bundle:     p.bundle,
	}
	if p.engine.Rootless {
		plan.User = runtime.User{}
	} else if p.engine.Cluster {
		plan.User = userOfRun(p.runID)
	}
	process := func(options guest.Options) runtime.Process {
		return runtime.Process{Args: append(p.guest.Command(), options.Args()...), Env: p.guestEnv()}
	}
	overStdio := process(guest.Options{Remote: p.engine.Remote})
	if plan.Guest = overStdio; p.linkSocket {
		plan.Guest = process(guest.Options{Socket: filepath.Join(mounts.GuestDir, linkSocketName)})
	}
	switch {
	case p.policy.Network == Open:
		plan.Network = runtime.OpenNetwork
	case p.egress == EgressRelay:
		plan.Network, plan.RelayImage, plan.RelayGuest = runtime.RelayNetwork, importable(p.guest.RelayImage()), overStdio
	}
	if plan.Seccomp = runtime.Seccomp(plan.Network); p.lacksUDP() {
		plan.Seccomp = runtime.Seccomp(runtime.RelayNetwork)
	}
	return plan
}

// lacksUDP reports whether the sandbox has an interface beside loopback that commands must stay off.
func (p planning) lacksUDP() bool {
	return p.policy.Network != Open && (p.egress == EgressRelay || p.engine.Cluster)
}

// guestEnv blanks what would steer the guest's loader, where the image's variables are not known in time to unset them.
func (p planning) guestEnv() environ {
	if p.engine.Cluster {
		return append(guest.Env(), "LD_PRELOAD=", "LD_AUDIT=")
	}
	return guest.Env()
}

// userOfRun is one that no other process on a node is likely to have, so RLIMIT_NPROC counts this run's alone. The next uid is free too.
func userOfRun(runID string) runtime.User {
	const first, count = 1 << 24, 1 << 29
	id := first + 2*int(crc32.ChecksumIEEE([]byte(runID))%count)
	return runtime.User{UID: id, GID: id}
}

func importable(archive images.Archive) runtime.Image {
	return runtime.Image{ID: archive.Ref, Archive: &archive}
}

func (p planning) surveyHostImage(rules []mounts.Rule) images.Host {
	h := p.host
	request := images.HostRequest{Getenv: h.env.get, Home: h.files.Resolve(h.Home).Real, Command: p.options.Program, Controlled: []string{h.workspace}}
	for _, rule := range rules {
		if rule.Access <= mounts.Read {
			path := h.files.Resolve(rule.Path).Real
			if request.Shown = append(request.Shown, path); rule.Access.Writable() {
				request.Controlled = append(request.Controlled, path)
			}
		}
	}
	return images.SurveyHost(h.files, request)
}

// etcFiles returns the files that name the sandbox's user and host.
func (p planning) etcFiles(b *blueprint) []mounts.Entry {
	outside, inside, hostImage := p.host.account, b.User, p.image == images.HostRef
	if p.engine.Cluster {
		outside.name, outside.group = runtime.Hostname, runtime.Hostname
	}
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
	resolver := "nameserver 127.0.0.1\n"
	if p.lacksUDP() {
		resolver += "options use-vc\n" // TCP, as there is no UDP
	}
	// On an open network the engine mounts its own of these two, and the host image needs them as mount points.
	if hostImage || b.Network != runtime.OpenNetwork {
		files = append(files,
			mounts.Entry{Path: "hosts", Content: "127.0.0.1 localhost " + runtime.Hostname + "\n::1 localhost\n" + relay.Hosts(b.names)},
			mounts.Entry{Path: "resolv.conf", Content: resolver})
	}
	if hostImage {
		files = append(files,
			mounts.Entry{Path: "hostname", Content: runtime.Hostname + "\n"},
			mounts.Entry{Path: "nsswitch.conf", Content: "passwd: files\ngroup: files\nhosts: files dns\n"})
	}
	return files
}
