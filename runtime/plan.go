package runtime

import (
	"fmt"
	"io"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/mounts"
)

// Hostname is every sandbox's.
const Hostname = "sbx"

// RelayPids is the relay's process limit.
const RelayPids = 64

// Plan is a sandbox as data. Beyond what it lists, every sandbox has a read-only
// root, no capabilities, no-new-privileges, and its own pid, ipc, uts and network
// namespaces. It holds nothing of the command, which arrives over the link.
type Plan struct {
	RunID   string
	Owner   Owner
	Scratch string // the run's folder on the host, where a backend may leave files

	Image  Image
	Mounts []mounts.Mount
	// Upload, if set, writes a tar archive of the mounts' sources, which are then names in it.
	Upload  func(io.Writer) error
	User    User
	Limits  Limits
	Network Network
	Seccomp *specs.LinuxSeccomp
	Runtime string // an OCI runtime's name; "" for the engine's default

	Guest      Process
	LinkSocket bool // the guest connects by itself, so its stdio is not needed

	// For a Cluster, which makes its guests' arguments itself.
	Bundle   images.Bundle
	Progress io.Writer // gets whole lines about what a start waits for

	// For RelayNetwork. The relay's link is always its stdio.
	RelayImage Image
	RelayGuest Process
}

// Image is a sandbox's root filesystem.
type Image struct {
	ID      string
	Digest  string // if ID is not the image's own
	Env     []string
	Volumes []string        // folders that the engine would make writable
	Archive *images.Archive // set if sbx makes the image itself; import it when ID is missing

	// The host image is an empty root but for Links, which an engine can also make itself or take from Folder.
	Host   bool
	Links  []mounts.Entry
	Folder string // with every mount point; set for an Engine with RootFolder
}

// Process is a container's first, with its whole environment.
type Process struct {
	Args []string
	Env  []string
}

// User is an identity inside the sandbox.
type User struct{ UID, GID int }

// Limits bound the whole sandbox. Zero Memory or CPUs means no limit.
type Limits struct {
	Pids   int64 // if the engine has no cgroup for it, the guest sets RLIMIT_NPROC
	Memory int64 // bytes, swap included
	CPUs   float64
	Time   time.Duration // of each command, which sbx enforces; an engine's own deadline must allow for it
}

// Network is what a sandbox is connected to.
type Network int

// The values of Network.
const (
	LoopbackOnly Network = iota
	RelayNetwork         // an internal network with the relay as its only other member
	OpenNetwork          // the engine's default, unfiltered
)

// MaskOptions are the mount options of a mask. runc gives a tmpfs the mode of the
// folder that it covers, so it needs that folder's owner too.
func MaskOptions(user User) []string {
	return []string{"ro", "noexec", "nosuid", "nodev", "mode=555", fmt.Sprint("uid=", user.UID), fmt.Sprint("gid=", user.GID)}
}

// Sysctls are a worker's. The guest's resolver and listeners, and the command's own servers, need low ports with no capability.
func Sysctls() map[string]string {
	return map[string]string{"net.ipv4.ip_unprivileged_port_start": "0"}
}
