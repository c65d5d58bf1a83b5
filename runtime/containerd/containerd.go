// Package containerd runs sandboxes on containerd 1.6 or later, in a namespace of
// their own. The daemon must be on this machine and share the caller's mounts.
package containerd

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/identifiers"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"

	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/runtime"
)

// Defaults of a Config.
const (
	DefaultAddress   = "/run/containerd/containerd.sock"
	DefaultNamespace = "sbx"
)

// Config says which daemon to use.
type Config struct {
	Address     string // CONTAINERD_ADDRESS
	Namespace   string // CONTAINERD_NAMESPACE
	Snapshotter string // CONTAINERD_SNAPSHOTTER; default: overlayfs
	DockerDir   string // DOCKER_CONFIG, for registry credentials; "" for none

	// Timeout bounds each step of a start or a removal, and each silence during a pull. 0 means runtime.DefaultTimeout.
	Timeout time.Duration
}

// FromEnv returns the Config that ctr's variables describe.
func FromEnv(getenv func(string) string) Config {
	return Config{
		Address:     getenv("CONTAINERD_ADDRESS"),
		Namespace:   getenv("CONTAINERD_NAMESPACE"),
		Snapshotter: getenv("CONTAINERD_SNAPSHOTTER"),
		DockerDir:   images.DockerConfigDir(getenv),
	}
}

// Backend is a runtime.Backend for one daemon.
type Backend struct {
	config    Config
	isDefault bool
	client    *client.Client
	answered  atomic.Bool
}

// New returns a backend without contacting the daemon. The caller must Close it.
func New(config Config) (*Backend, error) {
	isDefault := config.Address == ""
	config.Address = strings.TrimPrefix(cmp.Or(config.Address, DefaultAddress), "unix://")
	config.Namespace = cmp.Or(config.Namespace, DefaultNamespace)
	config.Snapshotter = cmp.Or(config.Snapshotter, "overlayfs")
	config.Timeout = cmp.Or(config.Timeout, runtime.DefaultTimeout)
	if err := identifiers.Validate(config.Namespace); err != nil {
		return nil, runtime.Errorf(runtime.ErrInvalid, "CONTAINERD_NAMESPACE %q is malformed; use letters, digits, dots and dashes", config.Namespace)
	}
	var err error
	if config.Address, err = filepath.Abs(config.Address); err != nil {
		return nil, err
	}
	c, err := client.New(config.Address, client.WithDefaultNamespace(config.Namespace), client.WithDefaultRuntime(runcShim))
	if err != nil {
		return nil, runtime.Errorf(runtime.ErrInvalid, "the containerd address %q: %w", config.Address, err)
	}
	return &Backend{config: config, isDefault: isDefault, client: c}, nil
}

// IsDefault reports whether the daemon is the one at the usual socket, which nobody had to choose.
func (b *Backend) IsDefault() bool { return b.isDefault }

// Close ends the connection.
func (b *Backend) Close() error { return b.client.Close() }

// Name returns "containerd".
func (*Backend) Name() string { return "containerd" }

// Probe implements runtime.Backend.
func (b *Backend) Probe(ctx context.Context) (runtime.Engine, error) {
	if err := b.ping(ctx); err != nil {
		return runtime.Engine{}, err
	}
	return runtime.Engine{
		RootFolder: true,
		Secrets:    []string{b.config.Address, b.config.Address + ".ttrpc"},
		Lacks: map[runtime.Feature]string{
			runtime.OpenNet:     "containerd has no networks of its own; use --allow, or Docker",
			runtime.RelayEgress: "containerd has no networks of its own; use --egress auto",
			runtime.Uploads:     "it runs on this machine",
			runtime.StdioLink:   "its shim keeps stdin open after sbx has died",
		},
	}, nil
}

// ping succeeds without asking once the daemon has answered.
func (b *Backend) ping(ctx context.Context) error {
	if b.answered.Load() {
		return nil
	}
	// The client would wait for a socket to appear, and hide why it cannot connect.
	conn, err := new(net.Dialer).DialContext(ctx, "unix", b.config.Address)
	if errors.Is(err, fs.ErrPermission) {
		return runtime.Errorf(runtime.ErrUnavailable, "cannot reach containerd: permission denied at %s; run as root", b.config.Address)
	} else if err != nil {
		return b.failed("reach containerd", errdefs.ErrUnavailable)
	}
	conn.Close()
	ctx, cancel := context.WithTimeout(ctx, min(runtime.PingTimeout, b.config.Timeout))
	defer cancel()
	if _, err := b.client.Version(ctx); err != nil {
		return b.failed("reach containerd", errgrpc.ToNative(err))
	}
	b.answered.Store(true)
	return nil
}

func (b *Backend) deadline(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(namespaces.WithNamespace(ctx, b.config.Namespace), b.config.Timeout)
}

// failed translates the client's error for something that sbx tried to do.
func (b *Backend) failed(action string, err error) error {
	class := runtime.ErrUnavailable
	switch {
	case errdefs.IsCanceled(err):
		return context.Canceled
	case errdefs.IsDeadlineExceeded(err):
		return runtime.Errorf(class, "cannot %s: the daemon at %s did not answer in time; restart it, or raise SBX_ENGINE_TIMEOUT", action, b.config.Address)
	case errdefs.IsUnavailable(err):
		return runtime.Errorf(class, "cannot %s: no daemon answers at %s; start containerd, or point CONTAINERD_ADDRESS at one that runs", action, b.config.Address)
	}
	return runtime.Errorf(class, "cannot %s: %w", action, err)
}
