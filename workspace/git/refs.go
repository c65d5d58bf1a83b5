package git

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sbx/sbx/internal/tree"
)

// keep gives an object a ref of the run's own at the next saveKept, and returns its name.
func (l *landing) keep(name, id string) string {
	ref := keptRefs + l.runID + "/" + strings.TrimPrefix(name, "refs/")
	l.keeping = append(l.keeping, "update "+ref, id, "")
	return ref
}

func (l *landing) saveKept(ctx context.Context) (err error) {
	if len(l.keeping) > 0 {
		_, err = l.real.run(ctx, terminated(l.keeping, "\x00"), "update-ref", "--no-deref", "-z", "--stdin")
		l.keeping = nil
	}
	return err
}

// park keeps work that cannot land, and says so.
func (l *landing) park(what, name, id, why string) {
	l.say("%s did not land, because %s; it is at %s", what, why, l.keep(name, id))
}

// swap moves refs, each only if it is still where it was, and parks those that git refuses.
func (l *landing) swap(ctx context.Context, moves []Move) {
	var orders []string
	for _, move := range moves {
		orders = append(orders, "update "+string(move.Name), move.New, cmp.Or(move.Old, l.Format.None()))
	}
	_, err := l.real.run(ctx, terminated(orders, "\x00"), "update-ref", "--no-deref", "--create-reflog", "-m", "sbx: run "+l.runID, "-z", "--stdin")
	switch {
	case err == nil:
		for _, move := range moves {
			l.refs[string(move.Name)] = hostRef{move.New, l.refs[string(move.Name)].worktree}
		}
	case len(moves) == 1:
		l.parkRef(moves[0], fmt.Sprintf("git refused it (%v)", err))
	default:
		l.swap(ctx, moves[:len(moves)/2])
		l.swap(ctx, moves[len(moves)/2:])
	}
}

func (l *landing) parkRef(move Move, why string) {
	l.park(shortName(string(move.Name)), string(move.Name), move.New, why)
}

// busy reports whether a branch is checked out where the command was not working.
func (l *landing) busy(branch tree.Name) bool {
	return l.refs[string(branch)].worktree != "" && branch != l.host.Branch
}

// switchedOnHost reports whether the user has checked something else out. After a crash, sbx itself may have.
func (l *landing) switchedOnHost() bool {
	is := func(h Head) bool { return l.host.Branch == h.Branch && (h.Branch != "" || l.host.Commit == h.Commit) }
	return !is(l.Base) && !is(l.Head)
}

func (l *landing) refusal(move Move) string {
	switch name := string(move.Name); {
	case !strings.HasPrefix(name, branches) && !strings.HasPrefix(name, tags):
		return "only branches and tags do"
	case l.refs[name].id != move.Old:
		return "it moved on the host meanwhile"
	case move.Old != "" && strings.HasPrefix(name, tags):
		return "that tag exists"
	case l.busy(move.Name):
		return "another work tree has it checked out"
	case move.Name == l.host.Branch && l.switchedOnHost():
		return "it was checked out on the host meanwhile"
	case move.Old == "" && move.Name != l.host.Branch && l.shadows(name):
		return "its name already means something else"
	case move.Name == l.host.Branch && l.Head.Branch != move.Name && l.headRefusal() != "":
		return "it stays checked out"
	}
	return l.objections[move.New]
}

func (l *landing) landRefs(ctx context.Context) error {
	var moves []Move
	for _, move := range l.Refs {
		if l.refs[string(move.Name)].id == move.New {
			continue
		}
		if why := l.refusal(move); why != "" {
			l.parkRef(move, why)
		} else if err := l.keepReplaced(ctx, move); err != nil {
			return err
		} else {
			moves = append(moves, move)
		}
	}
	if len(moves) > 0 {
		l.swap(ctx, moves)
	}
	if l.host.Branch != "" {
		l.host.Commit = l.refs[string(l.host.Branch)].id
	}
	return nil
}

// keepReplaced keeps the old tip of a move that is more than new commits on top.
func (l *landing) keepReplaced(ctx context.Context, move Move) error {
	if move.Old == "" {
		return nil
	}
	_, err := l.real.line(ctx, "merge-base", "--is-ancestor", move.Old, move.New)
	if !saidNo(err) {
		return err
	}
	name := shortName(string(move.Name))
	l.say("%s was rewritten; its old tip is at %s", name, l.keep("before/"+name, move.Old))
	return l.saveKept(ctx)
}

func (l *landing) landStashes(ctx context.Context) error {
	present := readSmall(l.repository.Common, stashLog)
	for i, stash := range l.Stashes {
		why := l.objections[stash.Commit]
		if i >= maxStashes {
			why = fmt.Sprint("there are more than ", maxStashes)
		}
		if why != "" {
			l.park("a stash", fmt.Sprint("stash-", i), stash.Commit, why)
		} else if !strings.Contains(present, stash.Commit) {
			if _, err := l.real.line(ctx, "update-ref", "--create-reflog", "-m", cmp.Or(stash.Message, "sbx"), stashRef, stash.Commit); err != nil {
				return err
			}
		}
	}
	return nil
}

// headRefusal says why the host cannot follow the command to another branch, or to none.
func (l *landing) headRefusal() string {
	committedOnHost := l.host.Branch == l.Base.Branch && l.host.Commit != l.Base.Commit && !slices.Contains(l.Refs, Move{l.Base.Branch, l.Base.Commit, l.host.Commit})
	switch {
	case committedOnHost || l.switchedOnHost():
		return "the host's own HEAD moved meanwhile"
	case l.busy(l.Head.Branch):
		return "another work tree has that branch checked out"
	}
	for _, move := range l.Refs {
		if move.Name == l.Head.Branch && l.refs[string(move.Name)].id != move.New {
			return l.refusal(move)
		}
	}
	return l.objections[l.Head.Commit]
}

// landHead follows a switch to another branch, or to none.
func (l *landing) landHead(ctx context.Context) (err error) {
	if l.host == l.Head || l.Head.Branch == l.Base.Branch && (l.Head.Branch != "" || l.Head == l.Base) {
		return nil
	}
	switch why := l.headRefusal(); {
	case l.Head.Branch == "" && why != "":
		l.park("the detached HEAD", "detached", l.Head.Commit, why)
		return nil
	case why != "" || l.refs[string(l.Head.Branch)].id != l.Head.Commit && l.Head.Branch != "":
		l.say("the switch to %s did not land, because %s", shortName(string(l.Head.Branch)), cmp.Or(why, "that branch is elsewhere on the host"))
		return nil
	}
	if l.host.Branch == "" { // so nothing else may hold its commit
		if err := l.keepReplaced(ctx, Move{"detached", l.host.Commit, cmp.Or(l.Head.Commit, l.host.Commit)}); err != nil {
			return err
		}
	}
	if l.Head.Branch == "" {
		_, err = l.real.line(ctx, "update-ref", "--no-deref", "-m", "sbx: run "+l.runID, "HEAD", l.Head.Commit)
	} else {
		_, err = l.real.line(ctx, "symbolic-ref", "-m", "sbx: run "+l.runID, "HEAD", string(l.Head.Branch))
	}
	l.host = l.Head
	return err
}
