package tree

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// Create makes a file, folder, symlink or whiteout with info's mode, its time if it has one,
// and for root its owner. A folder stays open to its owner, so that it can be filled.
func (t *Tree) Create(name string, info Info, content io.Reader) error {
	return t.at("create", name, func(dir int, base string) (err error) {
		switch {
		case info.Whiteout:
			return makeWhiteout(dir, base)
		case info.Mode.IsDir():
			if err = unix.Mkdirat(dir, base, 0o700); err == nil {
				err = t.chmod(dir, base, info.Mode|0o700)
			}
		case info.Mode.IsRegular():
			err = createFile(dir, base, info.Mode, content)
		default:
			var target []byte
			if target, err = io.ReadAll(io.LimitReader(content, MaxPath)); err == nil {
				err = unix.Symlinkat(string(target), dir, base)
			}
		}
		if err == nil && os.Geteuid() == 0 {
			err = unix.Fchownat(dir, base, info.UID, info.GID, unix.AT_SYMLINK_NOFOLLOW)
		}
		if when := unix.NsecToTimespec(info.Modified); err == nil && info.Modified != 0 {
			err = unix.UtimesNanoAt(dir, base, []unix.Timespec{when, when}, unix.AT_SYMLINK_NOFOLLOW)
		}
		return err
	})
}

func createFile(dir int, base string, mode fs.FileMode, content io.Reader) error {
	fd, err := unix.Openat(dir, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), base)
	if content != nil {
		_, err = io.Copy(file, content) // from a file this is copy_file_range, which makes a reflink where it can
	}
	return errors.Join(err, file.Chmod(mode.Perm()), file.Close())
}

// Replace is Create in one step, over a file or symlink that may be there. It goes
// through draft, a name in the same folder, which it clears first and on failure.
func (t *Tree) Replace(name, draft string, info Info, content io.Reader) error {
	draft = path.Join(path.Dir(name), draft)
	err := t.Remove(draft)
	if err == nil {
		err = t.Create(draft, info, content)
	}
	if err == nil {
		err = t.Rename(draft, path.Base(name))
	}
	if err != nil {
		_ = t.Remove(draft)
	}
	return err
}

// Rename gives an entry another name in the same folder.
func (t *Tree) Rename(name, base string) error {
	return t.at("rename", name, func(dir int, old string) error { return unix.Renameat(dir, old, dir, base) })
}

// MakeFolders creates the folder name and those above it, as far as they are missing, as like describes them.
func (t *Tree) MakeFolders(name string, like func(name string) Info) error {
	if info, err := t.Lstat(name); err != nil || info.Mode.IsDir() {
		return err
	}
	if err := t.MakeFolders(path.Dir(name), like); err != nil {
		return err
	}
	return t.Create(name, like(name), nil)
}

// ForceFolders is MakeFolders that first removes whatever else is in the way. It is safe beside others that do the same.
func (t *Tree) ForceFolders(name string, like Info) error {
	present, err := t.Lstat(name)
	if err != nil || present.Mode.IsDir() {
		return err
	}
	if err := t.ForceFolders(path.Dir(name), like); err != nil {
		return err
	}
	if present.Exists() {
		_ = t.Remove(name) // or Create says why not
	}
	if err = t.Create(name, like, nil); errors.Is(err, fs.ErrExist) {
		if present, _ = t.Lstat(name); present.Mode.IsDir() {
			return nil
		}
	}
	return err
}

// Chmod sets the permissions of a file or folder.
func (t *Tree) Chmod(name string, mode fs.FileMode) error {
	return t.at("chmod", name, func(dir int, base string) error { return t.chmod(dir, base, mode) })
}

func (t *Tree) chmod(dir int, base string, mode fs.FileMode) error {
	fd, err := t.openAt(dir, base, readFlags)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	return unix.Fchmod(fd, uint32(mode.Perm())|uint32(stat.Mode&unix.S_ISGID)) //nolint:unconvert // narrower on macOS; a shared folder keeps that bit
}

// Remove removes anything but a folder with entries. That it is Absent is no error.
func (t *Tree) Remove(name string) error {
	err := t.at("remove", name, func(dir int, base string) error {
		info, err := lstatAt(dir, base)
		if err != nil {
			return err
		} else if info.Mode.IsDir() {
			return unix.Unlinkat(dir, base, unix.AT_REMOVEDIR)
		}
		return unix.Unlinkat(dir, base, 0)
	})
	if Absent(err) {
		return nil
	}
	return err
}

// RemoveAll removes name with all that is below it.
func (t *Tree) RemoveAll(name string) error {
	if t.Remove(name) == nil {
		return nil
	}
	entries, err := t.List(name)
	if err != nil && !Absent(err) {
		return err
	}
	for _, entry := range entries {
		if err := t.RemoveAll(path.Join(name, entry.Name())); err != nil {
			return err
		}
	}
	return t.Remove(name)
}

// Copy creates name as a copy of one entry of another tree, without what is below it.
func (t *Tree) Copy(name string, from *Tree, source string, info Info) error {
	content, err := from.Content(source, info)
	if err != nil {
		return err
	}
	defer content.Close()
	return t.Create(name, info, content)
}
