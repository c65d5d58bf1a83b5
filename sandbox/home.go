package sandbox

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/sbx/sbx/internal/tree"
	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
)

// fillHome makes the entries that belong in a home which lasts, and returns the others. An earlier command
// may have left anything there, and another run may be using it, so it changes only what is in the way.
func fillHome(dir string, entries []mounts.Entry, user runtime.User) (others []mounts.Entry, _ error) {
	home, err := tree.Open(dir)
	if err != nil {
		return nil, err
	}
	defer home.Close()
	home.Pry = true
	folder := tree.Info{Mode: fs.ModeDir | 0o755, UID: user.UID, GID: user.GID}
	for _, entry := range entries {
		name, inHome := mounts.Relative(entry.Path, mounts.ScratchHome)
		switch {
		case !inHome:
			others = append(others, entry)
		case entry.Type.IsDir():
			err = errors.Join(err, home.ForceFolders(name, folder))
		case !holds(home, name, entry):
			err = errors.Join(err, home.ForceFolders(filepath.Dir(name), folder), home.RemoveAll(name),
				home.Replace(name, ".sbx-"+runtime.NewRunID(), tree.Info{Mode: entry.Type | 0o644, UID: user.UID, GID: user.GID}, strings.NewReader(entry.Content)))
		}
	}
	return others, err
}

// holds takes any file for a mount point, which has no content.
func holds(home *tree.Tree, name string, entry mounts.Entry) bool {
	info, _ := home.Lstat(name)
	if !info.Exists() || info.Mode.Type() != entry.Type || entry.Content == "" {
		return info.IsFile() && entry.Content == ""
	}
	content, err := home.Content(name, info)
	if err != nil {
		return false
	}
	defer content.Close()
	text, _ := io.ReadAll(io.LimitReader(content, int64(len(entry.Content))+1))
	return string(text) == entry.Content
}
