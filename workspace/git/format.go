package git

import (
	"bytes"
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"strings"

	"github.com/sbx/sbx/internal/tree"
)

// Format is the hash function that names a repository's objects.
type Format string

// The values of Format.
const (
	SHA1   Format = "sha1"
	SHA256 Format = "sha256"
)

func (r *Repository) format() Format {
	return cmp.Or(Format(r.config.get("extensions.objectformat")), SHA1)
}

// Blob returns a hash whose sum, once it has been given size bytes, is their id as a blob.
func (f Format) Blob(size int64) hash.Hash {
	h := sha1.New()
	if f == SHA256 {
		h = sha256.New()
	}
	fmt.Fprintf(h, "blob %d\x00", size)
	return h
}

// size is an id's, in bytes.
func (f Format) size() int {
	if f == SHA256 {
		return sha256.Size
	}
	return sha1.Size
}

// None is the id that stands for no object.
func (f Format) None() string { return strings.Repeat("00", f.size()) }

func (f Format) isID(text string) bool {
	return len(text) == 2*f.size() && strings.Trim(text, "0123456789abcdef") == "" && text != f.None()
}

// config starts the config of a git folder in this format.
func (f Format) config() string {
	if f == SHA256 {
		return "[core]\n\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n"
	}
	return "[core]\n\trepositoryformatversion = 0\n"
}

// maxCompared bounds a file that is compared with a blob. A larger one counts as different.
const maxCompared = 16 << 20

// holds reports whether the work tree has this version at name, line ends aside. It runs no filter.
func (f Format) holds(top *tree.Tree, name string, v Version) bool {
	info, err := top.Lstat(name)
	if err != nil || !info.Exists() || v.Mode == 0 {
		return err == nil && !info.Exists() && v.Mode == 0
	}
	if info.Size > maxCompared || (info.Mode.Type() == fs.ModeSymlink) != (v.Mode == ModeSymlink) || info.Mode.IsDir() {
		return false
	}
	file, err := top.Content(name, info)
	if err != nil {
		return false
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxCompared))
	is := func(content []byte) bool {
		h := f.Blob(int64(len(content)))
		h.Write(content)
		return hex.EncodeToString(h.Sum(nil)) == v.ID
	}
	return err == nil && (is(content) || is(bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n"))))
}

// Unchanged reports whether the work tree's file has just what the index records, so that git holds its content anyway.
func (r *Repository) Unchanged(entry Entry) bool {
	top, err := tree.Open(r.Top)
	if err != nil {
		return false
	}
	defer top.Close()
	return r.format().holds(top, entry.Name, entry.Version)
}
