package git

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sbx/sbx/internal/tree"
)

// landIndex stages what the command staged or committed, path by path, wherever the user has not staged something else.
func (l *landing) landIndex(ctx context.Context) error {
	var accepted []Staged
	var sparse []string
	var refused string
	if l.host.Commit != l.Head.Commit && l.Head.Commit != l.Base.Commit {
		refused = "the commit that it builds on is not checked out"
	} else {
		ours := map[string]bool{}
		for _, change := range l.Index {
			ours[string(change.Name)] = true
		}
		for _, change := range l.Index {
			if slices.Equal(versionsAt(l.index, string(change.Name)), change.New) {
				continue
			}
			why := l.stagingRefusal(change, ours)
			if refused = cmp.Or(refused, why); why != "" {
				continue
			}
			if accepted = append(accepted, change); change.Sparse && l.repository.config.get("core.sparsecheckout") == "true" {
				sparse = append(sparse, string(change.Name))
			}
		}
	}
	if refused != "" && l.Staged != "" {
		l.park("some of what was staged", "staged", l.Staged, refused)
	}
	if len(accepted) > 0 {
		if err := l.replaceIndex(ctx, accepted, sparse); err != nil {
			return err
		}
	}
	return l.landPending()
}

func (l *landing) stagingRefusal(change Staged, ours map[string]bool) string {
	name := string(change.Name)
	// Git would silently drop a file where this one needs a folder, and the reverse.
	inTheWay := false
	for above := range tree.Upward(name) {
		inTheWay = inTheWay || !ours[above] && len(versionsAt(l.index, above)) > 0
	}
	for _, entry := range from(l.index, name+"/") {
		if !strings.HasPrefix(entry.Name, name+"/") {
			break
		}
		inTheWay = inTheWay || !ours[entry.Name]
	}
	if inTheWay && len(change.New) > 0 || !slices.Equal(versionsAt(l.index, name), change.Old) {
		return fmt.Sprintf("%q was staged on the host meanwhile", name)
	}
	versions := change.New
	if len(versions) == 0 {
		versions = []Version{{}}
	}
	for _, v := range versions {
		if why := l.objection(name, Version{Mode: v.Mode, ID: v.ID}); why != "" {
			return "it " + why
		}
	}
	return ""
}

func (l *landing) replaceIndex(ctx context.Context, changes []Staged, sparse []string) error {
	defer l.kept.Remove("index") //nolint:errcheck // only to save space
	if err := errors.Join(l.kept.Remove(indexLock), l.kept.takeIndex(l.own.Tree)); err != nil {
		return err
	}
	if err := l.kept.editIndex(ctx, l.Format, changes, sparse); err != nil {
		return err
	}
	return l.own.take(l.kept.Tree, "index")
}

// landPending starts or ends a merge on the host as the command did, so that the next commit gets the right parents.
func (l *landing) landPending() error {
	files := map[string]string{}
	for _, move := range l.Pending {
		objected := slices.ContainsFunc(strings.Fields(move.New), func(id string) bool { return l.objections[id] != "" })
		if l.host == l.Head && !objected && readSmall(l.repository.Dir, string(move.Name)) == move.Old {
			files[string(move.Name)], files["MERGE_MSG"], files["MERGE_MODE"] = line(move.New), "", ""
		}
	}
	return l.own.write(files)
}
