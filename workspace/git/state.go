package git

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sbx/sbx/internal/tree"
)

const (
	// maxRefList bounds packed-refs, and maxLooseRefs the refs that a command writes one by one.
	maxRefList   = 256 << 20
	maxLooseRefs = 100_000

	branches = "refs/heads/"
	tags     = "refs/tags/"
	stashRef = "refs/stash"
	stashLog = "logs/" + stashRef
)

// pendingFiles name the other commits of a merge, pick or revert that is under way.
// A rebase's own files can hold commands, and never cross.
var pendingFiles = []string{"MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"}

// Head is what is checked out.
type Head struct {
	Branch tree.Name `json:"branch,omitempty"` // a ref's full name; "" if detached
	Commit string    `json:"commit,omitempty"` // "" on a branch that has none yet
}

func (h Head) file() string {
	if h.Branch != "" {
		return line("ref: " + string(h.Branch))
	}
	return line(h.Commit)
}

// Stash is an entry of the stash list.
type Stash struct {
	Commit  string `json:"commit"`
	Message string `json:"message"`
}

// state is a git folder's refs.
type state struct {
	head    Head
	refs    map[string]string
	stashes []Stash // oldest first
	pending map[string]string
}

var badRefName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`[\x00-\x20\x7f~^:?*[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|[./]$`)
})

// isRefName follows git-check-ref-format(1).
func isRefName(name string) bool {
	return strings.HasPrefix(name, "refs/") && len(name) < 1024 && !badRefName().MatchString(name)
}

// readState reads a git folder that keeps its refs in files. It passes over whatever is not well formed.
func readState(dir *tree.Tree, format Format) (s state, _ error) {
	small := func(name string) string {
		content, _ := dir.ReadFile(name, maxSmallFile)
		return strings.TrimSpace(string(content))
	}
	packed, err := dir.ReadFile("packed-refs", maxRefList)
	s.refs, s.pending = map[string]string{}, map[string]string{}
	for entry := range strings.Lines(string(packed)) {
		if id, name, _ := strings.Cut(strings.TrimSpace(entry), " "); format.isID(id) {
			s.refs[name] = id
		}
	}
	loose := 0
	err = errors.Join(err, dir.Walk("refs", func(name string, info tree.Info) error {
		if loose++; loose > maxLooseRefs {
			return fmt.Errorf("there are more than %d new refs", maxLooseRefs)
		}
		if id := small(name); format.isID(id) {
			s.refs[name] = id
		} else if info.IsFile() {
			delete(s.refs, name)
		}
		return nil
	}))

	head := small("HEAD")
	if branch, ok := strings.CutPrefix(head, "ref: "); ok && strings.HasPrefix(branch, branches) && isRefName(branch) {
		s.head = Head{tree.Name(branch), s.refs[branch]}
	} else if format.isID(head) {
		s.head.Commit = head
	}
	for entry := range strings.Lines(small(stashLog)) {
		ids, message, _ := strings.Cut(strings.TrimSpace(entry), "\t")
		if fields := strings.Fields(ids); len(fields) > 1 && format.isID(fields[1]) {
			s.stashes = append(s.stashes, Stash{fields[1], fmt.Sprintf("%.500s", strings.Map(printable, message))})
		}
	}
	for _, name := range pendingFiles {
		if ids := strings.Fields(small(name)); !slices.ContainsFunc(ids, func(id string) bool { return !format.isID(id) }) {
			s.pending[name] = strings.Join(ids, "\n")
		}
	}
	return s, err
}

func printable(r rune) rune {
	if r < ' ' || r >= 0x7f && r < 0xa0 {
		return ' '
	}
	return r
}

// head asks the real repository, which may keep its refs in another way.
func (r *Repository) head(ctx context.Context) (h Head, _ error) {
	branch, err := r.caller().line(ctx, "symbolic-ref", "--quiet", "HEAD")
	if h.Branch = tree.Name(branch); err == nil || saidNo(err) {
		h.Commit, err = r.caller().line(ctx, "rev-parse", "--quiet", "--verify", "HEAD")
	}
	if saidNo(err) {
		err = nil
	}
	return h, err
}

// stateFiles returns the real repository's state as the files that readState reads.
func (r *Repository) stateFiles(ctx context.Context) (map[string]string, error) {
	out, err := r.caller().run(ctx, nil, "for-each-ref", "--format=%(objectname) %(refname) %(symref) %(HEAD)")
	if err != nil {
		return nil, err
	}
	files := map[string]string{stashLog: line(readSmall(r.Common, stashLog))}
	var packed strings.Builder
	for entry := range strings.Lines(out) {
		switch fields := strings.SplitN(entry, " ", 4); {
		case len(fields) < 4:
		case fields[2] != "":
			files[fields[1]] = line("ref: " + fields[2])
		default:
			if packed.WriteString(line(fields[0] + " " + fields[1])); fields[3] == "*\n" {
				files["HEAD"] = line("ref: " + fields[1])
			}
		}
	}
	files["packed-refs"] = packed.String()
	for _, name := range pendingFiles {
		files[name] = line(readSmall(r.Dir, name))
	}
	if files["HEAD"] == "" {
		var head Head
		head, err = r.head(ctx)
		files["HEAD"] = head.file()
	}
	return files, err
}
