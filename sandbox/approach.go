package sandbox

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/runtime"
)

// approach is one way to build a sandbox. The first is the best that could work,
// and each failed proof rules something out.
type approach struct {
	image      string
	linkSocket bool
	egress     Egress // "" when nothing is allowed
	goCache    bool
}

func firstApproach(policy Policy, filter *network.Filter) (approach, error) {
	a := approach{image: cmp.Or(policy.Image, images.HostRef), linkSocket: sharesKernel, goCache: true}
	if filter.AllowsAny() {
		a.egress = cmp.Or(policy.Egress, EgressAuto)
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
	if !ok {
		return a, failure
	}
	const share = "share it with the engine's VM (Docker Desktop: Settings, Resources, File sharing; Colima: colima start --mount DIR:w), " +
		"or mount it at the same path in a sidecar daemon"
	switch origin := b.originOf(unseen.Path); {
	case mounts.Within(unseen.Path, b.Scratch):
		return a, fmt.Errorf("%w; point SBX_SCRATCH at a folder that it can see, or %s", &runtime.UnseenError{Path: p.host.Scratch}, share)
	case origin == originGoCache && a.goCache:
		a.goCache = false
	case origin == images.Origin && p.policy.Image == "" && a.image == images.HostRef && p.engine.Has(runtime.NamedImages):
		a.image = images.FallbackRef
	case origin == images.Origin:
		return a, fmt.Errorf("%w, so the host image cannot work; name another with --image", unseen)
	default:
		return a, fmt.Errorf("%w; %s", unseen, share)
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
