package agents

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/internal/tree"
)

// syncInterval is how soon one run's refreshed token is saved, and reaches the others.
const syncInterval = 200 * time.Millisecond

const loginName = "login"

// login is sbx's own sign-in for one agent, which every project's home gets a copy of.
type login struct {
	dir string // the agent's folder in sbx's state
	Login
}

func (l login) exists() bool {
	_, err := os.Stat(filepath.Join(l.dir, loginName))
	return err == nil
}

// lock is the kernel's, and so is released by an owner that dies.
func (l login) lock(name string, flags int) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(l.dir, name), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX|flags)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// share keeps a home's copy and the saved login alike until stop is called. With
// anew the home starts with none, and stop reports whether it has gained one.
func (l login) share(home *tree.Tree, anew bool) (stop func() (saved bool, err error), err error) {
	var held *os.File
	if l.Exclusive {
		if held, err = l.lock("use.lock", unix.LOCK_NB); err != nil {
			return nil, invalid("another run is using this agent's login, which only one can; wait for it, or end it with `sbx rm`")
		}
	}
	if !anew {
		if _, err := l.sync(home, true); err != nil {
			held.Close()
			return nil, err
		}
	}
	done := make(chan struct{})
	var syncing sync.WaitGroup
	syncing.Go(func() {
		for ticks := time.Tick(syncInterval); ; {
			select {
			case <-ticks:
				_, _ = l.sync(home, false) // stop tries again
			case <-done:
				return
			}
		}
	})
	return func() (bool, error) {
		defer held.Close()
		close(done)
		syncing.Wait()
		return l.sync(home, false)
	}, nil
}

// sync copies the later of the two over the other. It reports whether the home has a login, and gives it one only if asked to.
func (l login) sync(home *tree.Tree, give bool) (present bool, _ error) {
	lock, err := l.lock("save.lock", 0)
	if err != nil {
		return false, err
	}
	defer lock.Close()
	store, err := tree.Open(l.dir)
	if err != nil {
		return false, err
	}
	defer store.Close()
	savedInfo, _ := store.Lstat(loginName)
	saved, err := store.ReadFile(loginName, maxFileSize)
	copyInfo, _ := home.Lstat(l.File)
	inHome, _ := home.ReadFile(l.File, maxFileSize)
	owner, _ := home.Lstat(".")
	// An agent that rewrites the file in place can be caught half-way.
	whole := len(inHome) > 0 && (inHome[0] != '{' && !json.Valid(saved) || json.Valid(inHome))
	switch {
	case err != nil || bytes.Equal(saved, inHome):
	case whole && copyInfo.Changed >= savedInfo.Changed && (savedInfo.Exists() || !give):
		err = store.Replace(loginName, "draft", tree.Info{Mode: 0o600, UID: os.Geteuid(), GID: os.Getegid()}, bytes.NewReader(inHome))
	case whole || give:
		folder := tree.Info{Mode: fs.ModeDir | 0o700, UID: owner.UID, GID: owner.GID}
		err = errors.Join(home.ForceFolders(path.Dir(l.File), folder),
			home.Replace(l.File, ".sbx-draft", tree.Info{Mode: 0o600, UID: owner.UID, GID: owner.GID}, bytes.NewReader(saved)))
	}
	return whole, err
}
