package network

import (
	"crypto/x509"
	"errors"
	"net/netip"
	"slices"
)

// Portable is a proxy's Config as data, for one that runs on another machine. It holds secrets.
type Portable struct {
	Rules     Rules
	Presets   []PresetRule
	Secret    string
	Secrets   []Secret
	Authority [][]byte // its certificate and key, in DER
	Roots     [][]byte // in DER
	Company   map[string]string
	RunID     string
	Own       []netip.Addr // refused like the proxy's own machine's
}

// PresetRule is one of a preset's hosts.
type PresetRule struct {
	Preset       string
	Rule         Rule
	Mirror, Deny bool
}

// Portable leaves out the secrets that must stay on this machine. roots stand for c.Roots.
func (c Config) Portable(roots [][]byte) (Portable, error) {
	own, err := interfaceAddresses()
	p := Portable{
		Rules: c.Filter.rules, Presets: c.Filter.presets, Secret: c.Secret, Secrets: slices.Clone(c.Secrets), Roots: roots, Company: c.Company.variables, RunID: c.RunID, Own: own,
	}
	for i, secret := range p.Secrets {
		if secret.Cleartext {
			p.Secrets[i].Value = secret.Placeholder
		}
	}
	if c.Authority != nil && err == nil {
		var key []byte
		key, err = x509.MarshalECPrivateKey(c.Authority.key)
		p.Authority = [][]byte{c.Authority.Certificate(), key}
	}
	return p, err
}

// Config is the reverse.
func (p Portable) Config() (c Config, err error) {
	c = Config{Secret: p.Secret, Secrets: p.Secrets, RunID: p.RunID}
	if c.Filter, err = p.Rules.Compile(); err != nil {
		return c, err
	}
	for _, rule := range p.Presets {
		c.Filter.AddPresetRule(rule)
	}
	for _, secret := range p.Secrets {
		c.Filter.AddSecretHost(secret.Host)
	}
	roots := x509.NewCertPool()
	for _, der := range p.Roots {
		if certificate, err := x509.ParseCertificate(der); err == nil {
			roots.AddCert(certificate)
		}
	}
	c.Roots = func() *x509.CertPool { return roots }
	c.Upstream.OwnAddresses = func() ([]netip.Addr, error) {
		own, err := interfaceAddresses()
		return append(own, p.Own...), err
	}
	if c.Company, err = CompanyFromEnv(func(name string) string { return p.Company[name] }); err != nil || len(p.Authority) != 2 {
		return c, err
	}
	if c.Authority, err = NewAuthority(); err != nil {
		return c, err
	}
	c.Authority.certificate, err = x509.ParseCertificate(p.Authority[0])
	key, keyErr := x509.ParseECPrivateKey(p.Authority[1])
	c.Authority.key = key
	return c, errors.Join(err, keyErr)
}
