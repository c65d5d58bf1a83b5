//go:build linux

package runtimetest

import (
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/sys/unix"
)

// World is one test's own machine: a fake home, a workspace and an environment with nothing else in it.
type World struct {
	testing.TB
	Target
	Root, Home, Workspace string
	Env                   []string // later entries win

	flags  []string // for every run
	origin *origin
}

// NewWorld returns a world that checks, when the test ends, that no run left scratch behind.
func NewWorld(t testing.TB, target Target) *World {
	t.Helper()
	root, err := os.MkdirTemp(target.Dir, "case")
	w := &World{TB: t, Target: target, Root: root, Home: root + "/home", Workspace: root + "/work"}
	w.Must(err)
	w.Must(os.Chmod(root, 0o755))
	w.own(root)
	w.Mkdir(w.Home, w.Workspace)
	cache := filepath.Join(target.Dir, "cache-"+strconv.Itoa(int(target.Caller.Uid))) // shared, to copy the guest once
	w.Mkdir(cache)
	w.Env = append([]string{"HOME=" + w.Home, "XDG_CACHE_HOME=" + cache, "PATH=/usr/bin:/bin:" + filepath.Dir(target.Probe)}, target.Env...)
	t.Cleanup(func() {
		if left := w.Scratch(); len(left) > 0 {
			t.Errorf("scratch was left behind: %q", left)
		}
		w.Must(os.RemoveAll(root))
	})
	return w
}

// Must ends the test on an error.
func (w *World) Must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// Setenv sets a variable for sbx.
func (w *World) Setenv(name, value string) { w.Env = append(w.Env, name+"="+value) }

// Path resolves ~/ against the home folder and a relative name against the workspace.
func (w *World) Path(name string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		return filepath.Join(w.Home, rest)
	} else if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(w.Workspace, name)
}

func (w *World) own(path string) {
	w.Helper()
	w.Must(os.Lchown(path, int(w.Caller.Uid), int(w.Caller.Gid)))
}

// Mkdir makes the caller's folders, with their parents.
func (w *World) Mkdir(names ...string) {
	w.Helper()
	for _, name := range names {
		if path := w.Path(name); !w.Exists(path) {
			w.Mkdir(filepath.Dir(path))
			w.Must(os.MkdirAll(path, 0o755))
			w.own(path)
		}
	}
}

// Write makes an executable file of the caller's, with its parents.
func (w *World) Write(name, content string) {
	w.Helper()
	w.Mkdir(filepath.Dir(w.Path(name)))
	w.Must(os.WriteFile(w.Path(name), []byte(content), 0o755))
	w.own(w.Path(name))
}

// replace saves a file as editors do.
func (w *World) replace(name, content string) {
	w.Helper()
	draft := w.Root + "/draft"
	w.Write(draft, content)
	w.Must(os.Rename(draft, w.Path(name)))
}

// Symlink makes name point to target.
func (w *World) Symlink(target, name string) {
	w.Helper()
	w.Mkdir(filepath.Dir(w.Path(name)))
	w.Must(os.Symlink(target, w.Path(name)))
	w.own(w.Path(name))
}

// Read returns a file's content, or "" if there is none.
func (w *World) Read(name string) string {
	content, _ := os.ReadFile(w.Path(name))
	return string(content)
}

// Exists reports whether the host has anything at name.
func (w *World) Exists(name string) bool {
	_, err := os.Lstat(w.Path(name))
	return err == nil
}

// Scratch lists the runs that have scratch in the default place.
func (w *World) Scratch() []string {
	paths, _ := filepath.Glob(w.Path("~/.local/state/sbx/scratch/*"))
	return paths
}

// tree lists everything in the world but sbx's own state.
func (w *World) tree() (paths []string) {
	_ = filepath.WalkDir(w.Root, func(path string, _ fs.DirEntry, _ error) error {
		if path == w.Path("~/.local") {
			return fs.SkipDir
		}
		paths = append(paths, path)
		return nil
	})
	return paths
}

// mount mounts a filesystem for the rest of the test.
func (w *World) mount(kind, name string) {
	w.Helper()
	w.Mkdir(name)
	w.Must(unix.Mount(kind, w.Path(name), kind, 0, ""))
	w.Cleanup(func() { w.Must(unix.Unmount(w.Path(name), unix.MNT_DETACH)) })
}

// Eventually waits for something that gives no event.
func (w *World) Eventually(limit time.Duration, what string, holds func() bool) {
	w.Helper()
	for deadline := time.Now().Add(limit); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.Fatalf("after %s, still waiting for %s", limit, what)
		}
	}
}

// Equal reports a difference.
func (w *World) Equal(what string, got, want any) {
	w.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		w.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// Contains reports each part that text lacks.
func (w *World) Contains(text string, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			w.Errorf("%q is missing from:\n%.2000s", part, text)
		}
	}
}

// Lacks reports each part that text has.
func (w *World) Lacks(text string, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			w.Errorf("%q should not be in:\n%.2000s", part, text)
		}
	}
}
