package images

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/sbx/sbx/mounts"
)

const (
	programName = "sbx"
	loaderName  = "ld.so"
	// guestRetention is how long an unused guest stays in the cache.
	guestRetention = 7 * 24 * time.Hour
)

// Guest is a folder that holds a Linux program and all it needs to start in an
// empty image: if it is linked dynamically, its own loader and libraries.
type Guest struct {
	Dir   string
	Files []string
}

// ID changes whenever the program does.
func (g Guest) ID() string { return filepath.Base(g.Dir) }

// Command starts the program once the files are in mounts.GuestDir.
func (g Guest) Command() []string {
	program := filepath.Join(mounts.GuestDir, programName)
	if len(g.Files) == 1 {
		return []string{program}
	}
	return []string{filepath.Join(mounts.GuestDir, loaderName), "--library-path", mounts.GuestDir, program}
}

// CacheGuest returns program's folder under cache, and makes it on first use.
func CacheGuest(ctx context.Context, cache, program string) (Guest, error) {
	info, err := os.Stat(program)
	if err != nil {
		return Guest{}, err
	}
	key := sha256.Sum256(fmt.Append(nil, mounts.IDOf(info), info.Size(), info.ModTime().UnixNano()))
	g := Guest{Dir: filepath.Join(cache, fmt.Sprintf("%x", key[:8]))}

	now := time.Now()
	if os.Chtimes(g.Dir, now, now) != nil {
		pruneGuests(cache)
		if err := assembleGuest(ctx, g.Dir, program); err != nil {
			return Guest{}, err
		}
	}
	entries, err := os.ReadDir(g.Dir)
	for _, entry := range entries {
		g.Files = append(g.Files, entry.Name())
	}
	return g, err
}

func pruneGuests(cache string) {
	entries, _ := os.ReadDir(cache)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > guestRetention {
			_ = os.RemoveAll(filepath.Join(cache, entry.Name()))
		}
	}
}

// assembleGuest fills dir in one step, so that concurrent runs and crashes never leave half of it.
func assembleGuest(ctx context.Context, dir, program string) error {
	files, err := linkedFiles(ctx, program)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(filepath.Dir(dir), "draft")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	for name, source := range files {
		if err := copyProgram(filepath.Join(draft, name), source, true); err != nil {
			return err
		}
	}
	if err := os.Rename(draft, dir); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

// linkedFiles maps the names in a guest's folder to the files that they are copied from.
func linkedFiles(ctx context.Context, program string) (map[string]string, error) {
	files := map[string]string{programName: program}
	loader, err := interpreter(program)
	if loader == "" {
		return files, err
	}
	files[loaderName] = loader

	// The loader knows best where its libraries are. /proc/self must stay this process.
	list := exec.CommandContext(ctx, loader, "--list", strings.Replace(program, "/proc/self/", fmt.Sprintf("/proc/%d/", os.Getpid()), 1))
	list.Env = []string{}
	listing, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("list the libraries of %s: %w; build it with CGO_ENABLED=0", program, err)
	}
	for line := range strings.Lines(string(listing)) {
		if words := strings.Fields(line); len(words) >= 3 && words[1] == "=>" && !filepath.IsAbs(words[0]) {
			files[words[0]] = words[2]
		}
	}
	return files, nil
}

// interpreter returns "" for a static program.
func interpreter(program string) (string, error) {
	file, err := elf.Open(program)
	if err != nil {
		return "", fmt.Errorf("%s is not a Linux program: %w", program, err)
	}
	defer file.Close()
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			path, err := io.ReadAll(segment.Open())
			return string(bytes.TrimRight(path, "\x00")), err
		}
	}
	return "", nil
}

// Install puts the guest's files into dir: as hard links, or as copies on another filesystem.
func (g Guest) Install(dir string) error {
	for _, name := range g.Files {
		source, target := filepath.Join(g.Dir, name), filepath.Join(dir, name)
		if os.Link(source, target) != nil {
			if err := copyProgram(target, source, false); err != nil {
				return err
			}
		}
	}
	return nil
}

func copyProgram(target, source string, durable bool) error {
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	// A process forked meanwhile would hold the file open for writing, and then it cannot be run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	to, err := os.Create(target)
	if err != nil {
		return err
	}
	if _, err = io.Copy(to, from); err == nil && durable {
		err = to.Sync()
	}
	return errors.Join(err, to.Chmod(0o555), to.Close())
}
