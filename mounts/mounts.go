// Package mounts turns rules about paths into the ordered mounts of a sandbox.
// It reads the host only through Facts and changes nothing.
package mounts

import (
	"io/fs"
	"iter"
	"path/filepath"
	"strings"
)

// Paths that sbx provides inside every sandbox.
const (
	GuestDir = "/.sbx"
	HomeDir  = GuestDir + "/home"
	// Certificates has the authorities to trust, where the image's own will not do.
	Certificates = GuestDir + "/certificates.pem"
)

// Folders of a run's scratch that back those paths, TMPDIR and the root.
const (
	ScratchGuest = "sbx"
	ScratchHome  = "home"
	ScratchTemp  = "tmp"
	ScratchRoot  = "root"
	ScratchLayer = "layer" // followed by a number, for an overlay
	ScratchEmpty = "empty" // the file that masks others
)

// originOwn marks the mounts that every sandbox has.
const originOwn = "sbx"

// Access is what a Rule asks for.
type Access int

// Among Write, Layer, Read and Omit the deepest rule governs a path. Protect and Hide
// govern everything below them. On one path the stricter rule wins.
const (
	Write   Access = iota + 1 // show a path, writable
	Layer                     // show a folder, with all writes going to a layer over it
	Read                      // show a path, read-only
	Omit                      // leave a path out of what an optional Read shows
	Protect                   // keep a shown path unchangeable and in place
	Hide                      // mask a path
)

// Rule is one wish about a host path.
type Rule struct {
	Path   string // absolute
	Access Access
	Origin string // the flag or default behind it, for messages

	// Optional marks sbx's own defaults. They pass over a path that does not
	// exist, a Read gives way to any of the user's rules that shows it, and a Layer to any that lets it be written.
	Optional bool
	// LayerDir keeps a Layer's writes for later runs. Without it they go to the scratch folder.
	LayerDir string
	// Store marks a credential store. Nothing can take its place, even while it is absent.
	Store bool
}

// Request is everything that decides a sandbox's mounts.
type Request struct {
	Workspace string // a real path; it needs a Write or Read rule like any other
	Rules     []Rule
	Grafts    []Graft
	Overlay   bool     // the engine can mount overlays; otherwise a layer is a copy
	Volatile  bool     // the caller can delete what a mount leaves in a work folder
	Seeded    bool     // the workspace needs a layer even if it is read-only
	Harmless  []string // files inside stores that stay readable
	Home      string   // a folder to use in place of ScratchHome, whose entries are then meant for it
	Scratch   string   // the run's scratch folder, which need not exist yet

	// Etc holds files for /etc. With HostImage they are all of it; otherwise each covers the image's.
	Etc        []Entry
	EtcMounts  []string // those of them that need a mount of their own, to keep the engine from putting one there
	HostImage  bool
	RootLinks  []Entry // host symlinks, such as bin, that the sandbox has too
	RootFolder bool    // make the root in ScratchRoot, with those symlinks and every mount point
}

// Mount is a bind mount with its submounts, an overlay, or an empty tmpfs that is
// read-only, noexec, nosuid and nodev.
type Mount struct {
	Target   string
	Source   string // "" for the tmpfs
	LayerDir string // set for an overlay on Source; it holds the Layer folders
	Volatile bool   // an overlay that does not wait for the disk when it is unmounted
	ReadOnly bool
	IsDir    bool
	Origin   string
}

// Entry is a folder, file or symlink to create.
type Entry struct {
	Path    string      // relative
	Type    fs.FileMode // fs.ModeDir, fs.ModeSymlink or 0
	Content string      // a file's bytes or a link's target
}

// Layout is the planner's answer.
type Layout struct {
	Mounts  []Mount    // parents first, one for each target
	Scratch []Entry    // to create in the scratch folder first, with their parents
	Layers  []Layering // to make after that
	Create  []string   // folders that the user asked for on the host; their parents exist
	TempDir string     // /tmp, unless the user mounted the host's

	// Watch lists host paths that carry a restriction. It falls off if the host puts another file there.
	Watch []string
	// Screened lists folders that can gain no entries, because they hold or could hold a credential store.
	Screened []string
	// Notices name the user's rules that have no effect.
	Notices []string
}

// Writable reports whether a command can change what it sees.
func (a Access) Writable() bool { return a == Write || a == Layer }

// Within reports whether path is dir or lies below it. Both are clean and absolute.
func Within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// upward yields path and then each folder above it.
func upward(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for yield(path) && path != "/" {
			path = filepath.Dir(path)
		}
	}
}

// nearest returns the entry of m at path or the closest one above it.
func nearest[V any](m map[string]V, path string) (value V, found bool) {
	for dir := range upward(path) {
		if value, found = m[dir]; found {
			break
		}
	}
	return value, found
}

// Relative returns path from dir on, if it lies below it.
func Relative(path, dir string) (string, bool) {
	return strings.TrimPrefix(strings.TrimPrefix(path, dir), "/"), path != dir && Within(path, dir)
}
