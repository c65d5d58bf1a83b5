package git

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sbx/sbx/internal/tree"
)

// existing is the history that the user has accepted, as arguments of git-rev-list.
var existing = []string{"--not", "--exclude=" + keptRefs + "*", "--all"}

// tips returns every object that the work names, with all that they lead to.
func (w *Work) tips() []string {
	ids := []string{w.Head.Commit, w.Staged}
	for _, move := range slices.Concat(w.Refs, w.Pending) {
		ids = append(ids, strings.Fields(move.New)...)
	}
	for _, stash := range w.Stashes {
		ids = append(ids, stash.Commit)
	}
	for _, change := range w.Index {
		for _, v := range change.New {
			if v.Stage != 0 && v.Mode != ModeGitlink {
				ids = append(ids, v.ID)
			}
		}
	}
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id string) bool { return id == "" })
}

// importObjects moves the new objects over as a fetch would: each is hashed and checked, and nothing may be missing.
func (l *landing) importObjects(ctx context.Context) error {
	wanted := l.tips()
	for _, move := range append([]Move{{Old: l.Base.Commit}}, l.Refs...) {
		if move.Old != "" {
			wanted = append(wanted, "^"+move.Old)
		}
	}
	pack, err := os.Create(filepath.Join(l.kept.dir, "outgoing"))
	if err != nil {
		return err
	}
	defer pack.Close()
	if err := errors.Join(os.Remove(pack.Name()), l.kept.pipe(ctx, terminated(wanted, "\n"), pack, "pack-objects", "--quiet", "--revs", "--local", "--stdout")); err != nil {
		return err
	}
	const packHeader = 12
	if info, err := pack.Stat(); err != nil || info.Size() > int64(packHeader+l.Format.size()) {
		if _, err = pack.Seek(0, 0); err == nil {
			_, err = l.real.run(ctx, pack, "index-pack", "--stdin", "--fsck-objects")
		}
		if err != nil {
			return err
		}
	}
	args := []string{"rev-list", "--quiet", "--objects", "--stdin"}
	if l.repository.config.get("remote.*.promisor") != "" || l.repository.config.get("extensions.partialclone") != "" {
		args = append(args, "--missing=allow-promisor")
	}
	if _, err := l.real.run(ctx, terminated(l.tips(), "\n"), append(args, existing...)...); err != nil {
		return err
	}
	return l.common.takeBelow(l.kept.Tree, lfsObjects)
}

// objection says why a path may not get this version, or returns "".
func (l *landing) objection(name string, v Version) string {
	present := versionsAt(l.index, name)
	switch {
	case v.Mode == ModeGitlink && !slices.ContainsFunc(present, func(v Version) bool { return v.Mode == ModeGitlink }):
		return fmt.Sprintf("adds %q as a submodule, whose config git would obey", name)
	case slices.Contains(present, v) || len(present) == 0 && v.Mode == 0:
		return ""
	case len(l.scope) > 0 && !l.scope.Covers(name):
		return fmt.Sprintf("changes %q, which is outside the workspace", name)
	case l.guarded.Covers(name) && !l.Format.holds(l.top, name, v):
		return fmt.Sprintf("changes %q, which was hidden or protected", name)
	}
	return ""
}

// eachChange reports what each commit changes against all its parents. An input line can also be a commit and another to compare it with.
func (l *landing) eachChange(ctx context.Context, commits []string, visit func(commit, name string, v Version)) error {
	out, err := l.real.run(ctx, terminated(commits, "\n"), "diff-tree", "--stdin", "-z", "-r", "-c", "--raw", "--root", "--no-abbrev", "--no-renames", "--ignore-submodules=none")
	var commit string
	for items := records(out); len(items) > 0; items = items[1:] {
		// A colon for each parent, their modes and the new one, their ids and the new one, a status; then the path.
		fields := strings.Fields(strings.TrimLeft(items[0], ":"))
		if len(fields) < 5 || len(items) < 2 {
			commit = items[0]
			continue
		}
		parents := (len(fields) - 3) / 2
		mode, _ := strconv.ParseUint(fields[parents], 8, 32)
		v := Version{Mode: uint32(mode), ID: fields[2*parents+1]}
		if items = items[1:]; mode != ModeGitlink || !slices.Contains(fields[:parents], fields[parents]) || len(versionsAt(l.index, items[0])) > 0 {
			visit(commit, items[0], v)
		}
	}
	return err
}

// judge fills objections, for every new commit that has one or builds on one that has.
func (l *landing) judge(ctx context.Context) error {
	out, err := l.real.run(ctx, terminated(l.tips(), "\n"), append([]string{"rev-list", "--topo-order", "--reverse", "--parents", "--stdin"}, existing...)...)
	if err != nil {
		return err
	}
	family := strings.FieldsFunc(out, func(r rune) bool { return r == '\n' }) // a commit and its parents
	var commits []string
	for _, members := range family {
		commits = append(commits, strings.Fields(members)[0])
	}
	object := func(commit, name string, v Version) {
		if why := l.objection(name, v); why != "" {
			l.objections[commit] = "it " + why
		}
	}
	if err := l.eachChange(ctx, commits, object); err != nil {
		return err
	}
	for i, members := range family {
		for _, parent := range strings.Fields(members)[1:] {
			if why := l.objections[parent]; why != "" {
				l.objections[commits[i]] = why
			}
		}
	}

	// The user's own commits can be wrong for this work tree too, if the command could not bring it into line with them.
	if l.Base.Commit != "" && l.Head.Commit != "" && l.Head.Commit != l.Base.Commit && l.objections[l.Head.Commit] == "" {
		if err := l.eachChange(ctx, []string{l.Head.Commit + " " + l.Base.Commit}, func(commit, name string, v Version) {
			if v.Mode == ModeGitlink || !l.guarded.Covers(name) {
				object(commit, name, v)
			}
		}); err != nil {
			return err
		}
	}
	return l.judgeTags(ctx)
}

// judgeTags gives each tip the objection to the commit that it stands for.
func (l *landing) judgeTags(ctx context.Context) error {
	tips := l.tips()
	out, err := l.real.run(ctx, terminated(tips, "^{commit}\n"), "cat-file", "--batch-check=%(objectname)")
	for i, commit := range strings.SplitN(strings.TrimSpace(out), "\n", len(tips)) {
		if !l.Format.isID(commit) {
			l.objections[tips[i]] = "it is not a commit"
		} else if why := l.objections[commit]; why != "" {
			l.objections[tips[i]] = why
		}
	}
	return err
}

// shadows reports whether a new branch or tag would change what a short name such as origin/main means.
func (l *landing) shadows(ref string) bool {
	name := shortName(ref)
	first, _, _ := strings.Cut(name, "/")
	isRemote := func(s setting) bool { return s.section == "remote" && strings.EqualFold(s.subsection, first) }
	if slices.ContainsFunc(l.repository.config, isRemote) || len(name) >= 7 && strings.Trim(strings.ToLower(name), "0123456789abcdef") == "" ||
		tree.NewSet("refs", "heads", "tags", "remotes", "HEAD", "FETCH_HEAD").Covers(first) {
		return true
	}
	return slices.ContainsFunc([]string{"refs/", tags, branches, "refs/remotes/"}, func(prefix string) bool { return l.refs[prefix+name].id != "" })
}
