package workspace

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/zlib"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/diff"

	"github.com/sbx/sbx/workspace/git"
)

// maxText is the size above which a file is shown as a binary one, which needs no memory.
const maxText = 16 << 20

// delta is a change as git sees it: without folders, and with one bit of permissions.
type delta struct {
	from, to string
	old, new Node
}

func gitMode(n Node) uint32 {
	switch {
	case n.Kind == Symlink:
		return git.ModeSymlink
	case n.Kind != File:
		return 0
	case n.Perm&0o100 != 0:
		return git.ModeExecutable
	}
	return git.ModeFile
}

// deltas takes a file that went and one that came with the same content for a rename.
func (c *Changes) deltas() (deltas []delta) {
	gone := map[string][]int{} // deletions, by content
	var added []delta
	for _, change := range c.Files {
		name, before, after := string(change.Name), change.Old, change.New
		if before.Kind == after.Kind {
			if before.ID != after.ID || gitMode(before) != gitMode(after) {
				deltas = append(deltas, delta{name, name, before, after})
			}
			continue
		}
		if before.hasContent() {
			if before.Size > 0 && after.Kind == "" {
				gone[string(before.Kind)+before.ID] = append(gone[string(before.Kind)+before.ID], len(deltas))
			}
			deltas = append(deltas, delta{name, name, before, Node{}})
		}
		if after.hasContent() && before.Kind == "" {
			added = append(added, delta{name, name, Node{}, after})
		} else if after.hasContent() {
			deltas = append(deltas, delta{name, name, Node{}, after})
		}
	}
	for _, d := range added {
		if key := string(d.new.Kind) + d.new.ID; len(gone[key]) > 0 {
			renamed := &deltas[gone[key][0]]
			renamed.to, renamed.new, gone[key] = d.to, d.new, gone[key][1:]
		} else {
			deltas = append(deltas, d)
		}
	}
	slices.SortStableFunc(deltas, func(a, b delta) int { return strings.Compare(a.to, b.to) })
	return deltas
}

// Quote writes a path as git does, so that it is one line of plain ASCII.
func Quote(name string) string {
	var quoted strings.Builder
	for _, b := range []byte(name) {
		switch {
		case b == '"' || b == '\\':
			quoted.Write([]byte{'\\', b})
		case b < ' ' || b > '~':
			fmt.Fprintf(&quoted, `\%03o`, b)
		default:
			quoted.WriteByte(b)
		}
	}
	if quoted.Len() == len(name) {
		return name
	}
	return `"` + quoted.String() + `"`
}

// hunks returns the difference between two texts, or false if either is not text.
func (d delta) hunks(content io.ReaderAt) (_ []byte, text bool, _ error) {
	var sides [2][]byte
	for i, node := range []Node{d.old, d.new} {
		var err error
		if node.Size > maxText {
			return nil, false, nil
		}
		if sides[i], err = io.ReadAll(node.reader(content)); err != nil || slices.Contains(sides[i], 0) {
			return nil, false, err
		}
	}
	const headerLines = 3
	parts := bytes.SplitN(diff.Diff("", sides[0], "", sides[1]), []byte("\n"), headerLines+1)
	return parts[len(parts)-1], true, nil
}

// WritePatch writes the changes to files in the form that `git apply` takes.
func (c *Changes) WritePatch(w io.Writer) error {
	content, err := c.openContent()
	if err != nil {
		return err
	}
	defer content.Close()
	out := bufio.NewWriter(w)
	for _, d := range c.deltas() {
		if err := d.write(out, content); err != nil {
			return err
		}
	}
	return out.Flush()
}

