package git

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sbx/sbx/internal/tree"
)

// Git's modes of an entry.
const (
	ModeFile       = 0o100644
	ModeExecutable = 0o100755
	ModeSymlink    = 0o120000
	ModeGitlink    = 0o160000
)

// Version is what an index or a tree has at a path. Its zero value is nothing.
type Version struct {
	Mode  uint32 `json:"mode"`
	ID    string `json:"id"`
	Stage int    `json:"stage,omitempty"` // 1 to 3 in a conflict
}

// Entry is a line of an index.
type Entry struct {
	Name string
	Version
	sparse bool // left out of the work tree
}

// keep chooses entries before anything is allocated for them.
type keep func(name []byte, mode uint32) bool

func everything([]byte, uint32) bool { return true }

var (
	errBadIndex = errors.New("the index is damaged")
	errNotPlain = errors.New("the index is split or sparse")
)

// Flags of an entry, as gitformat-index(5) has them.
const (
	flagExtended    = 0x4000
	flagSparse      = 0x4000 // in the extended flags
	flagIntentToAdd = 0x2000
)

// parseIndex reads an index of version 2 to 4 and of the given size. Git's own reader trusts
// its input, and takes ten times as long to list it. Entries that are only intended are left out.
func parseIndex(file io.Reader, size int64, format Format, wanted keep) (entries []Entry, _ error) {
	r := bufio.NewReaderSize(io.LimitReader(file, size-int64(format.size())), 128<<10)
	var header struct{ Signature, Version, Count uint32 }
	if binary.Read(r, binary.BigEndian, &header) != nil || header.Signature != 0x44495243 || header.Version < 2 || header.Version > 4 {
		return nil, errBadIndex
	}
	const modeAt, idAt = 24, 40
	flagsAt := idAt + format.size()
	fixed := make([]byte, flagsAt+4)
	var name []byte
	for range header.Count {
		_, err := io.ReadFull(r, fixed[:flagsAt+2])
		length, flags, extended := flagsAt+2, binary.BigEndian.Uint16(fixed[flagsAt:]), uint16(0)
		if err == nil && flags&flagExtended != 0 {
			_, err = io.ReadFull(r, fixed[length:])
			length, extended = length+2, binary.BigEndian.Uint16(fixed[length:])
		}
		if err == nil {
			name, err = readName(r, name, header.Version, length)
		}
		mode := binary.BigEndian.Uint32(fixed[modeAt:])
		switch {
		case err != nil:
			return nil, errBadIndex
		case len(name) == 0 || name[len(name)-1] == '/':
			return nil, errNotPlain
		case extended&flagIntentToAdd == 0 && wanted(name, mode):
			version := Version{mode, hex.EncodeToString(fixed[idAt:flagsAt]), int(flags >> 12 & 3)}
			entries = append(entries, Entry{string(name), version, extended&flagSparse != 0})
		}
	}
	if err := skipExtensions(r); err != nil {
		return nil, err
	}
	return entries, checkEntries(entries)
}

// readName reads what follows the fixed part of an entry. Version 4 writes a name as a change to the one before.
func readName(r *bufio.Reader, previous []byte, version uint32, fixed int) ([]byte, error) {
	dropped := len(previous)
	if version == 4 {
		for dropped = -1; ; {
			digit, err := r.ReadByte()
			if dropped = (dropped+1)<<7 | int(digit&0x7f); err != nil || dropped > len(previous) {
				return nil, errBadIndex
			} else if digit < 0x80 {
				break
			}
		}
	}
	rest, err := r.ReadSlice(0)
	if err != nil || len(previous)-dropped+len(rest) > tree.MaxPath {
		return nil, errBadIndex
	}
	name := append(previous[:len(previous)-dropped], rest[:len(rest)-1]...)
	if version < 4 {
		_, err = r.Discard(-(fixed + len(rest)) & 7)
	}
	return name, err
}

func skipExtensions(r *bufio.Reader) error {
	for {
		var extension struct {
			Name [4]byte
			Size uint32
		}
		switch err := binary.Read(r, binary.BigEndian, &extension); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return errBadIndex
		case extension.Name[0] > 'Z': // one that a reader must understand
			return errNotPlain
		}
		if _, err := r.Discard(int(extension.Size)); err != nil {
			return errBadIndex
		}
	}
}

