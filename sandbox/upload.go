package sandbox

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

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
		if m.Source != "" && !m.ReadOnly && !mounts.Within(m.Source, b.Scratch) {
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

// covered returns the names in Mounts[i] where the sandbox sees another mount's files.
func (b *blueprint) covered(i int) (names []string) {
	for j, m := range b.Mounts {
		if name, inside := mounts.Relative(m.Target, b.Mounts[i].Target); inside && b.holder(j) != i {
			names = append(names, name)
		}
	}
	return names
}

// uploaded returns the plan with its sources in an archive.
func (b *blueprint) uploaded() *runtime.Plan {
	plan := b.Plan
	plan.Mounts = slices.Clone(b.Mounts)
	for i, m := range b.Mounts {
		if holder := b.holder(i); m.Source != "" {
			plan.Mounts[i].Source = fmt.Sprint(holder) + strings.TrimPrefix(m.Source, b.Mounts[holder].Source)
		}
	}
	plan.Upload = func(w io.Writer) error {
		archive := tar.NewWriter(w)
		for i, m := range b.Mounts {
			if m.Source != "" && b.holder(i) == i {
				if err := b.pack(archive, i); err != nil {
					return fmt.Errorf("cannot upload %q: %w", m.Source, err)
				}
			}
		}
		return archive.Close()
	}
	return &plan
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
		if info.Mode.Type() == fs.ModeIrregular {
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
		if !m.ReadOnly && (m.Target == b.survey.Path || m.Origin == workspace.OriginGit && m.Source != "" && b.holder(i) == i) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// fetch brings the command's changes into the copies that were uploaded.
func (s *Sandbox) fetch(b *blueprint) error {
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
		if err := dir.Unpack(impatient{stream}, workspace.MaxChangeSize); err != nil {
			return err
		}
	}
	return nil
}

// impatient gives up on a stream that stalls.
type impatient struct{ net.Conn }

func (c impatient) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(fetchStall))
	return c.Conn.Read(p)
}
