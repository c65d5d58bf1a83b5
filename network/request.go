package network

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// requestRule matches some of a host's requests.
type requestRule struct {
	methods []string // none for all
	path    string   // a glob
	text    string
}

// isRequestRule reports whether text starts with methods, as in "GET example.com/a/*".
func isRequestRule(text string) bool {
	words := strings.Fields(text)
	return len(words) > 1 && strings.Trim(words[0], "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz|*") == ""
}

var knownMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND", "QUERY"}

// parseRequestRule reads "METHODS HOST[:PORT][/PATH]". The host's port is 443 by default.
func parseRequestRule(text string) (Rule, requestRule, error) {
	words := strings.Fields(text)
	r := requestRule{text: strings.Join(words, " "), path: "/**"}
	for _, method := range strings.FieldsFunc(strings.ToUpper(strings.Join(words[:len(words)-1], "|")), func(r rune) bool { return r == '|' }) {
		if method == "*" && len(words) == 2 && words[0] == "*" {
			break
		} else if !slices.Contains(knownMethods, method) {
			return Rule{}, r, fmt.Errorf("%.20q is not a method; write one host for each rule, or METHOD|METHOD HOST/PATH", method)
		}
		r.methods = append(r.methods, method)
	}
	host, pattern, hasPath := strings.Cut(strings.TrimPrefix(words[len(words)-1], "https://"), "/")
	rule, err := ParseSecretHost(host)
	if err != nil {
		return rule, r, err
	}
	if hasPath {
		decoded, err := url.PathUnescape(pattern)
		if r.path = path.Clean("/" + decoded); err != nil || strings.ContainsAny(pattern, "?#{") || !doublestar.ValidatePattern(r.path) || strings.Count(r.path, "**") > 2 {
			return rule, r, errors.New("write a path with no query, in which * is one part and ** (at most twice) is any number")
		}
	}
	return rule, r, nil
}

func (r requestRule) matches(method, path string) bool {
	return (r.methods == nil || slices.Contains(r.methods, method)) && doublestar.MatchUnvalidated(r.path, path)
}

// mayMatch also counts the spellings that some server would take for the same request.
func (r requestRule) mayMatch(method, name string) bool {
	parts := strings.Split(strings.ToLower(name), "/")
	for i := range parts {
		parts[i], _, _ = strings.Cut(parts[i], ";")
	}
	r.path, method = strings.ToLower(r.path), strings.ToUpper(method)
	name = path.Clean(strings.Join(parts, "/"))
	return r.matches(method, name) || method == http.MethodHead && r.matches(http.MethodGet, name)
}

// normalise removes dot parts and doubled slashes from a request's path, so that the origin gets what was
// judged. It returns the path decoded, both with an encoded slash as one and with it as part of a name.
func normalise(u *url.URL) (readings []string, _ error) {
	var raw, decoded []string
	parts := strings.Split(u.EscapedPath(), "/")
	for _, part := range parts {
		name, _ := url.PathUnescape(part) // EscapedPath is always well formed
		again, _ := url.PathUnescape(name)
		switch {
		case name == "" || name == ".":
		case name == "..":
			raw, decoded = raw[:max(len(raw)-1, 0)], decoded[:max(len(raw)-1, 0)]
		case isAmbiguous(name) || again != name && (isAmbiguous(again) || strings.Contains(again, "/")):
			return nil, errors.New("servers disagree on what its path means")
		default:
			raw, decoded = append(raw, part), append(decoded, strings.ReplaceAll(name, "/", "%2F"))
		}
	}
	whole := "/" + strings.Join(decoded, "/")
	if len(raw) > 0 && parts[len(parts)-1] == "" {
		raw = append(raw, "")
	}
	u.RawPath = "/" + strings.Join(raw, "/")
	u.Path, _ = url.PathUnescape(u.RawPath)
	return []string{path.Clean(u.Path), whole}, nil
}

func isAmbiguous(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		if part, _, _ = strings.Cut(part, ";"); part != "" && len(part) <= 3 && strings.Trim(part, ". ") == "" {
			return true
		}
	}
	return strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r == '\\' || r == 0x7f })
}

// overrides reports whether a request tells its server to take it for another.
func overrides(r *http.Request) bool {
	for name := range r.Header {
		switch strings.ToLower(strings.ReplaceAll(name, "_", "-")) {
		case "x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-rewrite-url":
			return true
		}
	}
	return r.URL.RawQuery != "" && r.URL.Query().Has("_method")
}

// judgeRequest decides on one request to an allowed target, and normalises its path if that matters.
func (f *Filter) judgeRequest(t Target, r *http.Request) Decision {
	decision := f.Judge(t)
	if !decision.Allowed || !f.ends(t) {
		return decision
	}
	deny := func(reason string) Decision { return Decision{Target: t, Reason: reason} }
	readings, err := normalise(r.URL)
	if err != nil {
		return deny(err.Error())
	}
	var allows, denies []requestRule
	for candidate := range candidates(t, false) {
		allows, denies = append(allows, f.allowRequests[candidate]...), append(denies, f.denyRequests[candidate]...)
	}
	if _, whole := f.allow.match(t, t.isWeb()); whole {
		allows = nil
	}
	if r.Method == http.MethodTrace || r.Method == http.MethodConnect || len(allows)+len(denies) > 0 && overrides(r) {
		return deny("its request could stand for another")
	}
	for _, rule := range denies {
		if slices.ContainsFunc(readings, func(path string) bool { return rule.mayMatch(r.Method, path) }) {
			return Decision{Target: t, Rule: rule.text, Reason: "it matches --deny '" + printable(rule.text) + "'"}
		}
	}
	for _, rule := range allows {
		if !slices.ContainsFunc(readings, func(path string) bool { return !rule.matches(r.Method, path) }) {
			decision.Rule = rule.text
			return decision
		}
	}
	if allows != nil {
		decision = deny("no rule allows " + printable(r.Method+" "+r.URL.EscapedPath()))
		if slices.Contains(knownMethods, r.Method) && len(r.URL.EscapedPath()) < 200 && !strings.ContainsAny(r.URL.EscapedPath(), "'*") {
			decision.Remedy = fmt.Sprintf("--allow '%s %s%s'", r.Method, strings.TrimSuffix(t.String(), ":443"), r.URL.EscapedPath())
		}
	}
	return decision
}
