package git

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sbx/sbx/internal/tree"
)

// Work is what a command did to a private git folder. Its new objects are in a folder beside it, which is a bare repository.
type Work struct {
	Terms
	Top     string   `json:"top"`
	Format  Format   `json:"format"`
	Base    Head     `json:"base"`
	Head    Head     `json:"head"`
	Refs    []Move   `json:"refs,omitempty"`
	Stashes []Stash  `json:"stashes,omitempty"` // the new ones
	Pending []Move   `json:"pending,omitempty"` // of pendingFiles
	Index   []Staged `json:"index,omitempty"`
	Staged  string   `json:"staged,omitempty"` // a commit of the index, if that differs from Head's
	Notes   []string `json:"notes,omitempty"`  // what is left behind
}

// Move is a change to a ref. An empty side means that there is none.
type Move struct {
	Name tree.Name `json:"name"`
	Old  string    `json:"old"`
	New  string    `json:"new"`
}

// Collect reads the loan in dir and puts its objects in the new folder into. It returns nil if nothing happened.
// Git never sees the private folder, and gets only well-formed copies of its files.
func Collect(ctx context.Context, program Program, receipt Receipt, dir, into string) (*Work, error) {
	base, err := tree.Open(filepath.Join(dir, baseFolder))
	if err != nil {
		return nil, err
	}
	defer base.Close()
	if err := os.Chmod(filepath.Join(dir, PrivateFolder), 0o700); err != nil {
		return nil, err
	}
	private, err := tree.Open(filepath.Join(dir, PrivateFolder))
	if err != nil {
		return nil, err
	}
	defer private.Close()
	private.Pry = true

	w := &Work{Terms: receipt.Terms, Top: receipt.Top, Format: receipt.Format}
	refs, err := w.compareRefs(base, private)
	if err != nil {
		return nil, err
	}
	if index, _ := private.Lstat("index"); index != receipt.Index && index.Exists() {
		before, baseErr := readIndex(base, w.Format, everything)
		after, err := readIndex(private, w.Format, everything)
		if err := errors.Join(baseErr, err); err != nil {
			w.note("what was staged is not imported: %v", err)
		} else {
			w.Index = diffIndexes(before, after)
		}
	}
	if w.Head == w.Base && len(w.Refs)+len(w.Stashes)+len(w.Pending)+len(w.Index)+len(w.Notes) == 0 {
		return nil, nil
	}

	kept, err := makeRoom(into, program, w.Format, receipt.Common)
	if err != nil {
		return nil, err
	}
	defer kept.Close()
	if err := errors.Join(kept.takeObjects(private), kept.write(map[string]string{"packed-refs": refs, "HEAD": w.Head.file()})); err != nil {
		return nil, err
	}
	if len(w.Index) > 0 {
		if err := w.commitIndex(ctx, kept, base); err != nil {
			w.Index = nil
			w.note("what was staged is not imported: %v", err)
		}
	}
	return w, ctx.Err()
}

func (w *Work) note(format string, args ...any) {
	w.Notes = append(w.Notes, fmt.Sprintf(format, args...))
}

