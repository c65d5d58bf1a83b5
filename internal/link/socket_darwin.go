package link

import (
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// shortPath returns another name for dir, which holds until release is called.
func shortPath(dir string) (short string, release func(), _ error) {
	holder, err := os.MkdirTemp("/tmp", "sbx")
	if err != nil {
		return "", nil, err
	}
	release = sync.OnceFunc(func() { os.RemoveAll(holder) })
	if err := os.Symlink(dir, holder+"/d"); err != nil {
		release()
		return "", nil, err
	}
	return holder + "/d", release, nil
}

// FromOwner reports whether the peer is the same user as this process. Sandboxes are in a VM, and cannot connect at all.
func FromOwner(conn *net.UnixConn) bool {
	raw, err := conn.SyscallConn()
	var peer *unix.Xucred
	if err != nil || raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptXucred(int(fd), unix.SOL_LOCAL, unix.LOCAL_PEERCRED) }) != nil || err != nil {
		return false
	}
	return int(peer.Uid) == os.Geteuid()
}
