package mounts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/moby/sys/mountinfo"
)

// maxLinks is the kernel's own limit on symlinks in one path.
const maxLinks = 40

// Facts is a view of the host's files. It looks at each path once, so every
// decision of one run rests on the same answers. It is not safe for concurrent use.
type Facts struct {
	FS          fs.FS             // the host's root; it must implement fs.ReadLinkFS
	MountPoints map[string]string // filesystem type by path
	FoldsNames  bool              // several spellings can name one file, as on macOS

	nodes map[string]Node
	names map[string][]string
}

// NewFacts returns a fresh view of this machine's files, without its mounts.
func NewFacts() *Facts {
	return &Facts{FS: os.DirFS("/"), MountPoints: map[string]string{}, FoldsNames: goruntime.GOOS == "darwin"}
}

// HostFacts returns a fresh view of this machine.
func HostFacts() (*Facts, error) {
	table, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, fmt.Errorf("list the host's mounts: %w", err)
	}
	f := NewFacts()
	for _, m := range table {
		f.MountPoints[m.Mountpoint] = m.FSType
	}
	return f, nil
}

// ID tells one file from every other on a machine.
type ID struct{ Device, Inode uint64 }

// IDOf returns the ID in info.
func IDOf(info fs.FileInfo) ID {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return ID{uint64(stat.Dev), stat.Ino} //nolint:unconvert // narrower on macOS
	}
	return ID{}
}

// OwnerOf returns the user id in info.
func OwnerOf(info fs.FileInfo) int {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return int(stat.Uid)
	}
	return -1
}

// Node is what a path holds, with a final symlink not followed.
type Node struct {
	fs.FileInfo        // nil if Err is set
	Link        string // a symlink's target
	Err         error
}

// Exists reports whether the path could be examined.
func (n Node) Exists() bool { return n.Err == nil }

// Absent reports whether the path is known not to exist, which is more than failing to examine it.
func (n Node) Absent() bool {
	return errors.Is(n.Err, fs.ErrNotExist) || errors.Is(n.Err, syscall.ENOTDIR)
}

// IsDir reports whether the path is a folder.
func (n Node) IsDir() bool { return n.Exists() && n.FileInfo.IsDir() }

func fsName(path string) string { return filepath.Join(".", path) }

// Lstat examines an absolute path.
func (f *Facts) Lstat(path string) Node {
	node, known := f.nodes[path]
	if !known {
		node.FileInfo, node.Err = fs.Lstat(f.FS, fsName(path))
		if node.Exists() && node.Mode()&fs.ModeSymlink != 0 {
			node.Link, node.Err = fs.ReadLink(f.FS, fsName(path))
		}
		if pathErr, ok := errors.AsType[*fs.PathError](node.Err); ok {
			node.Err = pathErr.Err
		}
		if !utf8.ValidString(path) {
			node.Err = errors.New("its name is not UTF-8, which engines cannot take")
		}
		remember(&f.nodes, path, node)
	}
	return node
}

// Names lists a folder, sorted.
func (f *Facts) Names(dir string) ([]string, error) {
	names, known := f.names[dir]
	if !known {
		entries, err := fs.ReadDir(f.FS, fsName(dir))
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
		remember(&f.names, dir, names)
	}
	return names, nil
}

// ReadFile returns a file's content.
func (f *Facts) ReadFile(path string) ([]byte, error) { return fs.ReadFile(f.FS, fsName(path)) }

func remember[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}

// Resolved is a path with its symlinks followed.
type Resolved struct {
	Node
	Real   string   // where the path is, or would be if it were created
	Parent string   // the deepest existing folder above Real
	Links  []string // the real paths of the symlinks on the way
}

// Resolve follows an absolute path as the kernel would.
func (f *Facts) Resolve(path string) Resolved {
	r := Resolved{Real: "/"}
	for rest := path; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(r.Real, name)
		node := f.Lstat(next)
		switch {
		case node.Link != "" && len(r.Links) == maxLinks:
			node = Node{Err: syscall.ELOOP}
		case node.Exists() && node.Link == "" && !node.IsDir() && rest != "":
			node = Node{Err: syscall.ENOTDIR}
		}
		if !node.Exists() {
			r.Node, r.Parent, r.Real = node, r.Real, filepath.Join(next, rest)
			return r
		}
		if next = f.trueSpelling(next); node.Link == "" {
			r.Real = next
			continue
		}
		r.Links = append(r.Links, next)
		if rest = strings.TrimSuffix(node.Link+"/"+rest, "/"); filepath.IsAbs(node.Link) {
			r.Real = "/"
		}
	}
	r.Node, r.Parent = f.Lstat(r.Real), filepath.Dir(r.Real)
	return r
}

// trueSpelling keeps /users/ME from slipping past a rule about /Users/me.
func (f *Facts) trueSpelling(path string) string {
	if !f.FoldsNames {
		return path
	}
	dir := filepath.Dir(path)
	if names, _ := f.Names(dir); !slices.Contains(names, filepath.Base(path)) {
		for _, name := range names {
			if node := f.Lstat(filepath.Join(dir, name)); node.Exists() && IDOf(node) == IDOf(f.Lstat(path)) {
				return filepath.Join(dir, name)
			}
		}
	}
	return path
}

// FindProgram searches a PATH, passing over the folders where a command could have put a program
// of its own. It returns the program, or "", and the PATH without those folders.
func (f *Facts) FindProgram(name, list string, writable []string) (program, safe string) {
	planted := func(found Resolved) bool {
		return slices.ContainsFunc(append(found.Links, found.Real), func(path string) bool {
			return slices.ContainsFunc(writable, func(dir string) bool { return Within(path, dir) })
		})
	}
	dirs := slices.DeleteFunc(filepath.SplitList(list), func(dir string) bool { return !filepath.IsAbs(dir) || planted(f.Resolve(dir)) })
	for _, dir := range dirs {
		if found := f.Resolve(filepath.Join(dir, name)); found.Exists() && found.Mode().IsRegular() && found.Mode()&0o111 != 0 && !planted(found) {
			return filepath.Join(dir, name), strings.Join(dirs, ":")
		}
	}
	return "", strings.Join(dirs, ":")
}
