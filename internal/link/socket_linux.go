package link

import (
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// shortPath returns another name for dir, which holds until release is called.
func shortPath(dir string) (short string, release func(), _ error) {
	file, err := os.Open(dir)
	if err != nil {
		return "", nil, err
	}
	return fmt.Sprint("/proc/self/fd/", file.Fd()), func() { file.Close() }, nil
}

// FromOwner reports whether the peer is the same user as this process, and in no sandbox.
func FromOwner(conn *net.UnixConn) bool {
	raw, err := conn.SyscallConn()
	var peer *unix.Ucred
	if err != nil || raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }) != nil || err != nil {
		return false
	}
	// Every sandbox has a pid namespace of its own.
	ours, _ := os.Readlink("/proc/self/ns/pid")
	theirs, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/pid", peer.Pid))
	return err == nil && theirs == ours && int(peer.Uid) == os.Geteuid()
}
