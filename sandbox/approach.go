package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/workspace"
)

// approach is one way to build a sandbox. The first is the best that could work,
// and each failed proof rules something out.
type approach struct {
	image       string
	linkSocket  bool
	egress      Egress // "" when nothing is allowed
	overlay     bool   // layers are overlays, not copies
	layerCaches bool   // the host's caches get one too
	caches      bool
	upload      bool // the engine sees none of the host's files
}

func firstApproach(policy Policy, filter *network.Filter, engine runtime.Engine) (approach, error) {
	a := approach{image: cmp.Or(policy.Image, images.HostRef), linkSocket: sharesKernel, overlay: sharesKernel, layerCaches: true, caches: true}
	if filter.AllowsAny() {
		a.egress = cmp.Or(policy.Egress, EgressAuto)
	}
	if engine.Cluster {
		if a.egress == EgressAuto {
			a.egress = EgressRelay
		}
		return approach{image: cmp.Or(policy.Image, images.FallbackRef), egress: a.egress, upload: true}, nil
	}
	if a.egress == EgressAuto {
		a.egress = EgressSocket
	}
	if sharesKernel {
		return a, nil
	}
	if policy.Image == images.HostRef || policy.Egress == EgressSocket {
		return a, runtime.Errorf(runtime.ErrUnsupported, "--image host and --egress socket need a Linux host; leave them out")
	}
	if a.image = cmp.Or(policy.Image, images.FallbackRef); a.egress == EgressSocket {
		a.egress = EgressLink // the engine's VM cannot reach a proxy here
	}
	return a, nil
}

// next returns the approach to try after failure, or the error to report. It
// gives up only what the policy left to sbx, and never a restriction.
func (p planning) next(failure error, b *blueprint) (approach, error) {
	a := p.approach
	if errors.Is(failure, errNoGuest) && a.linkSocket && p.engine.Has(runtime.StdioLink) {
		if a.linkSocket = false; a.egress != EgressSocket {
			return a, nil
		} else if p.policy.Egress != EgressSocket {
			if a.egress = EgressLink; p.engine.Has(runtime.RelayEgress) {
				a.egress = EgressRelay
			}
			return a, nil
		}
		return a, runtime.Errorf(runtime.ErrUnsupported,
			"--egress socket needs an engine on this machine's kernel; use --egress auto (%w)", failure)
	}
	unseen, ok := errors.AsType[*runtime.UnseenError](failure)
	overlays := slices.DeleteFunc(slices.Clone(b.Mounts), func(m mounts.Mount) bool { return m.LayerDir == "" })
	// Engines have no common error for a mount that the kernel refused, but all name its type or its options.
	if len(overlays) > 0 && !ok && strings.Contains(failure.Error(), "overlay") || ok && slices.ContainsFunc(overlays, func(m mounts.Mount) bool { return m.Source == unseen.Path }) {
		a.overlay = slices.ContainsFunc(overlays, func(m mounts.Mount) bool { return m.Origin == workspace.OriginCache })
		a.layerCaches = false
		return a, nil
	} else if !ok {
		return a, failure
	}
	const share = "share it with the engine's VM (Docker Desktop: Settings, Resources, File sharing; Colima: colima start --mount DIR:w), " +
		"or mount it at the same path in a sidecar daemon"
	var upload string
	if p.engine.Has(runtime.Uploads) && !a.upload {
		upload = ". With --workspace-mode overlay, sbx uploads the files instead"
	}
	switch origin := b.originOf(unseen.Path); {
	case origin == workspace.OriginCache && a.caches && !mounts.Within(unseen.Path, b.Scratch):
		a.caches = false
	case origin == images.Origin && p.policy.Image == "" && a.image == images.HostRef && p.engine.Has(runtime.NamedImages):
		a.image = images.FallbackRef
	case origin == images.Origin:
		return a, fmt.Errorf("%w, so the host image cannot work; name another with --image", unseen)
	case p.policy.mode() != ReadWrite && !a.upload && p.engine.Has(runtime.Uploads):
		return p.uploading(unseen)
	case mounts.Within(unseen.Path, b.Scratch):
		return a, fmt.Errorf("%w; point SBX_SCRATCH at a folder that it can see, or %s%s", &runtime.UnseenError{Path: p.host.Scratch}, share, upload)
	default:
		return a, fmt.Errorf("%w; %s%s", unseen, share, upload)
	}
	return a, nil
}

// uploading returns the approach for an engine that sees none of the host's files.
func (p planning) uploading(unseen error) (approach, error) {
	a := approach{image: cmp.Or(p.policy.Image, images.FallbackRef), egress: p.egress, upload: true}
	if a.image == images.HostRef || p.policy.Egress == EgressSocket {
		return a, fmt.Errorf("%w, so --image host and --egress socket cannot work; leave them out", unseen)
	}
	if a.egress == EgressSocket {
		a.egress = EgressLink
	}
	return a, nil
}

func (b *blueprint) originOf(source string) string {
	for _, m := range b.Mounts {
		if m.Source == source {
			return m.Origin
		}
	}
	return ""
}
