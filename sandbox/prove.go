package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
)

const (
	sentinelName = "sentinel"
	// provingEntries is how many names stand for a folder across a VM.
	provingEntries = 8
)

// prove has the guest check the boundary from inside, and checks the guest's view of the scratch folder.
func (s *Sandbox) prove(ctx context.Context, b *blueprint, files *mounts.Facts) error {
	bootID, err := runtime.BootID()
	if err != nil {
		return err
	}
	setup := &link.Setup{
		BootID:   bootID,
		Sentinel: link.Sentinel{From: filepath.Join(mounts.GuestDir, sentinelName), To: filepath.Join(b.layout.TempDir, sentinelName)},
		Pids:     b.Limits.Pids,
		Interfaces: map[runtime.Network]link.Interfaces{
			runtime.RelayNetwork: link.OneIPv4Interface, runtime.OpenNetwork: link.AnyInterfaces,
		}[b.Network],
	}
	if s.planning.engine.Cluster {
		if setup.Seccomp = b.Seccomp; b.Network != runtime.OpenNetwork {
			setup.Interfaces = link.UnusableInterfaces
		}
	}
	sources := map[string]string{}
	for _, m := range b.Mounts {
		expected := link.Mount{Target: m.Target, ReadOnly: m.ReadOnly, Mask: m.Source == "" && !b.upload, Uploaded: b.upload, Overlay: m.LayerDir != ""}
		if !expected.Mask && !expected.Uploaded {
			if err := identify(&expected, m, files); err != nil {
				return err
			}
		}
		setup.Mounts, sources[m.Target] = append(setup.Mounts, expected), m.Source
	}
	if b.upload {
		for _, i := range b.returning() {
			setup.Tracked = append(setup.Tracked, link.Tracked{Target: b.Mounts[i].Target, Skip: b.covered(i)})
		}
	}

	reply, err := ask(ctx, s.session, link.Request{Setup: setup})
	if err != nil {
		return err
	}
	b.imageEnv = append(b.imageEnv, environ(reply.Env).ofImage(s.instance.Env)...)
	if source, ok := sources[reply.Unseen]; ok {
		return &runtime.UnseenError{Path: cmp.Or(source, reply.Unseen)}
	}
	if !b.upload && !takeSentinel(filepath.Join(b.Scratch, mounts.ScratchTemp), b.RunID) {
		return &runtime.UnseenError{Path: b.Scratch}
	}
	return nil
}

// identify tells the guest how to know a mount's source.
func identify(expected *link.Mount, m mounts.Mount, files *mounts.Facts) error {
	node := files.Lstat(m.Source)
	if !node.Exists() {
		return fmt.Errorf("%s: %w", m.Source, node.Err)
	}
	id := mounts.IDOf(node)
	expected.Device, expected.Inode, expected.ModTime = id.Device, id.Inode, node.ModTime().Unix()
	// Every Linux machine has a /usr with the same names in it, so the host image goes by time.
	if node.IsDir() && m.Origin != images.Origin {
		if dir, err := os.Open(m.Source); err == nil {
			names, _ := dir.Readdirnames(provingEntries)
			expected.Entries = slices.DeleteFunc(names, func(name string) bool { return !utf8.ValidString(name) }) // JSON would change it
			dir.Close()
		}
	}
	if expected.Overlay { // an earlier run may have deleted some
		expected.Entries = slices.DeleteFunc(expected.Entries, func(name string) bool {
			return !files.Lstat(filepath.Join(m.LayerDir, mounts.LayerUpper, name)).Absent()
		})
	}
	return nil
}

// takeSentinel removes the guest's copy of the sentinel and reports whether it was right.
func takeSentinel(dir, want string) bool {
	path := filepath.Join(dir, sentinelName)
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	got := make([]byte, len(want)+1)
	_ = file.SetReadDeadline(time.Now()) // takes effect only if the guest left a FIFO
	n, _ := file.Read(got)
	return string(got[:n]) == want && os.Remove(path) == nil
}

// errNoGuest means that the guest ended, or never connected, before it had answered.
var errNoGuest = errors.New("the sandbox's guest did not start")

// ask sends a request that has one reply.
func ask(ctx context.Context, session *link.Session, request link.Request) (link.Reply, error) {
	defer context.AfterFunc(ctx, func() { session.Close() })()
	stream, err := begin(session, request)
	if err != nil {
		return link.Reply{}, errNoGuest
	}
	defer stream.Close()
	return awaitReply(stream)
}

func awaitReply(stream net.Conn) (link.Reply, error) {
	reply, err := link.Receive[link.Reply](stream, link.MaxGuestMessage)
	switch {
	case err != nil:
		return reply, errNoGuest
	case reply.Error != "":
		return reply, runtime.Errorf(runtime.ErrUnsupported, "the engine did not build the sandbox that was asked for: %s", printableLine(reply.Error))
	}
	return reply, nil
}

// begin opens a stream with its request.
func begin(session *link.Session, request link.Request) (net.Conn, error) {
	stream, err := session.Open()
	if err != nil {
		return nil, err
	}
	request.Version = link.Version
	return stream, link.Send(stream, request)
}
