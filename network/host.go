// Package network decides which hosts a sandbox may reach and runs the proxy
// that enforces the decision.
package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
)

const (
	maxNameLength  = 253
	maxLabelLength = 63
	// maxSpellingLength bounds a name before IDN mapping, which can shorten it.
	maxSpellingLength = 1024
)

// Target is a host and port in canonical form, so equal targets compare equal.
type Target struct {
	Host string // a lower-case ASCII name with no final dot, or an IP address
	Port uint16
}

func (t Target) String() string {
	if t.Port == 0 { // a name that was only looked up
		return t.Host
	}
	return net.JoinHostPort(t.Host, strconv.Itoa(int(t.Port)))
}

// authority is the target as a Host header has it.
func (t Target) authority(scheme string) string {
	text := t.String()
	if t.Port == schemePorts[scheme] {
		return text[:strings.LastIndex(text, ":")]
	}
	return text
}

func (t Target) isWeb() bool { return t.Port == 443 || t.Port == 80 }

// rule returns the rule that users would write for t.
func (t Target) rule() Rule {
	if t.isWeb() {
		return Rule{Host: t.Host}
	}
	return Rule{Host: t.Host, Port: t.Port}
}

// parseTarget reads "host:port", or "host" when defaultPort is not zero.
func parseTarget(text string, defaultPort uint16) (Target, error) {
	host, port, err := splitPort(text)
	if err != nil {
		return Target{}, err
	}
	if port == 0 {
		port = defaultPort
	}
	if port == 0 {
		return Target{}, errors.New("the port is missing")
	}
	host, err = canonicalHost(host)
	return Target{host, port}, err
}

// splitPort returns port 0 when text has none.
func splitPort(text string) (host string, port uint16, err error) {
	if _, err := netip.ParseAddr(text); err == nil || !strings.Contains(text, ":") {
		return text, 0, nil
	}
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		return text[1 : len(text)-1], 0, nil
	}
	host, digits, err := net.SplitHostPort(text)
	if err != nil {
		return "", 0, errors.New("write host, host:port or [IPv6]:port")
	}
	number, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || number == 0 {
		return "", 0, errors.New("the port must be a number from 1 to 65535")
	}
	return host, uint16(number), nil
}

// idnProfile maps names as browsers do, but admits the underscores and doubled
// hyphens that real hosts use.
var idnProfile = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false))

// canonicalHost gives every spelling of a name or address the same text.
func canonicalHost(text string) (string, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		if addr.Zone() != "" {
			return "", errors.New("an address cannot have a zone")
		}
		return addr.Unmap().String(), nil
	}
	if len(text) > maxSpellingLength {
		return "", errNameLength
	}
	name, err := idnProfile.ToASCII(strings.ToValidUTF8(text, " "))
	if err != nil {
		return "", errors.New("it is not a valid international domain name")
	}
	name = strings.TrimSuffix(name, ".")
	if len(name) > maxNameLength {
		return "", errNameLength
	}
	var label string
	for label = range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > maxLabelLength || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return "", fmt.Errorf("a host name is made of letters, digits, - and _, 1 to %d between dots", maxLabelLength)
		}
	}
	if isNumber(label) {
		return "", errors.New("resolvers disagree on this numeric form; write four decimal numbers with no leading zeros")
	}
	return name, nil
}

var errNameLength = fmt.Errorf("a host name has at most %d characters", maxNameLength)

// isNumber reports whether inet_aton would read label as part of an address.
func isNumber(label string) bool {
	if hex, ok := strings.CutPrefix(label, "0x"); ok {
		return strings.Trim(hex, "0123456789abcdef") == ""
	}
	return strings.Trim(label, "0123456789") == ""
}

// printable returns untrusted text as short, plain ASCII.
func printable(text string) string {
	if len(text) <= maxNameLength && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return text
	}
	quoted := strconv.QuoteToASCII(text[:min(len(text), maxNameLength)])
	return quoted[1 : len(quoted)-1]
}
