// Package runtime is the contract between the sandbox library and the engines
// that run sandboxes: the Plan, the Backend, and the labels that say who owns what.
package runtime

import (
	"context"
	"io"
	"net/netip"
	"time"

	"github.com/sbx/sbx/images"
)

// Backend translates a Plan for one kind of engine and decides nothing itself.
// It is safe for concurrent use, and each call to the engine has a deadline.
type Backend interface {
	// Name is the backend's value for --backend.
	Name() string
	// Probe reports what the engine can do. It fails with ErrUnavailable if there is none.
	Probe(ctx context.Context) (Engine, error)
	// Image looks a reference up, and pulls it if it is missing.
	Image(ctx context.Context, ref string, progress io.Writer) (Image, error)
	// Start runs the guest. Even with an error, the Instance lists what may have been created.
	Start(ctx context.Context, plan *Plan) (Instance, error)
	// List returns the resources that sbx created, whoever owns them.
	List(ctx context.Context) ([]Resource, error)
	// Remove returns once the resource is gone. One that is already gone is no error.
	Remove(ctx context.Context, resource Resource) error
}

// Builder is a Backend that can build an image.
type Builder interface {
	// Build returns the reference of a recipe's image, and builds that if it is missing or again is set.
	Build(ctx context.Context, recipe images.Recipe, again bool, progress io.Writer) (string, error)
}

// Keeper is a Backend whose uploads outlast their sbx, at least for a while.
type Keeper interface {
	// Download ends a run's commands, and gives read a tar archive of a folder as it is now, perhaps more than once.
	// It fails with ErrNotFound if that is gone.
	Download(ctx context.Context, folder Uploaded, read func(io.Reader) error) error
}

// Uploaded is one of the folders that a Plan's Upload has sent.
type Uploaded struct {
	RunID, Scratch string
	Name, Target   string   // in the upload, and in the sandbox
	Skip           []string // where the sandbox sees other mounts in it
}

// Engine describes the engine behind a Backend.
type Engine struct {
	// Lacks gives each Feature that is missing, with the reason and the remedy.
	Lacks map[Feature]string
	// RootFolder asks for the host image's root as a folder, in Image.Folder.
	RootFolder bool
	// Remote means that its connection can fall silent without closing.
	Remote bool
	// Cluster means that sandboxes are Pods on other machines. Their files are uploaded, each run has a user
	// of its own, the guest loads the seccomp filter and keeps commands off the network, and the relay has the proxy.
	Cluster bool
	// Patience is how long a link that resumes by itself may be away. 0 means that it does not resume.
	Patience time.Duration
	// Rootless means that uid 0 in a sandbox is the calling user outside.
	Rootless bool
	// Unprivileged means that it mounts as the calling user, who can so delete whatever a mount leaves.
	Unprivileged bool
	// Secrets are host paths that give control of it, such as its socket.
	Secrets []string
}

// Feature is something that not every engine has, named as users ask for it.
type Feature string

// The values of Feature.
const (
	NamedImages  Feature = "--image"
	HostImage    Feature = "--image host"
	SocketEgress Feature = "--egress socket"
	OpenNet      Feature = "--network open"
	RelayEgress  Feature = "--egress relay"
	MemoryLimit  Feature = "--memory"
	CPULimit     Feature = "--cpus"
	OCIRuntimes  Feature = "--runtime"
	StdioLink    Feature = "a link over stdio"
	Uploads      Feature = "an upload of the workspace"
)

// Has reports whether the engine has a feature.
func (e Engine) Has(feature Feature) bool { return e.Lacks[feature] == "" }

// Instance is a started sandbox.
type Instance struct {
	Resources []Resource
	// ImageID is set if the image was not known before the start. It may wait a moment for the engine.
	ImageID func() string
	// Env is what the engine has set for the guest, beside the image's variables, if the guest reports those.
	Env []string
	// Link is the guest's stdin and stdout, unless the Plan has it use a socket. The caller closes it.
	Link io.ReadWriteCloser
	// Relay is set if the Plan's network is RelayNetwork.
	Relay *Relay
	// Wait blocks until the guest has ended or ctx is done.
	Wait func(ctx context.Context) Ending
}

// Relay is the second guest, which is on the worker's internal network and on one that reaches the host.
type Relay struct {
	Link    io.ReadWriteCloser // the caller closes it
	Inside  netip.Prefix       // its address on the internal network
	Nodes   []netip.Addr       // in a cluster, the machines that the run is on
	Gateway netip.Addr         // the engine's machine as the relay sees it, if known
}

// Ending is what an engine knows about a guest that has ended.
type Ending struct {
	OOM       bool   // the kernel killed something in the sandbox for memory
	Disrupted bool   // see ErrDisrupted
	Detail    string // the exit status and last words, as far as known; untrusted
}
