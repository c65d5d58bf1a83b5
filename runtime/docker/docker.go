// Package docker runs sandboxes through the Docker Engine API, version 1.41 or later.
package docker

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/versions"
	"github.com/docker/docker/client"

	"github.com/sbx/sbx/runtime"
)

const minAPIVersion = "1.41"

// Backend is a runtime.Backend for one daemon.
type Backend struct {
	config   Config
	endpoint endpoint
	client   *client.Client

	importing sync.Mutex

	mu     sync.Mutex
	daemon *daemon // set by the first probe that succeeds
}

// daemon is what a probe found.
type daemon struct {
	podman     bool
	rootless   bool
	pidsCgroup bool
	lacks      map[runtime.Feature]string
}

// New returns a backend without contacting the daemon. The caller must Close it.
func New(config Config) (*Backend, error) {
	config.Timeout = cmp.Or(config.Timeout, runtime.DefaultTimeout)
	b := &Backend{config: config}
	var err error
	if b.endpoint, err = config.endpoint(); err != nil {
		return nil, runtime.Errorf(runtime.ErrInvalid, "%w", err)
	}
	options, err := b.endpoint.clientOptions()
	if err == nil {
		b.client, err = client.NewClientWithOpts(append(options, client.WithVersion(config.APIVersion))...)
	}
	if err != nil {
		return nil, runtime.Errorf(runtime.ErrInvalid, "the Docker host %q: %w; write unix:///PATH, tcp://HOST:PORT or ssh://HOST", b.endpoint.host, err)
	}
	return b, nil
}

// IsDefault reports whether the daemon is the one at the usual socket, which nobody had to choose.
func (b *Backend) IsDefault() bool {
	return b.config.Host == "" && b.endpoint.host == client.DefaultDockerHost
}

// Close releases idle connections.
func (b *Backend) Close() error { return b.client.Close() }

// Name returns "docker".
func (*Backend) Name() string { return "docker" }

// Probe implements runtime.Backend.
func (b *Backend) Probe(ctx context.Context) (runtime.Engine, error) {
	found, err := b.connect(ctx)
	if err != nil {
		return runtime.Engine{}, err
	}
	engine := runtime.Engine{Remote: b.endpoint.socket() == "", Rootless: found.rootless, Unprivileged: found.rootless, Lacks: found.lacks}
	for _, path := range []string{b.endpoint.socket(), b.config.Dir, b.config.CertDir} {
		if absolute, err := filepath.Abs(path); path != "" && err == nil {
			engine.Secrets = append(engine.Secrets, absolute)
		}
	}
	return engine, nil
}

// connect settles the API version. Every method that calls the daemon calls it first.
func (b *Backend) connect(ctx context.Context) (*daemon, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.daemon != nil {
		return b.daemon, nil
	}
	ctx, cancel := context.WithTimeout(ctx, min(runtime.PingTimeout, b.config.Timeout))
	defer cancel()
	ping, err := b.client.Ping(ctx)
	if err != nil {
		return nil, b.failed("reach Docker", err)
	}
	b.client.NegotiateAPIVersionPing(ping)
	if ping.OSType == "windows" {
		return nil, runtime.Errorf(runtime.ErrUnsupported,
			"the daemon at %s runs Windows containers, which have no namespaces, seccomp or read-only root; switch it to Linux containers", b.endpoint.host)
	}
	if version := b.client.ClientVersion(); versions.LessThan(version, minAPIVersion) {
		return nil, runtime.Errorf(runtime.ErrUnsupported,
			"the daemon at %s is spoken to in API %s, and sbx needs %s; use Docker 20.10 or later", b.endpoint.host, version, minAPIVersion)
	}

	if b.daemon, err = b.identify(ctx, ping); err != nil {
		return nil, b.failed("ask Docker about itself", err)
	}
	return b.daemon, nil
}

// identify asks no more than it must, since the daemon runs other programs to answer either question.
func (b *Backend) identify(ctx context.Context, ping types.Ping) (*daemon, error) {
	found := &daemon{pidsCgroup: true, lacks: map[runtime.Feature]string{}}
	if ping.Experimental { // as Podman always claims to be
		version, err := b.client.ServerVersion(ctx)
		if err != nil {
			return nil, err
		}
		found.podman = slices.ContainsFunc(version.Components, func(c types.ComponentVersion) bool { return c.Name == "Podman Engine" })
	}
	if found.podman {
		found.lacks[runtime.RelayEgress] = "Podman cannot keep the host off an internal network; use --egress auto"
	}
	if ownedByRoot(b.endpoint.socket()) {
		return found, nil
	}
	info, err := b.client.Info(ctx)
	if err != nil {
		return nil, err
	}
	// Podman 4.3 does not say so, but its socket belongs to its user.
	found.rootless = slices.Contains(info.SecurityOptions, "name=rootless") || found.podman && b.endpoint.socket() != ""
	if found.rootless && info.CgroupDriver != "systemd" {
		const why = "this rootless engine has no cgroup; it needs cgroup v2 and a systemd user session"
		found.pidsCgroup, found.lacks[runtime.MemoryLimit], found.lacks[runtime.CPULimit] = false, why, why
	}
	return found, nil
}

func ownedByRoot(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Sys().(*syscall.Stat_t).Uid == 0
}

// deadline bounds one call to the daemon.
func (b *Backend) deadline(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, b.config.Timeout)
}

// failed translates the client's error for something that sbx tried to do.
func (b *Backend) failed(action string, err error) error {
	class, host := runtime.ErrUnavailable, b.endpoint.host
	switch {
	case errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, context.DeadlineExceeded):
		return runtime.Errorf(class, "cannot %s: the daemon at %s did not answer in time; restart it, or raise SBX_ENGINE_TIMEOUT", action, host)
	case errors.Is(err, fs.ErrPermission):
		return runtime.Errorf(class, "cannot %s: permission denied at %s; join the docker group, or use rootless Docker", action, host)
	case client.IsErrConnectionFailed(err) && b.endpoint.socket() != "":
		return runtime.Errorf(class, "cannot %s: no daemon answers at %s; start Docker, or point DOCKER_HOST at one that runs", action, host)
	case client.IsErrConnectionFailed(err):
		return runtime.Errorf(class, "cannot %s at %s; check DOCKER_HOST and its TLS settings: %w", action, host, err)
	case errdefs.IsInvalidArgument(err):
		class = runtime.ErrInvalid
	}
	return runtime.Errorf(class, "cannot %s: %s", action, daemonsWords(err))
}

func daemonsWords(err error) string {
	return strings.TrimPrefix(err.Error(), "Error response from daemon: ")
}
