// Package tree reads and writes below a folder that a command can change. It goes
// through directory handles and follows no symlink, not even one that stays inside.
package tree

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// MaxPath bounds a name, and with it the depth of a walk.
const MaxPath = 4096

// Tree is an open folder. Names are relative to it and clean. It is not safe for concurrent use.
type Tree struct {
	// Pry gives the owner back the permissions that opening and emptying take. Set it only if nothing else uses the folder.
	Pry bool

	path  string
	fds   []int    // the top, and the folders that names lead to
	names []string // the last way down
}

// Open opens the folder at dir, whose last part must not be a symlink.
func Open(dir string) (*Tree, error) {
	fd, err := unix.Open(dir, dirFlags, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	return &Tree{path: dir, fds: []int{fd}}, nil
}

const (
	dirFlags  = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	readFlags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC
)

// Close releases the handles.
func (t *Tree) Close() error {
	t.climb(0)
	return unix.Close(t.fds[0])
}

func (t *Tree) climb(depth int) {
	for _, fd := range t.fds[depth+1:] {
		unix.Close(fd)
	}
	t.fds, t.names = t.fds[:depth+1], t.names[:depth]
}

// Valid reports whether name is clean, relative and short enough. Unlike for io/fs, it may be any bytes.
func Valid(name string) bool {
	return len(name) <= MaxPath && !strings.Contains(name, "\x00") && fs.ValidPath(strings.ToValidUTF8(name, "?"))
}

// Absent reports whether err says that a name leads nowhere, or through something that is not a folder.
func Absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// at calls do with the folder that holds name.
func (t *Tree) at(op, name string, do func(dir int, base string) error) error {
	dir, base, err := t.parent(name)
	if err == nil {
		err = do(dir, base)
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: path.Join(t.path, name), Err: err}
	}
	return nil
}

func (t *Tree) parent(name string) (dir int, base string, _ error) {
	if len(name) > MaxPath {
		return 0, "", unix.ENAMETOOLONG
	} else if !Valid(name) {
		return 0, "", fs.ErrInvalid
	}
	parts := strings.Split(name, "/")
	parts, base = parts[:len(parts)-1], parts[len(parts)-1]
	shared := 0
	for shared < min(len(parts), len(t.names)) && parts[shared] == t.names[shared] {
		shared++
	}
	t.climb(shared)
	for _, part := range parts[shared:] {
		fd, err := t.openAt(t.fds[len(t.fds)-1], part, dirFlags)
		if err != nil {
			return 0, "", err
		}
		t.fds, t.names = append(t.fds, fd), append(t.names, part)
	}
	return t.fds[len(t.fds)-1], base, nil
}

func (t *Tree) openAt(dir int, base string, flags int) (int, error) {
	if t.Pry {
		info, err := lstatAt(dir, base)
		if needed := map[fs.FileMode]fs.FileMode{0: 0o400, fs.ModeDir: 0o700}[info.Mode.Type()]; err == nil && info.Mode&needed != needed {
			_ = unix.Fchmodat(dir, base, uint32(info.Mode.Perm()|needed), 0)
		}
	}
	return unix.Openat(dir, base, flags, 0)
}

// Info describes an entry. Its zero value is an absent one.
type Info struct {
	Mode     fs.FileMode // the permissions and one of ModeDir, ModeSymlink, ModeIrregular or none
	Size     int64
	Inode    uint64
	Modified int64 // in nanoseconds since 1970
	Changed  int64 // the same for ctime, which nobody can set
	UID, GID int
	Whiteout bool // how an overlay marks a deletion
}

// Exists reports whether the entry was found.
func (i Info) Exists() bool { return i != Info{} }

// IsFile reports whether the entry is a regular file.
func (i Info) IsFile() bool { return i.Exists() && i.Mode.IsRegular() }

