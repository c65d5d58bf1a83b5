package sandbox

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/network"
)

const javaBundleName = "certificates.p12"

var (
	// systemBundles are where systems keep their authorities. The first that exists counts.
	systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}
	// bundleVariables name a file of authorities to some client. The host's are read, and the sandbox's are set.
	bundleVariables = []string{
		"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT",
	}
)

// trust is the authorities that a sandbox's clients get: the host's, and the run's own.
type trust struct{ files []mounts.Entry }

// addTrust does nothing where the image's own authorities will do.
func (a *access) addTrust(env environ) (err error) {
	var private []string
	for _, name := range bundleVariables {
		private = append(private, env.get(name))
	}
	for _, preset := range a.presets {
		private = append(private, preset.Roots...)
	}
	private = slices.DeleteFunc(private, func(path string) bool { return !filepath.IsAbs(path) })
	if len(private)+len(a.Secrets) == 0 && !a.Company.Exists() {
		return nil
	}
	if i := slices.IndexFunc(systemBundles, func(path string) bool { _, err := os.Stat(path); return err == nil }); i >= 0 {
		private = append(private, systemBundles[i])
	}
	slices.Sort(private)
	roots := readCertificates(slices.Compact(private))
	a.roots, a.Roots = roots, sync.OnceValue(func() *x509.CertPool {
		system, _ := x509.SystemCertPool() // on a Mac, the keychain
		pool := cmp.Or(system, x509.NewCertPool())
		pool.AppendCertsFromPEM(encodePEM(roots))
		return pool
	})

	inside := roots
	if len(a.Secrets) > 0 {
		if a.Authority, err = network.NewAuthority(); err != nil {
			return err
		}
		inside = append([][]byte{a.Authority.Certificate()}, roots...)
	}
	entries := make([]pkcs12.TrustStoreEntry, len(inside))
	for i, der := range inside {
		entries[i] = pkcs12.TrustStoreEntry{Cert: &x509.Certificate{Raw: der}, FriendlyName: fmt.Sprint(i)}
	}
	forJava, err := pkcs12.Passwordless.EncodeTrustStoreEntries(entries, "")
	a.trust = &trust{[]mounts.Entry{
		{Path: filepath.Join(mounts.ScratchGuest, filepath.Base(mounts.Certificates)), Content: string(encodePEM(inside))},
		{Path: filepath.Join(mounts.ScratchGuest, javaBundleName), Content: string(forJava)},
	}}
	for _, name := range bundleVariables {
		a.env = append(a.env, name+"="+mounts.Certificates)
	}
	a.env = append(a.env, javaOptions+"=-Djavax.net.ssl.trustStore="+filepath.Join(mounts.GuestDir, javaBundleName))
	return err
}

// javaOptions is the one variable of sbx's that the policy's own adds to instead of replacing.
const javaOptions = "JAVA_TOOL_OPTIONS"

// readCertificates takes nothing else from the files, which can hold a key too.
func readCertificates(files []string) (certificates [][]byte) {
	seen := map[string]bool{}
	for _, file := range files {
		rest, _ := os.ReadFile(file)
		for block, rest := pem.Decode(bytes.TrimPrefix(rest, []byte("\uFEFF"))); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" && !seen[string(block.Bytes)] {
				certificates, seen[string(block.Bytes)] = append(certificates, block.Bytes), true
			}
		}
	}
	return certificates
}

func encodePEM(certificates [][]byte) []byte {
	var encoded bytes.Buffer
	for _, der := range certificates {
		_ = pem.Encode(&encoded, &pem.Block{Type: "CERTIFICATE", Bytes: der})
	}
	return encoded.Bytes()
}
