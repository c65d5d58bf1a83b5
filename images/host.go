// Package images describes what a sandbox's root is made of: the host image,
// the guest's files, and the archives that an engine imports them from.
package images

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx/sbx/mounts"
)

// Image references with a meaning of their own.
const (
	// HostRef is the machine's own system folders and toolchains, read-only.
	HostRef = "host"
	// FallbackRef is the default where an engine cannot see those.
	FallbackRef = "alpine:3"
)

// Origin marks the mounts that make up the host image.
const Origin = "host image"

// DefaultPath is the PATH of an image that sets none.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

var systemFolders = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"}

// etcPatterns are the parts of /etc that programs need and that hold no secrets.
var etcPatterns = []string{
	"alternatives", "ld.so.cache", "ld-musl-*.path", "localtime", "timezone", "os-release", "debian_version", "alpine-release",
	"protocols", "services", "mime.types", "terminfo", "fonts", "locale.alias",
	"ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates/extracted", "crypto-policies",
	"pki/ca-trust/extracted", "pki/tls/certs/ca-bundle.crt", "pki/tls/cert.pem", "pki/tls/openssl.cnf", "pki/java",
	"java", "java-*", "maven/m2.conf", "maven/logging", "python3.*/sitecustomize.py",
}

// Host is the host image as it is right now.
type Host struct {
	Rules     []mounts.Rule  // what to show, and what to leave out of that
	RootLinks []mounts.Entry // such as bin -> usr/bin
	Etc       []mounts.Entry // copies for /etc
	Scratch   []mounts.Entry // symlinks to single tools, and the files that pick a tool's version
	Env       []string       // PATH, and what the toolchains need to find themselves
}

// HostRequest says whose host image is wanted.
type HostRequest struct {
	Getenv  func(string) string
	Home    string   // a real path
	Command string   // shown too, if it is found on PATH
	Shown   []string // real paths that the user mounts
	// Controlled lists real paths that commands can write. A symlink there never brings a tool in.
	Controlled []string
}

type survey struct {
	HostRequest
	Host
	facts *mounts.Facts
	roots []string // real paths shown so far
	path  []string // the host's PATH, less what the sandbox would not find
}

// SurveyHost works out the host image.
func SurveyHost(facts *mounts.Facts, request HostRequest) Host {
	s := &survey{HostRequest: request, facts: facts}
	for _, dir := range systemFolders {
		if link := facts.Lstat(dir).Link; link != "" {
			s.RootLinks = append(s.RootLinks, mounts.Entry{Path: dir[1:], Type: fs.ModeSymlink, Content: link})
		} else {
			s.show(dir)
		}
	}
	s.omit(s.Home, "/usr/etc/npmrc", "/usr/local/etc/npmrc")
	for _, pattern := range etcPatterns {
		s.addEtc(pattern)
	}
	s.addToolchains()
	s.setOnce("PATH", strings.Join(s.path, ":"))
	return s.Host
}

func (s *survey) show(paths ...string) {
	for _, path := range paths {
		found := s.facts.Resolve(path)
		if found.Exists() && !mounts.Within(s.Home, found.Real) || slices.Contains(systemFolders, path) {
			s.Rules = append(s.Rules, mounts.Rule{Path: path, Access: mounts.Read, Origin: Origin, Optional: true})
			s.roots = append(s.roots, found.Real)
		}
	}
}

func (s *survey) omit(paths ...string) {
	for _, path := range paths {
		s.Rules = append(s.Rules, mounts.Rule{Path: path, Access: mounts.Omit, Origin: Origin, Optional: true})
	}
}

func (s *survey) visible(path string) bool {
	return withinAny(path, s.roots) || withinAny(path, s.Shown)
}

func withinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return mounts.Within(path, dir) })
}

// addEtc mounts folders and copies files, which is cheaper than a mount each.
func (s *survey) addEtc(pattern string) {
	paths := []string{"/etc/" + pattern}
	if first, rest, _ := strings.Cut(pattern, "/"); strings.Contains(first, "*") {
		paths = nil
		names, _ := s.facts.Names("/etc")
		for _, name := range names {
			if ok, _ := filepath.Match(first, name); ok {
				paths = append(paths, filepath.Join("/etc", name, rest))
			}
		}
	}
	for _, path := range paths {
		entry := mounts.Entry{Path: strings.TrimPrefix(path, "/etc/")}
		switch found := s.facts.Resolve(path); {
		case !found.Exists():
		case found.Real != path && withinAny(found.Real, s.roots):
			entry.Type, entry.Content = fs.ModeSymlink, found.Real
			s.Etc = append(s.Etc, entry)
		case found.IsDir():
			s.show(path)
		default:
			if content, err := s.facts.ReadFile(path); err == nil {
				entry.Content = string(content)
				s.Etc = append(s.Etc, entry)
			}
		}
	}
}
