package network

import (
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"net/url"
	"strings"
)

// Rule matches a host, or every host below a domain.
type Rule struct {
	Host       string // canonical, as in Target
	Subdomains bool   // match the names below Host instead of Host itself
	Port       uint16 // 0 allows ports 443 and 80, and denies every port
}

func (r Rule) String() string {
	text := r.Host
	if r.Port != 0 {
		text = Target{r.Host, r.Port}.String()
	}
	if r.Subdomains {
		return "*." + text
	}
	return text
}

// ParseRule reads "host", "*.domain", either with ":port", or a URL with no path.
func ParseRule(text string) (Rule, error) {
	text = strings.TrimSpace(text)
	switch {
	case text == "*":
		return Rule{}, errors.New("a rule names a host; to find out which a command needs, use --learn")
	case strings.HasPrefix(text, "@"):
		return Rule{}, errors.New("a preset cannot stand here; name the hosts")
	case strings.Contains(text, "://"):
		return parseURLRule(text)
	}
	if _, err := netip.ParsePrefix(text); err == nil {
		return Rule{}, errors.New("a rule names one host; to admit a range of addresses use --allow-cidr")
	}
	if host, _, hasPath := strings.Cut(text, "/"); hasPath {
		rule, err := ParseRule(host)
		if err != nil {
			return Rule{}, err
		}
		return Rule{}, wholeHostError(rule)
	}

	text, subdomains := strings.CutPrefix(text, "*.")
	if strings.Contains(text, "*") {
		return Rule{}, errors.New("* stands only at the start, as in *.example.com")
	}
	host, port, err := splitPort(text)
	if err != nil {
		return Rule{}, err
	}
	if host, err = canonicalHost(host); err != nil {
		return Rule{}, err
	}
	if _, err := netip.ParseAddr(host); err == nil && subdomains {
		return Rule{}, errors.New("an address has no subdomains")
	}
	return Rule{Host: host, Subdomains: subdomains, Port: port}, nil
}

var schemePorts = map[string]uint16{"http": 80, "ws": 80, "https": 443, "wss": 443, "ssh": 22, "git": 9418}

func parseURLRule(text string) (Rule, error) {
	u, err := url.Parse(text)
	if err != nil {
		return Rule{}, errors.New("it is not a URL; write host or host:port")
	}
	rule, err := ParseRule(u.Host)
	if err != nil {
		return Rule{}, err
	}
	if rule.Port == 0 {
		rule.Port = schemePorts[u.Scheme]
	}
	switch {
	case rule.Port == 0:
		return Rule{}, fmt.Errorf("the port is missing; write %s:PORT", rule)
	case u.User != nil || u.RawQuery != "" || strings.Trim(u.Path, "/") != "":
		return Rule{}, wholeHostError(rule)
	}
	return rule, nil
}

// wholeHostError refuses a rule that would cover more than its author wrote.
func wholeHostError(rule Rule) error {
	return fmt.Errorf("a rule covers a whole host, not a path or user; write %s", rule)
}

func (r Rule) covers(t Target) bool {
	for candidate := range candidates(t, false) {
		if candidate == r {
			return true
		}
	}
	return false
}

// candidates yields the rules that match t, the most specific first: those for its port, and those with no port if portless is set.
func candidates(t Target, portless bool) iter.Seq[Rule] {
	return func(yield func(Rule) bool) {
		candidate := Rule{Host: t.Host}
		for more := true; more; candidate.Subdomains = true {
			if candidate.Port = t.Port; !yield(candidate) {
				return
			}
			if candidate.Port = 0; portless && !yield(candidate) {
				return
			}
			_, candidate.Host, more = strings.Cut(candidate.Host, ".")
		}
	}
}

// ruleSet holds each rule with what to call it. It finds a match in time that depends on the name, not on the number of rules.
type ruleSet map[Rule]string

func (s ruleSet) match(t Target, portless bool) (name string, found bool) {
	if len(s) > 0 {
		for candidate := range candidates(t, portless) {
			if name, found = s[candidate]; found {
				return name, true
			}
		}
	}
	return "", false
}
