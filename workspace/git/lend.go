package git

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sbx/sbx/internal/tree"
)

// Folders of a loan. A sandbox gets only the first.
const (
	PrivateFolder = "private"
	baseFolder    = "base" // the refs and index as they were lent
)

// commitWait is how long a loan waits for a commit under way on the host, which moves its branch before its index.
const commitWait = 200 * time.Millisecond

// Terms say what a command may change in a repository. Names are relative to its top.
type Terms struct {
	Scope   []tree.Name `json:"scope,omitempty"`   // the folders that it sees; none for all
	Guarded []tree.Name `json:"guarded,omitempty"` // what is hidden or protected
}

// Loan describes a private git folder.
type Loan struct {
	Terms
	Dir      string   // holds PrivateFolder
	Shared   string   // where the sandbox has the Repository's Shared folders
	Covered  []string // mounts in the work tree, which git must not take for changes
	UID, GID int

	// From is earlier work to start from, and FromDir its folder.
	From    *Work
	FromDir string
}

// Receipt is what Collect needs to know of a loan.
type Receipt struct {
	Terms
	Top    string    `json:"top"`
	Common string    `json:"common"`
	Format Format    `json:"format"`
	Index  tree.Info `json:"index"` // the private one, if it began as the base's
}

// Lend fills a private git folder with the repository's present refs and index, and harmless parts of its config.
func (r *Repository) Lend(ctx context.Context, loan Loan) (receipt Receipt, _ error) {
	receipt = Receipt{Terms: loan.Terms, Top: r.Top, Common: r.Common, Format: r.format()}
	private, err := makeFolder(filepath.Join(loan.Dir, PrivateFolder), loan.UID, loan.GID)
	if err != nil {
		return receipt, err
	}
	defer private.Close()
	base, err := makeRoom(filepath.Join(loan.Dir, baseFolder), r.program, r.format(), r.Common)
	if err != nil {
		return receipt, err
	}
	defer base.Close()

	// Refs come first. A new branch with an old index would make the command's next commit undo the user's.
	files, err := r.stateFiles(ctx)
	if err == nil {
		err = errors.Join(base.write(files), private.write(files), private.write(r.privateFiles(loan)), r.lendIndex(ctx, base, loan))
	}
	if err == nil && loan.From != nil {
		return receipt, loan.From.replay(ctx, loan.FromDir, base, private)
	}
	if err == nil {
		err = private.take(base.Tree, "index")
		receipt.Index, _ = private.Lstat("index")
	}
	return receipt, err
}

// pattern matches just name, in the syntax of .gitignore, where nothing but ? can match a line end.
func pattern(name string) string {
	return "/" + strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `, "\n", "?", "\r", "?").Replace(name) + "\n"
}

func (r *Repository) privateFiles(loan Loan) map[string]string {
	exclude := line(r.userExcludes()) + line(readSmall(r.Common, "info/exclude"))
	for _, name := range loan.Covered {
		exclude += pattern(name)
	}
	sparse := line(readSmall(r.Dir, "info/sparse-checkout"))
	if len(loan.Scope) > 0 {
		sparse = ""
		for _, name := range loan.Scope {
			sparse += pattern(string(name))
		}
	}
	return map[string]string{
		"config": r.private(len(loan.Scope) > 0), "shallow": line(readSmall(r.Common, "shallow")),
		"info/exclude": exclude, "info/sparse-checkout": sparse, "info/attributes": line(readSmall(r.Common, "info/attributes")),
		alternatesFile: line(strings.Join(append([]string{filepath.Join(loan.Shared, "objects")}, r.Alternates()...), "\n")),
	}
}

// lendIndex gives base the real index, with all that the sandbox cannot see marked as left out.
func (r *Repository) lendIndex(ctx context.Context, base room, loan Loan) error {
	dir, err := tree.Open(r.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	for began := time.Now(); time.Since(began) < commitWait; time.Sleep(time.Millisecond) {
		if lock, _ := dir.Lstat(indexLock); !lock.Exists() {
			break
		}
	}
	// Git replaces an index and never rewrites one, so a link is as good as a copy.
	if os.Link(filepath.Join(r.Dir, "index"), filepath.Join(base.dir, "index")) != nil {
		if err := base.takeIndex(dir); err != nil {
			return err
		}
	}
	unseen := func() ([]Entry, error) {
		covered, inScope := within(loan.Covered), within(texts(loan.Scope))
		return readIndex(base.Tree, r.format(), func(name []byte, mode uint32) bool {
			return covered(name, mode) || len(loan.Scope) > 0 && !inScope(name, mode)
		})
	}
	entries, err := unseen()
	if errors.Is(err, errNotPlain) {
		if err = errors.Join(base.takeIndex(dir), base.editIndex(ctx, r.format(), nil, nil)); err == nil {
			entries, err = unseen()
		}
	}
	var skip []string
	for _, entry := range entries {
		if entry.Stage == 0 && !entry.sparse {
			skip = append(skip, entry.Name)
		}
	}
	if err != nil || len(skip) == 0 {
		return err
	}
	return base.editIndex(ctx, r.format(), nil, skip)
}

func texts(names []tree.Name) (converted []string) {
	for _, name := range names {
		converted = append(converted, string(name))
	}
	return converted
}

// replay sets a loan up as if its command had already done w: the base gets the old side of each change, and private the new.
func (w *Work) replay(ctx context.Context, dir string, base room, private folder) error {
	objects, err := tree.Open(dir)
	if err != nil {
		return err
	}
	defer objects.Close()
	before, after := map[string]string{"HEAD": w.Base.file()}, map[string]string{"HEAD": w.Head.file()}
	for _, move := range w.Refs {
		// Any text that is no id hides a packed ref of that name.
		before[string(move.Name)], after[string(move.Name)] = move.Old+"\n", line(move.New)
	}
	if w.Base.Branch != "" && after[string(w.Base.Branch)] == "" {
		before[string(w.Base.Branch)], after[string(w.Base.Branch)] = line(w.Base.Commit), line(w.Base.Commit)
	}
	for _, change := range w.Pending {
		before[string(change.Name)], after[string(change.Name)] = line(change.Old), line(change.New)
	}
	log, _ := base.ReadFile(stashLog, maxSmallFile)
	for _, stash := range w.Stashes {
		log = fmt.Appendf(log, "%s %s sbx <sbx@localhost> %d +0000\t%s\n", w.Format.None(), stash.Commit, time.Now().Unix(), stash.Message)
		after[stashRef], after[stashLog] = line(stash.Commit), string(log)
	}
	undone := slices.Clone(w.Index)
	for i := range undone {
		undone[i].New = undone[i].Old
	}
	return errors.Join(
		base.write(before), private.write(after), private.takeObjects(objects),
		base.editIndex(ctx, w.Format, w.Index, nil), private.take(base.Tree, "index"), base.editIndex(ctx, w.Format, undone, nil))
}
