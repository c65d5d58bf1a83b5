package sandbox

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/internal/tree"
	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/workspace"
)

// fetchStall is how long a guest may take to find the next change.
const fetchStall = 5 * time.Minute

// checkUpload refuses what could not come back from an engine that sees none of the host's files.
func (b *blueprint) checkUpload() error {
	for _, m := range b.Mounts {
		if m.Source != "" && !m.ReadOnly && !mounts.Within(m.Source, b.Scratch) && m.Source != b.home {
			return runtime.Errorf(runtime.ErrUnsupported,
				"the engine cannot see this machine's files, so %s %q cannot be written; leave it out, and take the results from `sbx apply`", m.Origin, m.Target)
		}
	}
	return nil
}

// holder returns the index of the mount whose upload has the source of Mounts[i] in it.
func (b *blueprint) holder(i int) int {
	if !mounts.Within(b.Mounts[i].Source, b.Scratch) {
		return i
	}
	return slices.IndexFunc(b.Mounts, func(m mounts.Mount) bool {
		return mounts.Within(m.Source, b.Scratch) && mounts.Within(b.Mounts[i].Source, m.Source)
	})
}

// uploadedAs returns the name that the source of Mounts[i] has in the archive.
func (b *blueprint) uploadedAs(i int) string {
	return fmt.Sprint(b.holder(i)) + strings.TrimPrefix(b.Mounts[i].Source, b.Mounts[b.holder(i)].Source)
}

// covered returns the names in Mounts[i] where the sandbox sees another mount's files.
func (b *blueprint) covered(i int) (names []string) {
	for j, m := range b.Mounts {
		if name, inside := mounts.Relative(m.Target, b.Mounts[i].Target); inside && b.holder(j) != i {
			names = append(names, name)
		}
	}
	return names
}

// uploaded returns the plan with its sources in an archive. What a mask covers is left out of that, so an empty folder does for the mask.
func (s *Sandbox) uploaded() *runtime.Plan {
	b := s.plan
	plan := b.Plan
	plan.Mounts, plan.Progress = slices.Clone(b.Mounts), s.runner.notices()
	for i := range b.Mounts {
		plan.Mounts[i].Source = b.uploadedAs(i)
	}
	plan.Upload = func(w io.Writer) error {
		archive := tar.NewWriter(io.MultiWriter(w, s.meter("sent")))
		for i, m := range b.Mounts {
			var err error
			if m.Source == "" {
				err = b.packMask(archive, i)
			} else if b.holder(i) == i {
				err = b.pack(archive, i)
			}
			if err != nil {
				return fmt.Errorf("cannot upload %q: %w", m.Target, err)
			}
		}
		return errors.Join(archive.WriteHeader(&tar.Header{Name: ".", Typeflag: tar.TypeDir, Mode: 0o755}), archive.Close()) // which marks it as whole
	}
	return &plan
}

// packMask adds a folder with only the mount points that lie in it.
func (b *blueprint) packMask(archive *tar.Writer, i int) (err error) {
	top := fmt.Sprint(i)
	kinds := map[string]byte{top: tar.TypeDir}
	for _, m := range b.Mounts {
		if name, inside := mounts.Relative(m.Target, b.Mounts[i].Target); inside {
			kind := map[bool]byte{true: tar.TypeDir, false: tar.TypeReg}[m.IsDir]
			for name = path.Join(top, name); name != top; name, kind = path.Dir(name), tar.TypeDir {
				kinds[name] = kind
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		err = errors.Join(err, archive.WriteHeader(&tar.Header{Name: name, Typeflag: kinds[name], Mode: 0o555, Uid: b.User.UID, Gid: b.User.GID}))
	}
	return err
}

// pack adds a mount's source. Of what another mount covers, only an empty mount point leaves this machine.
func (b *blueprint) pack(archive *tar.Writer, i int) error {
	dir, err := tree.Open(filepath.Dir(b.Mounts[i].Source))
	if err != nil {
		return err
	}
	defer dir.Close()
	top, covered := filepath.Base(b.Mounts[i].Source), map[string]bool{}
	for _, name := range b.covered(i) {
		covered[path.Join(top, name)] = true
	}
	visit := func(name string, info tree.Info) error {
		info.UID, info.GID = b.User.UID, b.User.GID
		packed := fmt.Sprint(i) + strings.TrimPrefix(name, top)
		if covered[name] {
			info.Mode, info.Size = info.Mode&fs.ModeDir|0o555, 0
		}
		fromBundle := b.Mounts[i].Target == mounts.GuestDir && path.Dir(name) == top && slices.Contains(b.Bundle.Files, path.Base(name))
		if fromBundle || info.Mode.Type() == fs.ModeIrregular {
			return nil
		}
		err := dir.Pack(archive, packed, name, info)
		if errors.Is(err, fs.ErrPermission) || err == nil && (covered[name] || info.Mode.IsDir() && !dir.Readable(name)) {
			return fs.SkipDir
		}
		return err
	}
	info, err := dir.Lstat(top)
	if err == nil {
		err = visit(top, info)
	}
	if err != nil || !info.Mode.IsDir() {
		return err
	}
	return dir.Walk(top, visit)
}

// returning lists the uploaded folders whose changes come back, by the index of their mount.
func (b *blueprint) returning() (indexes []int) {
	for i, m := range b.Mounts {
		if !m.ReadOnly && (m.Target == b.survey.Path || m.Source == b.home && b.home != "" || m.Origin == workspace.OriginGit && m.Source != "" && b.holder(i) == i) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// fetch brings the command's changes into the copies that were uploaded.
func (s *Sandbox) fetch(b *blueprint) error {
	meter := s.meter("fetched")
	for _, i := range b.returning() {
		stream, err := begin(s.session, link.Request{Fetch: b.Mounts[i].Target})
		if err != nil {
			return err
		}
		defer stream.Close()
		dir, err := tree.Open(b.Mounts[i].Source)
		if err != nil {
			return err
		}
		defer dir.Close()
		dir.Pry = true
		if err := dir.Unpack(io.TeeReader(impatient{stream, fetchStall + s.planning.engine.Patience}, meter), workspace.MaxChangeSize); err != nil {
			return err
		}
	}
	return nil
}

// impatient gives up on a stream that stalls.
type impatient struct {
	net.Conn
	limit time.Duration
}

func (c impatient) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(c.limit))
	return c.Conn.Read(p)
}

// meterInterval is how often a transfer says how far it is. Most end before that.
const meterInterval = 3 * time.Second

// meter counts what is written to it.
type meter struct {
	report func(total int64)
	total  int64
	last   time.Time
}

func (s *Sandbox) meter(verb string) *meter {
	return &meter{last: time.Now(), report: func(total int64) {
		s.runner.say(fmt.Sprint(verb, " ", units.HumanSize(float64(total)), " of files so far"))
	}}
}

func (m *meter) Write(p []byte) (int, error) {
	if m.total += int64(len(p)); time.Since(m.last) >= meterInterval {
		m.last = time.Now()
		m.report(m.total)
	}
	return len(p), nil
}
