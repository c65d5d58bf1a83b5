package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
)

// abandonedMarker, in a scratch folder, hands a run to gc although its owner lives on.
const abandonedMarker = "abandoned"

func listScratch(root string) ([]runtime.Resource, error) {
	entries, err := os.ReadDir(root)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var found []runtime.Resource
	for _, entry := range entries {
		if resource, ours := runtime.RecognizeFolder(runtime.KindScratch, filepath.Join(root, entry.Name()), entry); ours {
			found = append(found, resource)
		}
	}
	return found, err
}

// fillScratch creates entries below dir, for user to own. dir itself stays private to the caller.
func fillScratch(dir string, entries []mounts.Entry, user runtime.User) error {
	made := map[string]bool{".": true}
	var create func(mounts.Entry) error
	create = func(entry mounts.Entry) (err error) {
		if made[entry.Path] {
			return nil
		}
		made[entry.Path] = true
		if err := create(mounts.Entry{Path: filepath.Dir(entry.Path), Type: fs.ModeDir}); err != nil {
			return err
		}
		path := filepath.Join(dir, entry.Path)
		switch entry.Type {
		case fs.ModeDir:
			err = os.Mkdir(path, 0o755)
		case fs.ModeSymlink:
			err = os.Symlink(entry.Content, path)
		default:
			err = os.WriteFile(path, []byte(entry.Content), 0o644)
		}
		if err == nil && user.UID != os.Geteuid() {
			err = os.Lchown(path, user.UID, user.GID)
		}
		return err
	}
	for _, entry := range entries {
		if err := create(entry); err != nil {
			return err
		}
	}
	return nil
}

// emptyScratch gives removeScratch a head start. It keeps the folder, which marks a run that may have resources.
func emptyScratch(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
	}
}

// removeScratch also removes what a command made hard to: folders with no
// permissions, and nesting deeper than a path or the open-file limit allows.
func removeScratch(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	root, err := os.OpenRoot(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer root.Close()
	prefix := runtime.NewRunID()
	for queue, lifted := []string{"."}, 0; len(queue) > 0; queue = queue[1:] {
		entries, _ := readDir(root, queue[0])
		for _, entry := range entries {
			if path := filepath.Join(queue[0], entry.Name()); entry.IsDir() {
				lifted++
				top := prefix + strconv.Itoa(lifted)
				if root.Chmod(path, 0o700) == nil && root.Rename(path, top) == nil {
					queue = append(queue, top)
				}
			}
		}
	}
	return os.RemoveAll(dir)
}

func readDir(root *os.Root, name string) ([]fs.DirEntry, error) {
	dir, err := root.Open(name)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.ReadDir(-1)
}
