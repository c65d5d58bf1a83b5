package sandbox

import "golang.org/x/sys/unix"

// sharesKernel says whether a sandbox can run on this machine's own kernel.
const sharesKernel = true

// holdFlags opens any kind of file without reading it.
const holdFlags = unix.O_PATH | unix.O_NOFOLLOW

// selfPath names the running program even after an upgrade has replaced its file.
func selfPath() string { return "/proc/self/exe" }
