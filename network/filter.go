package network

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// Rules is an egress policy as users write it.
type Rules struct {
	Allow     []string // see ParseRule
	Deny      []string // wins over Allow
	Resolve   []string // NAME=ADDRESS: used instead of DNS, and admitted
	AllowCIDR []string // ranges that an allowed host may resolve into
}

// Filter judges targets and addresses. It does no I/O, and its zero value denies everything.
type Filter struct {
	allow, deny ruleSet
	pinned      map[string][]netip.Addr
	admitted    []netip.Prefix
}

// Compile parses the rules and reports every one that is malformed.
func (r Rules) Compile() (*Filter, error) {
	f := &Filter{allow: ruleSet{}, deny: ruleSet{}, pinned: map[string][]netip.Addr{}}
	err := errors.Join(
		each("--allow", r.Allow, f.allow.add),
		each("--deny", r.Deny, f.deny.add),
		each("--resolve", r.Resolve, f.pin),
		each("--allow-cidr", r.AllowCIDR, f.admit),
	)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func each(flag string, values []string, add func(string) error) error {
	var errs []error
	for _, value := range values {
		if err := add(value); err != nil {
			shown := regexp.MustCompile(`//[^/]*@`).ReplaceAllString(value, "//...@") // a pasted URL may hold a password
			errs = append(errs, fmt.Errorf("%s %.300q: %w", flag, shown, err))
		}
	}
	return errors.Join(errs...)
}

func (s ruleSet) add(text string) error {
	rule, err := ParseRule(text)
	if err == nil {
		s[rule] = true
	}
	return err
}

func (f *Filter) pin(text string) error {
	name, address, _ := strings.Cut(text, "=")
	addr, err := netip.ParseAddr(strings.Trim(address, "[] "))
	if err != nil {
		return errors.New("write NAME=ADDRESS, as in db.example.com=10.0.0.5")
	}
	if name, err = canonicalHost(strings.TrimSpace(name)); err != nil {
		return err
	}
	f.pinned[name] = append(f.pinned[name], addr.Unmap())
	return nil
}

func (f *Filter) admit(text string) error {
	prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
	if err != nil {
		return errors.New("write ADDRESS/BITS, as in 10.0.0.0/8 or 10.0.0.5/32")
	}
	f.admitted = append(f.admitted, prefix.Masked())
	return nil
}

// AllowsAny reports whether any rule allows anything.
func (f *Filter) AllowsAny() bool { return len(f.allow) > 0 }

// Decision is the verdict on one request. Its zero value denies.
type Decision struct {
	Target  Target
	Allowed bool
	Reason  string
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
	if rule, ok := f.deny.match(t, true); ok {
		return Decision{Target: t, Reason: "it matches --deny " + rule.String()}
	}
	web := t.Port == 443 || t.Port == 80
	if rule, ok := f.allow.match(t, web); ok {
		return Decision{Target: t, Allowed: true, Reason: "it matches --allow " + rule.String()}
	}
	needed := Rule{Host: t.Host}
	if !web {
		needed.Port = t.Port
	}
	return Decision{Target: t, Reason: "no rule allows it", Remedy: "--allow " + needed.String()}
}

// judgeAddress decides on one address of an allowed target; own lists this machine's addresses.
func (f *Filter) judgeAddress(t Target, addr netip.Addr, own []netip.Addr) Decision {
	addr = addr.Unmap().WithZone("")
	if rule, ok := f.deny.match(Target{addr.String(), t.Port}, true); ok {
		return Decision{Target: t, Reason: "its address matches --deny " + rule.String()}
	}
	class := restrictedClass(addr, own)
	admitted := slices.Contains(f.pinned[t.Host], addr) ||
		slices.ContainsFunc(f.admitted, func(p netip.Prefix) bool { return p.Contains(addr) })
	if class == "" || admitted {
		return Decision{Target: t, Allowed: true}
	}
	return Decision{
		Target: t,
		Reason: fmt.Sprintf("%s is %s", addr, class),
		Remedy: "--allow-cidr " + netip.PrefixFrom(addr, addr.BitLen()).String(),
	}
}
