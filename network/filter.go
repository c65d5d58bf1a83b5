package network

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// Rules is an egress policy as users write it.
type Rules struct {
	Allow     []string // see ParseRule; for a secret's host also "METHOD|METHOD HOST/PATH"
	Deny      []string // wins over Allow
	Resolve   []string // NAME=ADDRESS: used instead of DNS, and admitted
	AllowCIDR []string // ranges that an allowed host may resolve into
	Forward   []string // PORT[=ADDRESS:PORT]: where localhost:PORT leads
	Learn     bool     // allow every public host that is not denied
}

// Filter judges targets, addresses and requests. It does no I/O, and its zero value denies everything.
type Filter struct {
	allow, deny                 ruleSet
	secret                      ruleSet // hosts whose TLS the proxy ends
	mirrors                     ruleSet // hosts that may have any address but a metadata service's
	allowRequests, denyRequests map[Rule][]requestRule
	ports                       map[Rule][]uint16 // that rules name, by their host
	pinned                      map[string][]netip.Addr
	admitted                    []netip.Prefix
	forwards                    map[uint16]string
	learn                       bool

	rules   Rules // what it was made from
	presets []PresetRule
}

// Compile parses the rules and reports every one that is malformed.
func (r Rules) Compile() (*Filter, error) {
	f := &Filter{
		allow: ruleSet{}, deny: ruleSet{}, secret: ruleSet{}, mirrors: ruleSet{}, allowRequests: map[Rule][]requestRule{}, denyRequests: map[Rule][]requestRule{},
		ports: map[Rule][]uint16{}, pinned: map[string][]netip.Addr{}, forwards: map[uint16]string{}, learn: r.Learn, rules: r,
	}
	err := errors.Join(
		each("--allow", r.Allow, func(text string) error { return f.add(text, f.allow, f.allowRequests) }),
		each("--deny", r.Deny, func(text string) error { return f.add(text, f.deny, f.denyRequests) }),
		each("--resolve", r.Resolve, f.pin),
		each("--allow-cidr", r.AllowCIDR, f.admit),
		each("--forward", r.Forward, f.forward),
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

func (f *Filter) add(text string, hosts ruleSet, requests map[Rule][]requestRule) error {
	if isRequestRule(text) {
		rule, request, err := parseRequestRule(text)
		requests[rule] = append(slices.Clip(requests[rule]), request)
		return err
	}
	rule, err := ParseRule(text)
	if err == nil {
		f.put(hosts, rule, rule.String())
	}
	return err
}

func (f *Filter) put(hosts ruleSet, rule Rule, name string) {
	hosts[rule] = cmp.Or(hosts[rule], name)
	if host := (Rule{Host: rule.Host, Subdomains: rule.Subdomains}); rule.Port != 0 {
		f.ports[host] = append(slices.Clip(f.ports[host]), rule.Port)
	}
}

// AddPresetRule allows or denies one of a preset's hosts. A mirror's address is admitted too, and one on this machine is forwarded.
func (f *Filter) AddPresetRule(p PresetRule) {
	f.presets = append(f.presets, p)
	switch addr, _ := netip.ParseAddr(p.Rule.Host); {
	case p.Deny:
		f.deny[p.Rule] = cmp.Or(f.deny[p.Rule], p.Preset)
	case p.Mirror && (p.Rule.Host == Localhost || addr.IsLoopback()):
		f.forwards[p.Rule.Port] = cmp.Or(f.forwards[p.Rule.Port], Target{p.Rule.Host, p.Rule.Port}.String())
	default:
		if f.put(f.allow, p.Rule, p.Preset); p.Mirror {
			f.mirrors[p.Rule] = p.Preset
		}
	}
}

// AddSecretHost allows a host, or just the requests that Allow names for it, and has the proxy end its TLS.
func (f *Filter) AddSecretHost(rule Rule) { f.put(f.secret, rule, bySecret) }

func (f *Filter) ends(t Target) bool {
	_, found := f.secret.match(t, false)
	return found
}

// CheckRequestRules refuses those for a host whose requests the proxy cannot see.
func (f *Filter) CheckRequestRules() (err error) {
	for _, rules := range []map[Rule][]requestRule{f.allowRequests, f.denyRequests} {
		for host, requests := range rules {
			if _, same := f.secret[host]; !same && (host.Subdomains || !f.ends(Target{host.Host, host.Port})) {
				err = errors.Join(err, fmt.Errorf("the rule %.300q cannot be enforced: sbx reads requests only to a --secret host; add one for %s, or name the whole host", requests[0].text, host))
			}
		}
	}
	return err
}

// withAllow returns a copy of f with one more rule.
func (f *Filter) withAllow(text string) (*Filter, error) {
	wider := *f
	wider.allow, wider.allowRequests, wider.ports = maps.Clone(f.allow), maps.Clone(f.allowRequests), maps.Clone(f.ports)
	err := each("the rule", []string{text}, func(text string) error { return wider.add(text, wider.allow, wider.allowRequests) })
	if rule, _ := ParseRule(text); err == nil && rule.Host != "" {
		if name, denied := f.deny.match(Target{rule.Host, cmp.Or(rule.Port, 443)}, true); denied && !rule.Subdomains {
			err = fmt.Errorf("the run has --deny %s, which wins; start it again without that", name)
		}
	}
	return &wider, cmp.Or(err, wider.CheckRequestRules())
}

// Localhost is the host of a Target that stands for a forwarded port.
const Localhost = "localhost"

func (f *Filter) forward(text string) error {
	port, address, given := strings.Cut(strings.TrimSpace(text), "=")
	inside, err := parseTarget(Localhost+":"+port, 0)
	outside := inside
	if given && err == nil {
		outside, err = parseTarget(address, inside.Port)
	}
	switch earlier := f.forwards[inside.Port]; {
	case err != nil:
		return errors.New("write PORT or PORT=ADDRESS:PORT, as in 5432=127.0.0.1:15432")
	case inside.Port == 53:
		return errors.New("port 53 is the sandbox's own resolver's; use another")
	case earlier != "" && earlier != outside.String():
		return fmt.Errorf("that port already leads to %s", earlier)
	}
	f.forwards[inside.Port] = outside.String()
	return nil
}

// Forwards returns the ports on the sandbox's loopback that lead out.
func (f *Filter) Forwards() []uint16 { return slices.Sorted(maps.Keys(f.forwards)) }

func (f *Filter) forwardOf(t Target) string {
	if t.Host != Localhost {
		return ""
	}
	return f.forwards[t.Port]
}

// StaysOnMachine reports whether a rule is for a port that is forwarded to this machine's loopback.
func (f *Filter) StaysOnMachine(rule Rule) bool {
	outside, _ := parseTarget(f.forwardOf(Target{rule.Host, rule.Port}), 0)
	addr, _ := netip.ParseAddr(outside.Host)
	return outside.Host == Localhost || addr.IsLoopback()
}

// Names returns up to limit of the hosts that rules allow by their exact name.
func (f *Filter) Names(limit int) (names []string) {
	for _, rules := range []ruleSet{f.allow, f.secret} {
		for rule := range rules {
			if _, err := netip.ParseAddr(rule.Host); err != nil && !rule.Subdomains && rule.Host != Localhost {
				if _, decision := f.judgeName(rule.Host); decision.Allowed {
					names = append(names, rule.Host)
				}
			}
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	return names[:min(len(names), limit)]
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
func (f *Filter) AllowsAny() bool { return len(f.allow)+len(f.secret)+len(f.forwards) > 0 || f.learn }