func (d delta) write(out *bufio.Writer, content io.ReaderAt) error {
	from, to := Quote("a/"+d.from), Quote("b/"+d.to)
	fmt.Fprintf(out, "diff --git %s %s\n", from, to)
	var sameMode string
	switch before, after := gitMode(d.old), gitMode(d.new); {
	case before == 0:
		from = "/dev/null"
		fmt.Fprintf(out, "new file mode %o\n", after)
	case after == 0:
		to = "/dev/null"
		fmt.Fprintf(out, "deleted file mode %o\n", before)
	case before != after:
		fmt.Fprintf(out, "old mode %o\nnew mode %o\n", before, after)
	default:
		sameMode = fmt.Sprintf(" %o", before)
	}
	if d.from != d.to {
		fmt.Fprintf(out, "similarity index 100%%\nrename from %s\nrename to %s\n", Quote(d.from), Quote(d.to))
	}
	if d.old.ID == d.new.ID {
		return nil
	}
	fmt.Fprintf(out, "index %s..%s%s\n", cmp.Or(d.old.ID, git.SHA1.None()), cmp.Or(d.new.ID, git.SHA1.None()), sameMode)
	switch hunks, text, err := d.hunks(content); {
	case err != nil:
		return err
	case !text:
		fmt.Fprintln(out, "GIT binary patch")
		return cmp.Or(writeLiteral(out, d.new, content), writeLiteral(out, d.old, content))
	case len(hunks) > 0:
		tab := func(name string) string { // how patch(1) finds the end of a name with a space
			if strings.Contains(name, " ") {
				return name + "\t"
			}
			return name
		}
		_, err = fmt.Fprintf(out, "--- %s\n+++ %s\n%s", tab(from), tab(to), hunks)
		return err
	}
	return nil
}

// writeLiteral writes a whole file, deflated and in git's base 85.
func writeLiteral(out *bufio.Writer, node Node, content io.ReaderAt) error {
	const lineBytes = 52
	fmt.Fprintf(out, "literal %d\n", node.Size)
	lines := bufio.NewWriterSize(base85Lines{out, lineBytes}, lineBytes<<10)
	deflater, _ := zlib.NewWriterLevel(lines, zlib.BestSpeed)
	_, err := io.Copy(deflater, node.reader(content))
	return cmp.Or(err, deflater.Close(), lines.Flush(), out.WriteByte('\n'))
}

type base85Lines struct {
	out       *bufio.Writer
	lineBytes int
}

func (b base85Lines) Write(p []byte) (int, error) {
	const (
		letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
		digits  = "0123456789" + letters + "!#$%&()*+-;<=>?@^_`{|}~"
	)
	for chunk := range slices.Chunk(p, b.lineBytes) {
		line := append(b.out.AvailableBuffer(), letters[len(chunk)-1])
		for group := range slices.Chunk(chunk, 4) {
			var padded [4]byte
			copy(padded[:], group)
			for value, unit := binary.BigEndian.Uint32(padded[:]), uint32(85*85*85*85); unit > 0; unit /= 85 {
				line = append(line, digits[value/unit%85])
			}
		}
		if _, err := b.out.Write(append(line, '\n')); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// Stat sums up one file of the patch.
type Stat struct {
	Path    string `json:"path"`
	From    string `json:"from,omitempty"` // for a rename
	Status  string `json:"status"`         // added, deleted, modified or renamed
	Added   int    `json:"added"`          // lines
	Deleted int    `json:"deleted"`
	Binary  bool   `json:"binary,omitempty"`
}

// Stats sums the patch up.
func (c *Changes) Stats() ([]Stat, error) {
	content, err := c.openContent()
	if err != nil {
		return nil, err
	}
	defer content.Close()
	stats := []Stat{}
	for _, d := range c.deltas() {
		stat := Stat{Path: d.to, Status: "modified"}
		switch {
		case d.from != d.to:
			stat.Status, stat.From = "renamed", d.from
		case d.old.Kind == "":
			stat.Status = "added"
		case d.new.Kind == "":
			stat.Status = "deleted"
		}
		if d.old.ID != d.new.ID {
			hunks, text, err := d.hunks(content)
			if err != nil {
				return nil, err
			}
			stat.Added, stat.Deleted, stat.Binary = bytes.Count(hunks, []byte("\n+")), bytes.Count(hunks, []byte("\n-")), !text
		}
		stats = append(stats, stat)
	}
	return stats, nil
}
