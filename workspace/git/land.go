package git

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sbx/sbx/internal/tree"
)

const (
	// keptRefs is followed by a run's id. It holds work that could not land, and the tips that a rewrite replaced.
	keptRefs  = "refs/sbx/"
	indexLock = "index.lock"
	// lockWait is how long Land waits for another git to let go of the index.
	lockWait = 10 * time.Second
)

// landing is one import of Work.
type landing struct {
	*Work
	runID       string
	repository  *Repository
	real        caller
	kept        room
	top         *tree.Tree
	own, common folder // the real git folders

	scope, guarded tree.Set
	index          []Entry // the host's, under its lock
	refs           map[string]hostRef
	host           Head
	objections     map[string]string // by object
	notes          []string
}

type hostRef struct{ id, worktree string }

// Land imports w, whose objects are in dir, and says what did not simply land. It never
// undoes what the user did meanwhile. After a crash or an error it can be called again.
func (w *Work) Land(ctx context.Context, program Program, dir, runID string) (notes []string, _ error) {
	r, err := Open(ctx, program, w.Top)
	if err != nil {
		return nil, err
	}
	written := tree.NewSet("refs", "logs", "reftable", "objects/pack")
	if err := r.refuseSymlinks(func(name string) bool { return name == "objects" || written.Covers(name) }); err != nil {
		return nil, err
	}
	l := &landing{
		Work: w, runID: runID, repository: r, real: r.caller(), notes: slices.Clone(w.Notes),
		scope: tree.NewSet(w.Scope...), guarded: tree.NewSet(w.Guarded...), objections: map[string]string{},
	}
	for path, opened := range map[*string]**tree.Tree{&r.Top: &l.top, &r.Dir: &l.own.Tree, &r.Common: &l.common.Tree} {
		if *opened, err = tree.Open(*path); err != nil {
			return nil, err
		}
		defer (*opened).Close()
	}
	owner, err := l.common.Lstat(".")
	if err != nil {
		return nil, err
	}
	l.own.uid, l.own.gid, l.common.uid, l.common.gid = owner.UID, owner.GID, owner.UID, owner.GID
	if os.Geteuid() == 0 && owner.UID != 0 {
		l.real.owner = &syscall.Credential{Uid: uint32(owner.UID), Gid: uint32(owner.GID)}
	}
	objects, err := tree.Open(dir)
	if err != nil {
		return nil, err
	}
	defer objects.Close()
	l.kept = room{folder{objects, os.Geteuid(), os.Getegid()}, caller{Program: program, dir: dir}}
	err = l.land(ctx)
	return l.notes, err
}

func (l *landing) land(ctx context.Context) (err error) {
	if err := l.importObjects(ctx); err != nil {
		return err
	}
	// While the index is locked the user can neither commit nor check out.
	if err := l.lockIndex(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.own.Remove(indexLock)) }()
	if l.index, err = l.repository.entries(ctx, func() keep { return everything }); err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{l.readRefs, l.judge, l.landRefs, l.landStashes, l.landHead, l.landIndex} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// lockIndex takes git's lock as a symlink that names the run, so that one left by a crash is known as sbx's own.
func (l *landing) lockIndex(ctx context.Context) error {
	mark := "sbx-" + l.runID
	for began := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		err := l.own.Create(indexLock, tree.Info{Mode: fs.ModeSymlink, UID: l.own.uid, GID: l.own.gid}, strings.NewReader(mark))
		if !errors.Is(err, fs.ErrExist) {
			return err
		}
		if holder, _ := os.Readlink(path.Join(l.repository.Dir, indexLock)); holder == mark {
			return nil
		}
		if time.Since(began) > lockWait || ctx.Err() != nil {
			return fmt.Errorf("another git holds %q; let it finish, or remove that file if none is running", path.Join(l.repository.Dir, indexLock))
		}
	}
}