func checkEntries(entries []Entry) error {
	for i, entry := range entries {
		ordered := i == 0 || entries[i-1].Name < entry.Name || entries[i-1].Name == entry.Name && entries[i-1].Stage < entry.Stage
		if !ordered || !tree.Valid(entry.Name) || entry.Name == "." ||
			!slices.Contains([]uint32{ModeFile, ModeExecutable, ModeSymlink, ModeGitlink}, entry.Mode) {
			return fmt.Errorf("%w at %.200q", errBadIndex, entry.Name)
		}
	}
	return nil
}

// readIndex reads the index of a git folder. An absent one is empty.
func readIndex(dir *tree.Tree, format Format, wanted keep) ([]Entry, error) {
	file, err := dir.Open("index")
	if tree.Absent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return parseIndex(file, info.Size(), format, wanted)
}

// entries reads the real index. It calls choose for each pass that this takes.
func (r *Repository) entries(ctx context.Context, choose func() keep) ([]Entry, error) {
	dir, err := tree.Open(r.Dir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, err := readIndex(dir, r.format(), choose())
	if !errors.Is(err, errNotPlain) {
		return entries, err
	}
	out, err := r.caller().run(ctx, nil, "ls-files", "--stage", "-t", "-z")
	wanted := choose()
	for _, line := range records(out) {
		var entry Entry
		var tag string
		line, entry.Name, _ = strings.Cut(line, "\t")
		if _, err := fmt.Sscanf(line, "%s %o %s %d", &tag, &entry.Mode, &entry.ID, &entry.Stage); err != nil {
			return nil, err
		}
		if entry.sparse = tag == "S"; wanted([]byte(entry.Name), entry.Mode) {
			entries = append(entries, entry)
		}
	}
	return entries, errors.Join(err, checkEntries(entries))
}

// Tracked returns the gitlinks, the entries at or below names, and the first entry below the folder sample.
func (r *Repository) Tracked(ctx context.Context, names []string, sample string) ([]Entry, error) {
	return r.entries(ctx, func() keep {
		named, sampled, prefix := within(names), sample == "", []byte(sample+"/")
		return func(name []byte, mode uint32) bool {
			first := !sampled && bytes.HasPrefix(name, prefix)
			sampled = sampled || first
			return named(name, mode) || mode == ModeGitlink || first
		}
	})
}

// within keeps what is at or below names. It relies on the order of an index to compare each entry about once.
func within(names []string) keep {
	var keys []string
	for _, name := range names {
		keys = append(keys, name, name+"/")
	}
	slices.Sort(keys)
	return func(name []byte, _ uint32) bool {
		for ; len(keys) > 0 && keys[0] <= string(name); keys = keys[1:] {
			if key := keys[0]; key == string(name) || key[len(key)-1] == '/' && bytes.HasPrefix(name, []byte(key)) {
				return true
			}
		}
		return false
	}
}

// from returns the sorted entries whose name is not before name.
func from(entries []Entry, name string) []Entry {
	i, _ := slices.BinarySearchFunc(entries, name, func(e Entry, name string) int { return strings.Compare(e.Name, name) })
	return entries[i:]
}

// versionsAt returns what sorted entries have at name.
func versionsAt(entries []Entry, name string) (versions []Version) {
	for _, entry := range from(entries, name) {
		if entry.Name != name {
			break
		}
		versions = append(versions, entry.Version)
	}
	return versions
}

// Staged is one path's change in the index.
type Staged struct {
	Name   tree.Name `json:"name"`
	Old    []Version `json:"old"`
	New    []Version `json:"new"`
	Sparse bool      `json:"sparse,omitempty"` // it is left out of the work tree
}

func diffIndexes(before, after []Entry) (changes []Staged) {
	take := func(entries *[]Entry, name string) (taken []Entry) {
		n := 0
		for n < len(*entries) && (*entries)[n].Name == name {
			n++
		}
		taken, *entries = (*entries)[:n], (*entries)[n:]
		return taken
	}
	for len(before)+len(after) > 0 {
		next := before
		if len(before) == 0 || len(after) > 0 && after[0].Name < before[0].Name {
			next = after
		}
		name := next[0].Name
		was, is := take(&before, name), take(&after, name)
		if !slices.EqualFunc(was, is, func(a, b Entry) bool { return a.Version == b.Version }) {
			changes = append(changes, Staged{tree.Name(name), versionsAt(was, name), versionsAt(is, name), len(is) > 0 && is[0].sparse})
		}
	}
	return changes
}
