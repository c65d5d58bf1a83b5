package git

import (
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

	maxNotes   = 20
	maxStashes = 100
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
	keeping        []string          // orders for git-update-ref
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
	for _, step := range []func(context.Context) error{l.readRefs, l.judge, l.landRefs, l.landStashes, l.landHead, l.landIndex, l.saveKept} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// lockIndex takes git's lock as a symlink that names the run, so that one left by a crash is known as sbx's own.
func (l *landing) lockIndex(ctx context.Context) error {
	mark := lockMark(l.runID)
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

func lockMark(runID string) string { return "sbx-" + runID }

// Unlock removes the lock that a crash in Land may have left.
func (w *Work) Unlock(runID string) {
	r := &Repository{Top: w.Top}
	if r.locate() != nil {
		return
	}
	if holder, _ := os.Readlink(path.Join(r.Dir, indexLock)); holder == lockMark(runID) {
		_ = os.Remove(path.Join(r.Dir, indexLock))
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
	if len(l.notes) < maxNotes {
		l.notes = append(l.notes, fmt.Sprintf(format, args...))
	} else if len(l.notes) == maxNotes {
		l.notes = append(l.notes, "for the rest, see: git for-each-ref "+keptRefs+l.runID)
	}
}

func shortName(ref string) string {
	if name, ok := strings.CutPrefix(ref, branches); ok {
		return name
	}
	return strings.TrimPrefix(ref, tags)
}
