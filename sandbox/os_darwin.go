package sandbox

import (
	"os"
	"path/filepath"
	goruntime "runtime"

	"golang.org/x/sys/unix"
)

// sharesKernel says whether a sandbox can run on this machine's own kernel.
const sharesKernel = false

// holdFlags opens any kind of file without reading it.
const holdFlags = unix.O_EVTONLY | unix.O_SYMLINK | unix.O_NONBLOCK

// selfPath names the Linux build that lies beside the running program, as in sbx-linux-arm64.
func selfPath() string {
	path, _ := os.Executable()
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	return path + "-linux-" + goruntime.GOARCH
}
