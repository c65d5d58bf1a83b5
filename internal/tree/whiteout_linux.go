package tree

import "golang.org/x/sys/unix"

func makeWhiteout(dir int, base string) error { return unix.Mknodat(dir, base, unix.S_IFCHR, 0) }