// compareRefs returns the refs that moved, as a packed-refs file.
func (w *Work) compareRefs(base, private *tree.Tree) (string, error) {
	before, err := readState(base, w.Format)
	if err != nil {
		return "", err
	}
	after, err := readState(private, w.Format)
	if err != nil {
		w.note("some refs could not be read: %v", err)
	}
	if w.Base, w.Head = before.head, after.head; w.Head == (Head{}) || w.Head.Commit == "" && before.refs[string(w.Head.Branch)] != "" {
		w.Head = w.Base
	}
	var packed strings.Builder
	for _, name := range slices.Sorted(maps.Keys(after.refs)) {
		// What a remote has is for the host to find out: --policy-ref relies on it.
		if id := after.refs[name]; id != before.refs[name] && name != stashRef && isRefName(name) &&
			!strings.HasPrefix(name, "refs/remotes/") && !strings.HasPrefix(name, "refs/bisect/") {
			w.Refs = append(w.Refs, Move{tree.Name(name), before.refs[name], id})
			packed.WriteString(line(id + " " + name))
		}
	}
	deleted := 0
	for name := range before.refs {
		if after.refs[name] == "" && (strings.HasPrefix(name, branches) || strings.HasPrefix(name, tags)) {
			deleted++
		}
	}
	if deleted > 0 {
		w.note("%d of its branches and tags were deleted in the sandbox, and stay", deleted)
	}
	for _, stash := range after.stashes {
		if !slices.ContainsFunc(before.stashes, func(old Stash) bool { return old.Commit == stash.Commit }) {
			w.Stashes = append(w.Stashes, stash)
		}
	}
	for _, name := range pendingFiles {
		if before.pending[name] != after.pending[name] {
			w.Pending = append(w.Pending, Move{tree.Name(name), before.pending[name], after.pending[name]})
		}
	}
	for _, name := range []string{"rebase-merge", "rebase-apply"} {
		if info, _ := private.Lstat(name); info.Exists() {
			w.note("a rebase was left unfinished and cannot be continued; its branch has not moved")
		}
	}
	return packed.String(), nil
}

var objectName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^objects/([0-9a-f]{2}/[0-9a-f]{38,62}|pack/pack-[0-9a-f]{40,64}\.(pack|idx))$|^lfs/objects/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{64}$`)
})

// takeObjects copies git's and LFS's objects, and nothing that could point git elsewhere.
func (f folder) takeObjects(from *tree.Tree) error {
	return errors.Join(f.takeBelow(from, "objects"), f.takeBelow(from, lfsObjects))
}

func (f folder) takeBelow(from *tree.Tree, dir string) error {
	return from.Walk(dir, func(name string, info tree.Info) error {
		if strings.Count(name, "/") > 4 {
			return fs.SkipDir
		}
		if present, _ := f.Lstat(name); present.Exists() || !info.IsFile() || !objectName().MatchString(name) || dir == lfsObjects && !namedByContent(from, name) {
			return nil
		}
		return f.take(from, name)
	})
}

func namedByContent(dir *tree.Tree, name string) bool {
	file, err := dir.Open(name)
	if err != nil {
		return false
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return err == nil && fmt.Sprintf("%x", sum.Sum(nil)) == path.Base(name)
}

// commitIndex sets Staged, which carries the staged files and can be kept if they cannot land.
func (w *Work) commitIndex(ctx context.Context, kept room, base *tree.Tree) error {
	defer kept.Remove("index") //nolint:errcheck // only to save space
	merged := slices.Clone(w.Index)
	for i, change := range merged {
		if len(change.New) > 0 {
			last := change.New[len(change.New)-1]
			merged[i].New = []Version{{Mode: last.Mode, ID: last.ID}}
		}
	}
	conflicts, err := readIndex(base, w.Format, everything)
	for _, entry := range conflicts {
		if entry.Stage != 0 { // first, so that what the command resolved comes after
			merged = slices.Insert(merged, 0, Staged{Name: tree.Name(entry.Name)})
		}
	}
	if err := errors.Join(err, kept.takeIndex(base), kept.editIndex(ctx, w.Format, merged, nil)); err != nil {
		return err
	}
	staged, err := kept.line(ctx, "write-tree", "--missing-ok")
	if err != nil {
		return err
	}
	args := []string{"commit-tree", "-m", "What was staged in the sandbox", staged}
	if w.Head.Commit != "" {
		if committed, err := kept.line(ctx, "rev-parse", w.Head.Commit+"^{tree}"); err != nil || committed == staged {
			return err
		}
		args = append(args, "-p", w.Head.Commit)
	}
	w.Staged, err = kept.line(ctx, args...)
	return err
}