func (l *landing) readRefs(ctx context.Context) error {
	out, err := l.real.run(ctx, nil, "for-each-ref", "--format=%(objectname) %(refname) %(worktreepath)%00")
	l.refs = map[string]hostRef{}
	for _, entry := range records(out) {
		if fields := strings.SplitN(strings.TrimLeft(entry, "\n"), " ", 3); len(fields) == 3 {
			l.refs[fields[1]] = hostRef{fields[0], fields[2]}
		}
	}
	if err == nil {
		l.host, err = l.repository.head(ctx)
	}
	return err
}

func (l *landing) say(format string, args ...any) {
	l.notes = append(l.notes, fmt.Sprintf(format, args...))
}

func shortName(ref string) string {
	if name, ok := strings.CutPrefix(ref, branches); ok {
		return name
	}
	return strings.TrimPrefix(ref, tags)
}

// keep gives an object a ref of the run's own, and returns its name.
func (l *landing) keep(ctx context.Context, name, id string) (string, error) {
	ref := keptRefs + l.runID + "/" + strings.TrimPrefix(name, "refs/")
	_, err := l.real.line(ctx, "update-ref", "--no-deref", ref, id)
	return ref, err
}

// park keeps work that cannot land, and says so.
func (l *landing) park(ctx context.Context, what, name, id, why string) error {
	ref, err := l.keep(ctx, name, id)
	if err == nil {
		l.say("%s did not land, because %s; it is at %s", what, why, ref)
	}
	return err
}

// swap moves refs together, each only if it is still where it was.
func (l *landing) swap(ctx context.Context, moves ...Move) error {
	var orders []string
	for _, move := range moves {
		orders = append(orders, "update "+string(move.Name), move.New, cmp.Or(move.Old, l.Format.None()))
	}
	_, err := l.real.run(ctx, terminated(orders, "\x00"), "update-ref", "--no-deref", "--create-reflog", "-m", "sbx: run "+l.runID, "-z", "--stdin")
	if err == nil {
		for _, move := range moves {
			l.refs[string(move.Name)] = hostRef{move.New, l.refs[string(move.Name)].worktree}
		}
	}
	return err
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

func (l *landing) landRefs(ctx context.Context) (err error) {
	var moves []Move
	parkRef := func(move Move, why string) {
		err = errors.Join(err, l.park(ctx, shortName(string(move.Name)), string(move.Name), move.New, why))
	}
	for _, move := range l.Refs {
		if l.refs[string(move.Name)].id == move.New {
			continue
		}
		if why := l.refusal(move); why != "" {
			parkRef(move, why)
		} else if err := l.keepReplaced(ctx, move); err != nil {
			return err
		} else {
			moves = append(moves, move)
		}
	}
	if len(moves) > 0 && l.swap(ctx, moves...) != nil {
		for _, move := range moves {
			if failure := l.swap(ctx, move); failure != nil {
				parkRef(move, fmt.Sprintf("git refused it (%v)", failure))
			}
		}
	}
	if l.host.Branch != "" {
		l.host.Commit = l.refs[string(l.host.Branch)].id
	}
	return err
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
	ref, err := l.keep(ctx, "before/"+shortName(string(move.Name)), move.Old)
	l.say("%s was rewritten; its old tip is at %s", shortName(string(move.Name)), ref)
	return err
}

func (l *landing) landStashes(ctx context.Context) error {
	present := readSmall(l.repository.Common, stashLog)
	for _, stash := range l.Stashes {
		var err error
		if why := l.objections[stash.Commit]; why != "" {
			err = l.park(ctx, "a stash", "stash-"+stash.Commit[:12], stash.Commit, why)
		} else if !strings.Contains(present, stash.Commit) {
			_, err = l.real.line(ctx, "update-ref", "--create-reflog", "-m", cmp.Or(stash.Message, "sbx"), stashRef, stash.Commit)
		}
		if err != nil {
			return err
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
		return l.park(ctx, "the detached HEAD", "detached", l.Head.Commit, why)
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
