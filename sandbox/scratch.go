package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
)

// abandonedMarker, in a scratch folder, hands a run to gc although its owner lives on.
const abandonedMarker = "abandoned"

func abandon(scratch string) { _ = os.Mkdir(filepath.Join(scratch, abandonedMarker), 0o700) }

// lastingFile, in a scratch folder, lists a step's layers that are in a Scratch, for gc to clear.
const lastingFile = "lasting"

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

// makeScratch makes all that a blueprint's mounts need, but for its layers.
func makeScratch(b *blueprint, p planning) error {
	if err := os.MkdirAll(b.Scratch, 0o700); err != nil {
		return err
	}
	user := p.host.account.User
	sentinel := mounts.Entry{Path: filepath.Join(mounts.ScratchGuest, sentinelName), Content: b.RunID}
	entries := append(b.layout.Scratch, sentinel)
	if p.options.Home != "" {
		var err error
		if entries, err = fillHome(p.options.Home, entries, user); err != nil {
			return err
		}
	}
	if err := fillScratch(b.Scratch, entries, user); err != nil {
		return err
	}
	for _, dir := range b.folders {
		if err := errors.Join(os.MkdirAll(filepath.Dir(dir), 0o700), makeFolder(dir, user)); err != nil {
			return err
		}
	}
	for _, dir := range b.layout.Create {
		if err := makeFolder(dir, user); err != nil {
			return err
		}
	}
	if layers := b.lasting(); p.options.Step != nil && layers != nil {
		if err := os.WriteFile(filepath.Join(b.Scratch, lastingFile), []byte(strings.Join(layers, "\x00")), 0o600); err != nil {
			return err
		}
	}
	return p.guest.Install(filepath.Join(b.Scratch, mounts.ScratchGuest))
}

// makeFolder creates a folder of user's, unless it exists.
func makeFolder(dir string, user runtime.User) error {
	err := os.Mkdir(dir, 0o755)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err == nil && user.UID != os.Geteuid() {
		err = os.Lchown(dir, user.UID, user.GID)
	}
	return err
}

// layersIn returns the folders of a run's overlays.
func layersIn(scratch string) (dirs []string) {
	entries, _ := os.ReadDir(scratch)
	for _, entry := range entries {
		if entry.IsDir() && strings.HasPrefix(entry.Name(), mounts.ScratchLayer) {
			dirs = append(dirs, filepath.Join(scratch, entry.Name()))
		}
	}
	listed, _ := os.ReadFile(filepath.Join(scratch, lastingFile))
	for dir := range strings.SplitSeq(string(listed), "\x00") {
		if _, ours := mounts.Relative(dir, filepath.Dir(scratch)); ours && dir == filepath.Clean(dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// Scratch is a folder that the engine can see, for a job of several sandboxes. After a crash, gc removes it.
type Scratch struct{ Dir string }

// NewScratch makes one. The caller must Remove it.
func (r *Runner) NewScratch() (Scratch, error) {
	places, err := FindFolders(r.Environ)
	owner, ownerErr := runtime.CurrentOwner()
	if err := errors.Join(err, ownerErr, os.MkdirAll(places.Scratch, 0o700)); err != nil {
		return Scratch{}, runtime.Errorf(runtime.ErrUnavailable, "cannot make the scratch folder: %w; point SBX_SCRATCH at a writable one", err)
	}
	label := runtime.Plan{RunID: runtime.NewRunID(), Owner: owner}
	s := Scratch{filepath.Join(mounts.NewFacts().Resolve(places.Scratch).Real, label.FolderName(), "steps")}
	return s, os.MkdirAll(s.Dir, 0o700)
}

// Remove removes the folder, whatever commands have left in it.
func (s Scratch) Remove() error { return removeScratch(filepath.Dir(s.Dir)) }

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
