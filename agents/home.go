package agents

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx/sbx/internal/tree"
	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/sandbox"
	"github.com/sbx/sbx/workspace"
)

// agentHome is a home folder that is in use.
type agentHome struct {
	dir   string
	close func() (signedIn bool, _ error)
}

func (l Launch) openHome(runner *sandbox.Runner) (_ *agentHome, err error) {
	dir, remove := filepath.Join(l.login.dir, "homes", workspace.Key(l.workspace)), func() error { return nil }
	if l.request.Fresh || l.signingIn {
		scratch, err := runner.NewScratch()
		if err != nil {
			return nil, err
		}
		dir, remove = filepath.Join(scratch.Dir, "home"), scratch.Remove
	}
	var files *tree.Tree
	if err = errors.Join(os.MkdirAll(l.login.dir, 0o700), l.makeHome(dir)); err == nil {
		files, err = tree.Open(dir)
	}
	if err != nil {
		return nil, errors.Join(runtime.Errorf(runtime.ErrUnavailable, "cannot prepare the agent's home: %w", err), remove())
	}
	stop := func() (bool, error) { return false, nil }
	if err = l.seed(files); err == nil && l.usesLogin {
		stop, err = l.login.share(files, l.signingIn)
	} else if err == nil && l.Login.File != "" { // a run with a key has no need to read one
		err = files.Remove(l.Login.File)
	}
	if err != nil {
		return nil, errors.Join(err, files.Close(), remove())
	}
	return &agentHome{dir, func() (bool, error) {
		signedIn, err := stop()
		return signedIn, errors.Join(err, files.Close(), remove())
	}}, nil
}

// makeHome gives a new one to whom the command runs as.
func (l Launch) makeHome(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil || os.Geteuid() != 0 {
		return errors.Join(err, os.Chmod(dir, 0o700))
	}
	work, err := tree.Open(l.workspace)
	if err != nil {
		return err
	}
	defer work.Close()
	owner, err := work.Lstat(".")
	return errors.Join(err, os.Chown(dir, owner.UID, owner.GID))
}

func (l Launch) seed(home *tree.Tree) error {
	owner, err := home.Lstat(".")
	for _, name := range slices.Sorted(maps.Keys(l.Seed)) {
		if present, _ := home.Lstat(name); err == nil && !present.Exists() {
			err = errors.Join(home.ForceFolders(path.Dir(name), tree.Info{Mode: fs.ModeDir | 0o700, UID: owner.UID, GID: owner.GID}),
				home.Replace(name, ".sbx-draft", tree.Info{Mode: 0o600, UID: owner.UID, GID: owner.GID}, strings.NewReader(l.Seed[name])))
		}
	}
	return err
}