func lstatAt(dir int, base string) (Info, error) {
	var stat unix.Stat_t
	if err := unix.Fstatat(dir, base, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return Info{}, err
	}
	info := Info{
		Mode: fs.FileMode(stat.Mode).Perm(), Size: stat.Size, Inode: stat.Ino,
		Modified: stat.Mtim.Nano(), Changed: stat.Ctim.Nano(), UID: int(stat.Uid), GID: int(stat.Gid),
	}
	switch kind := stat.Mode & unix.S_IFMT; kind {
	case unix.S_IFREG:
	case unix.S_IFDIR:
		info.Mode |= fs.ModeDir
	case unix.S_IFLNK:
		info.Mode |= fs.ModeSymlink
	default:
		info.Mode, info.Whiteout = info.Mode|fs.ModeIrregular, kind == unix.S_IFCHR && stat.Rdev == 0
	}
	return info, nil
}

// Lstat describes name. That it is Absent is no error.
func (t *Tree) Lstat(name string) (info Info, err error) {
	err = t.at("stat", name, func(dir int, base string) (err error) {
		info, err = lstatAt(dir, base)
		return err
	})
	if Absent(err) {
		err = nil
	}
	return info, err
}

func (t *Tree) open(name string, flags int) (file *os.File, err error) {
	err = t.at("open", name, func(dir int, base string) error {
		fd, err := t.openAt(dir, base, flags)
		if err == nil {
			file = os.NewFile(uintptr(fd), path.Join(t.path, name))
		}
		return err
	})
	return file, err
}

// Open opens a regular file for reading.
func (t *Tree) Open(name string) (*os.File, error) {
	file, err := t.open(name, readFlags)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, &fs.PathError{Op: "open", Path: file.Name(), Err: errors.New("it is not a regular file")}
	}
	return file, nil
}

// ReadFile returns a regular file of up to limit bytes. That it is Absent is no error.
func (t *Tree) ReadFile(name string, limit int64) ([]byte, error) {
	file, err := t.Open(name)
	if Absent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil || size > limit {
		return nil, &fs.PathError{Op: "read", Path: file.Name(), Err: errors.Join(err, unix.EFBIG)}
	}
	content := make([]byte, size)
	_, err = file.ReadAt(content, 0)
	return content, err
}

// Content returns a file's bytes or a symlink's target, and nothing for the rest.
func (t *Tree) Content(name string, info Info) (io.ReadCloser, error) {
	if info.IsFile() {
		return t.Open(name)
	}
	var target []byte
	var err error
	if info.Mode.Type() == fs.ModeSymlink {
		target = make([]byte, MaxPath)
		err = t.at("readlink", name, func(dir int, base string) error {
			n, err := unix.Readlinkat(dir, base, target)
			target = target[:max(n, 0)]
			return err
		})
	}
	return io.NopCloser(strings.NewReader(string(target))), err
}

// Attribute returns the first bytes of an extended attribute of a file or folder, and whether it has it.
func (t *Tree) Attribute(name, attribute string) (string, bool) {
	file, err := t.open(name, readFlags)
	if err != nil {
		return "", false
	}
	defer file.Close()
	value := make([]byte, 256)
	n, err := unix.Fgetxattr(int(file.Fd()), attribute, value)
	return string(value[:max(n, 0)]), err == nil
}

// Readable reports whether the caller can list and enter a folder.
func (t *Tree) Readable(name string) bool {
	return t.at("access", name, func(dir int, base string) error { return unix.Faccessat(dir, base, unix.R_OK|unix.X_OK, 0) }) == nil
}

// List returns a folder's entries, unsorted.
func (t *Tree) List(name string) ([]fs.DirEntry, error) {
	dir, err := t.open(name, dirFlags)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.ReadDir(-1)
}

// Walk visits all that is below a folder in order, parents first. visit can return fs.SkipDir for any entry.
// What vanishes meanwhile is left out.
func (t *Tree) Walk(dir string, visit func(name string, info Info) error) error {
	entries, err := t.List(dir)
	if Absent(err) {
		return nil
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	for i := 0; i < len(entries) && err == nil; i++ {
		name := path.Join(dir, entries[i].Name())
		var info Info
		if info, err = t.Lstat(name); !info.Exists() {
			continue
		}
		if err = visit(name, info); err == nil && info.Mode.IsDir() {
			err = t.Walk(name, visit)
		} else if errors.Is(err, fs.SkipDir) {
			err = nil
		}
	}
	return err
}
