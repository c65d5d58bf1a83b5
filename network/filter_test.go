package network

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// ruleTexts gives each text its canonical form, or after "!" a part of its error.
var ruleTexts = map[string]string{
	"a.test":                    "a.test",
	" A.Test. ":                 "a.test",
	"*.a.test:8080":             "*.a.test:8080",
	"Bücher.test":               "xn--bcher-kva.test",
	"ａ．test":                    "a.test",
	"r3---sn_x.test":            "r3---sn_x.test",
	"[2001:DB8:0::1]:443":       "[2001:db8::1]:443",
	"::ffff:192.0.2.1":          "192.0.2.1",
	"https://a.test/":           "a.test:443",
	"http://a.test:8080":        "a.test:8080",
	"https://a.test/org/repo":   "!write a.test:443",
	"https://me:pass@a.test":    "!write a.test:443",
	"a.test/path":               "!write a.test",
	"postgres://a.test":         "!a.test:PORT",
	"10.0.0.0/8":                "!--allow-cidr",
	"*":                         "!--learn",
	"a.*.test":                  "!only at the start",
	"*a.test":                   "!only at the start",
	"*.192.0.2.1":               "!no subdomains",
	"@npm":                      "!preset",
	"a.test:0":                  "!port",
	"a.test:65536":              "!port",
	"a.test:":                   "!port",
	"a..test":                   "!between dots",
	"a.test..":                  "!between dots",
	"a b.test":                  "!letters",
	"":                          "!letters",
	"fe80::1%eth0":              "!zone",
	"2130706433":                "!numeric",
	"0x7f.1":                    "!numeric",
	"127.1":                     "!numeric",
	"0177.0.0.1":                "!numeric",
	"127.0.0.1.":                "!numeric",
	"１２７.０.０.１":                 "!numeric",
	strings.Repeat("a.", 200):   "!at most 253",
	strings.Repeat("ü", 100000): "!at most 253",
}

func TestParseRule(t *testing.T) {
	for text, want := range ruleTexts {
		rule, err := ParseRule(text)
		if part, bad := strings.CutPrefix(want, "!"); bad && (err == nil || !strings.Contains(err.Error(), part)) || !bad && rule.String() != want {
			t.Errorf("ParseRule(%.50q) = %v, %v; want %s", text, rule, err, want)
		}
	}
}

func FuzzParseRule(f *testing.F) {
	for text := range ruleTexts {
		f.Add(text[:min(len(text), 100)])
	}
	f.Fuzz(func(t *testing.T, text string) {
		rule, err := ParseRule(text)
		if err != nil {
			return
		}
		if again, err := ParseRule(rule.String()); again != rule || printable(rule.Host) != rule.Host {
			t.Fatalf("%q reads as %+v, and that as %+v, %v", text, rule, again, err)
		}
	})
}

func compile(t interface{ Fatal(...any) }, rules Rules) *Filter {
	filter, err := rules.Compile()
	if err != nil {
		t.Fatal(err)
	}
	return filter
}

func TestCompileNamesEveryFlagAndNoPassword(t *testing.T) {
	_, err := Rules{Allow: []string{"https://me:hush@a.test"}, Deny: []string{"?"}, Resolve: []string{"a.test"}, AllowCIDR: []string{"10.0.0.1"}}.Compile()
	if text := fmt.Sprint(err); strings.Count(text, "\n--") != 3 || strings.Contains(text, "hush") {
		t.Fatal(text)
	}
}

func TestZeroValuesDeny(t *testing.T) {
	if new(Filter).Judge(Target{"a.test", 443}).Allowed || (Decision{}).Allowed {
		t.Fatal("allowed")
	}
}

// TestJudgeAgreesWithAModel compares the matcher with the rules' plain meaning.
func TestJudgeAgreesWithAModel(t *testing.T) {
	names := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "xa", "xn--bcher-kva"}), 0, 3), func(labels []string) string {
		return strings.Join(append(labels, "test"), ".")
	})
	rules := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Rule {
		return Rule{names.Draw(t, "host"), rapid.Bool().Draw(t, "subdomains"), rapid.SampledFrom([]uint16{0, 443, 22}).Draw(t, "port")}
	}), 0, 5)
	respell := func(t *rapid.T, host string) string {
		return rapid.SampledFrom([]string{host, strings.ToUpper(host), host + ".", strings.ReplaceAll(host, "xn--bcher-kva", "BÜCHER")}).Draw(t, "spelling")
	}
	rapid.Check(t, func(t *rapid.T) {
		allow, deny := rules.Draw(t, "allow"), rules.Draw(t, "deny")
		texts := func(rules []Rule) (texts []string) {
			for _, rule := range rules {
				rule.Host = respell(t, rule.Host)
				texts = append(texts, rule.String())
			}
			return texts
		}
		host, port := names.Draw(t, "target"), rapid.SampledFrom([]uint16{80, 443, 22}).Draw(t, "port")
		matches := func(anyPort bool) func(Rule) bool {
			return func(r Rule) bool {
				return (r.Subdomains && strings.HasSuffix(host, "."+r.Host) || !r.Subdomains && host == r.Host) &&
					(r.Port == port || r.Port == 0 && (anyPort || port != 22))
			}
		}
		want := slices.ContainsFunc(allow, matches(false)) && !slices.ContainsFunc(deny, matches(true))

		target, err := parseTarget(respell(t, host), port)
		if got := compile(t, Rules{Allow: texts(allow), Deny: texts(deny)}).Judge(target); err != nil || got.Allowed != want {
			t.Fatalf("got %+v, %v; want allowed=%t", got, err, want)
		}
	})
}

func TestJudgeAddress(t *testing.T) {
	filter := compile(t, Rules{Deny: []string{"192.0.2.9"}, AllowCIDR: []string{"10.1.0.0/16"}, Resolve: []string{"a.test=127.0.0.9", "b.test=127.0.0.1"}})
	own := []netip.Addr{netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("2001:db8::1")}
	for reason, addrs := range map[string]string{
		"":           "192.0.2.1 2001:db8::2 64:ff9b::192.0.2.1 10.1.2.3 ::ffff:10.1.2.3 127.0.0.9",
		"loopback":   "127.0.0.1 127.255.0.1 ::1 ::ffff:127.0.0.1 64:ff9b::127.0.0.1 2002:7f00:1::",
		"link-local": "169.254.0.1 fe80::1 fe80::1%eth0",
		"metadata":   "169.254.169.254 168.63.129.16 100.100.100.200 64:ff9b::169.254.169.254",
		"private":    "10.0.0.1 172.16.0.1 192.168.0.1 100.64.0.1 fd00:ec2::254",
		"reserved":   "0.0.0.0 0.1.2.3 :: ::127.0.0.1 224.0.0.1 255.255.255.255 ff02::1 fec0::1 198.18.0.1 192.0.0.192 2001::1 64:ff9b:1::1",
		"own":        "203.0.113.1 ::ffff:203.0.113.1 2001:db8::1",
		"--deny":     "192.0.2.9",
	} {
		for addr := range strings.FieldsSeq(addrs) {
			if got := filter.judgeAddress(Target{"a.test", 443}, netip.MustParseAddr(addr), own); got.Allowed != (reason == "") || !strings.Contains(got.Reason, reason) {
				t.Errorf("%s: got %+v, want %q", addr, got, reason)
			}
		}
	}
}
