package network

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// Bounds of a secret's value. A shorter one could not be told from the rest of a reply.
const (
	minSecretLength = 4
	MaxSecretLength = 16 << 10
)

// Secret is a value that the proxy puts in place of a placeholder, in requests to one host over TLS.
type Secret struct {
	Host        Rule
	Placeholder string
	Value       string
	Cleartext   bool // Host is a forward to this machine's own loopback, with no TLS

	// A package mirror's token is good only for reading, and only below Path.
	ReadOnly bool
	Path     string
}

// Placeholder needs no escaping in a URL, a header or a config file. It is the same in every run, so a program that remembers it goes on working.
func Placeholder(name string) string {
	return fmt.Sprintf("sbx-placeholder-%.12x", sha256.Sum256([]byte(name)))
}

// ParseSecretHost is ParseRule with port 443 as the only default.
func ParseSecretHost(text string) (Rule, error) {
	rule, err := ParseRule(text)
	if rule.Port == 0 {
		rule.Port = 443
	}
	if err == nil && (rule.Port == 80 || strings.HasPrefix(text, "http://")) {
		err = errors.New("a secret is never sent in the clear; name a host that speaks HTTPS")
	}
	return rule, err
}

// CheckSecret reports why a value cannot be a secret. It never quotes the value.
func CheckSecret(value string) error {
	switch {
	case len(value) < minSecretLength || len(value) > MaxSecretLength:
		return fmt.Errorf("its value has %d bytes, and must have %d to %d", len(value), minSecretLength, MaxSecretLength)
	case strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r == 0x7f }):
		return errors.New("its value has a line break or control character, which no header can carry; give just the token")
	}
	return nil
}

// authHeaders are those in which a placeholder is swapped. A server might store or echo any other.
var authHeaders = []string{
	"Authorization", "X-Api-Key", "Api-Key", "Apikey", "X-Api-Token", "X-Auth-Token", "X-Auth-Key", "X-Access-Token", "X-Goog-Api-Key",
	"Private-Token", "Job-Token", "Deploy-Token", "X-Vault-Token", "X-Consul-Token", "X-Jfrog-Art-Api", "X-Nuget-Apikey",
	"Circle-Token", "Dd-Api-Key", "Dd-Application-Key", "Ocp-Apim-Subscription-Key",
}

// covers reports whether a request, with its path normalised, may carry the secret.
func (s Secret) covers(r *http.Request) bool {
	fetches := r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/git-upload-pack")
	reads := (r.Method == http.MethodGet || r.Method == http.MethodHead || fetches) && !overrides(r)
	return (reads || !s.ReadOnly) && strings.HasPrefix(r.URL.Path+"/", strings.TrimSuffix(s.Path, "/")+"/")
}

// swap puts the value into a request's authentication headers, and returns each Basic credential that it made.
func (s Secret) swap(header http.Header) (encoded []string) {
	for _, name := range authHeaders {
		for i, value := range header[name] {
			header[name][i] = strings.ReplaceAll(value, s.Placeholder, s.Value)
			if scheme, credential, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Basic") {
				if plain, err := base64.StdEncoding.DecodeString(strings.TrimSpace(credential)); err == nil && strings.Contains(string(plain), s.Placeholder) {
					credential = base64.StdEncoding.EncodeToString([]byte(strings.ReplaceAll(string(plain), s.Placeholder, s.Value)))
					header[name][i], encoded = scheme+" "+credential, append(encoded, credential)
				}
			}
		}
	}
	return encoded
}

// spellings returns the ways in which a reply may hold a value: as it is, escaped for
// a URL or JSON, and inside base 64 at each of the three places that it can start at.
func spellings(value string) []string {
	const telling = 6 // letters of base 64; fewer would turn up by chance
	forms := []string{value, url.QueryEscape(value), strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value), strings.ReplaceAll(value, "/", `\/`)}
	for skipped := range 3 {
		encoded := base64.StdEncoding.EncodeToString(append(make([]byte, skipped), value...))
		// The letters at both ends also depend on the neighbours.
		if own := encoded[(8*skipped+5)/6 : 8*(skipped+len(value))/6]; len(own) >= telling {
			forms = append(forms, own)
		}
	}
	return forms
}
