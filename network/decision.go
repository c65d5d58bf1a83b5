package network

import (
	"fmt"
	"net/netip"
	"slices"
)

// Decision is the verdict on one request. Its zero value denies.
type Decision struct {
	Target  Target
	Allowed bool
	Rule    string // the one that decided, if any
	Reason  string // for a denial
	Remedy  string // the flag that would lift a denial, if there is one
}

// Error lets a denial travel as an error.
func (d Decision) Error() string {
	text := fmt.Sprintf("denied %s: %s", d.Target, d.Reason)
	if d.Remedy != "" {
		text += "; to allow it, add " + d.Remedy
	}
	return text
}

// Judge decides on a target by its name, before anything is resolved.
func (f *Filter) Judge(t Target) Decision {
	if f.forwardOf(t) != "" {
		return Decision{Target: t, Allowed: true, Rule: byForward}
	}
	if name, ok := f.deny.match(t, true); ok {
		return Decision{Target: t, Rule: name, Reason: "it matches --deny " + name}
	}
	if name, ok := f.allow.match(t, t.isWeb()); ok {
		return Decision{Target: t, Allowed: true, Rule: name}
	}
	switch {
	case f.ends(t):
		return Decision{Target: t, Allowed: true, Rule: bySecret}
	case f.learn:
		return Decision{Target: t, Allowed: true, Rule: byLearning}
	}
	return Decision{Target: t, Reason: "no rule allows it", Remedy: "--allow " + t.rule().String()}
}

// usualPorts get a listener for every allowed name, so that a connection to one is denied with its reason, or learned.
var usualPorts = []uint16{22, 80, 443}

// judgeName decides on a DNS lookup, and returns the ports that a client may go on to.
func (f *Filter) judgeName(host string) (ports []uint16, _ Decision) {
	ports = slices.Clone(usualPorts)
	for candidate := range candidates(Target{Host: host}, false) {
		ports = append(ports, f.ports[candidate]...)
	}
	slices.Sort(ports)
	for _, port := range ports {
		if decision := f.Judge(Target{host, port}); decision.Allowed {
			return slices.Compact(ports), decision
		}
	}
	denial := f.Judge(Target{host, 443})
	denial.Target.Port = 0
	return nil, denial
}

// judgeAddress decides on one address of an allowed target; own lists this machine's addresses.
func (f *Filter) judgeAddress(t Target, addr netip.Addr, own []netip.Addr) Decision {
	addr = addr.Unmap().WithZone("")
	if name, ok := f.deny.match(Target{addr.String(), t.Port}, true); ok {
		return Decision{Target: t, Rule: name, Reason: "its address matches --deny " + name}
	}
	class := restrictedClass(addr, own)
	admitted := slices.Contains(f.pinned[t.Host], addr) ||
		slices.ContainsFunc(f.admitted, func(p netip.Prefix) bool { return p.Contains(addr) })
	_, mirror := f.mirrors.match(t, t.isWeb())
	if class == "" || admitted || mirror && class != metadata && !addr.IsLinkLocalUnicast() {
		return Decision{Target: t, Allowed: true}
	}
	return Decision{
		Target: t,
		Reason: fmt.Sprintf("%s is %s", addr, class),
		Remedy: "--allow-cidr " + netip.PrefixFrom(addr, addr.BitLen()).String(),
	}
}
