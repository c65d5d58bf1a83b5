package containerd

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"github.com/distribution/reference"
	"github.com/opencontainers/image-spec/identity"
	"github.com/sirupsen/logrus"

	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/runtime"
)

// Image implements runtime.Backend. The ID that it returns is the image's top snapshot.
func (b *Backend) Image(ctx context.Context, ref string, progress io.Writer) (runtime.Image, error) {
	named, err := reference.ParseDockerRef(ref)
	if err != nil {
		return runtime.Image{}, runtime.Errorf(runtime.ErrInvalid, "--image %q: %w; containerd needs a name", ref, err)
	}
	found, err := b.lookUp(ctx, named.String())
	if errdefs.IsNotFound(err) {
		if err := b.pull(ctx, named, images.NewProgress(progress, ref)); err != nil {
			return runtime.Image{}, err
		}
		found, err = b.lookUp(ctx, named.String())
	}
	if err != nil {
		return runtime.Image{}, b.failed("look up the image "+ref, err)
	}
	return found, nil
}

func (b *Backend) lookUp(ctx context.Context, name string) (runtime.Image, error) {
	// Unpacking reports no progress, and takes minutes for a large image.
	unpacking, cancel := context.WithTimeout(namespaces.WithNamespace(ctx, b.config.Namespace), 10*b.config.Timeout)
	defer cancel()
	ctx, cancel = b.deadline(ctx)
	defer cancel()
	image, err := b.client.GetImage(ctx, name)
	if err != nil {
		return runtime.Image{}, err
	}
	spec, err := image.Spec(ctx)
	if err != nil {
		return runtime.Image{}, err
	}
	top := identity.ChainID(spec.RootFS.DiffIDs).String()
	if _, err = b.client.SnapshotService(b.config.Snapshotter).Stat(ctx, top); errdefs.IsNotFound(err) {
		err = image.Unpack(unpacking, b.config.Snapshotter)
	}
	return runtime.Image{ID: top, Digest: image.Target().Digest.String(), Env: spec.Config.Env}, err
}

func (b *Backend) pull(ctx context.Context, named reference.Named, meter *images.Progress) error {
	login, err := images.Credentials(b.config.DockerDir, reference.Domain(named))
	if err != nil {
		return runtime.Errorf(runtime.ErrUnavailable, "cannot get the registry credentials for %s: %w", named, err)
	}
	registry, _ := docker.DefaultHost(reference.Domain(named))
	authorizer := docker.NewDockerAuthorizer(docker.WithAuthCreds(func(host string) (user, secret string, _ error) {
		switch {
		case host != registry: // a redirect's target
			return "", "", nil
		case login.IdentityToken != "":
			return "", login.IdentityToken, nil
		}
		return login.Username, login.Password, nil
	}))
	resolver := docker.NewResolver(docker.ResolverOptions{
		Hosts: docker.ConfigureDefaultRegistries(docker.WithAuthorizer(authorizer), docker.WithPlainHTTP(docker.MatchLocalhost)),
	})

	// The client logs each failed attempt to standard error, and reports it again.
	quiet := logrus.New()
	quiet.SetOutput(io.Discard)
	ctx, watchdog := runtime.Watch(log.WithLogger(namespaces.WithNamespace(ctx, b.config.Namespace), logrus.NewEntry(quiet)), b.config.Timeout)
	var watching sync.WaitGroup
	watching.Go(func() { b.watchPull(ctx, watchdog, meter) })
	_, err = b.client.Pull(ctx, named.String(), client.WithResolver(resolver))
	stopped := ctx.Err() != nil
	err = watchdog.Stop(err)
	watching.Wait()
	switch {
	case err == nil:
		meter.Done()
		return nil
	case stopped:
		return b.failed("pull "+named.String(), err)
	}
	return runtime.PullError(named.String(), err.Error())
}

// watchPull reports progress until ctx ends.
func (b *Backend) watchPull(ctx context.Context, watchdog *runtime.Watchdog, meter *images.Progress) {
	arrived := map[string]int64{}
	for ticks := time.Tick(250 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		statuses, _ := b.client.ContentStore().ListStatuses(ctx)
		for _, status := range statuses {
			if status.Offset != arrived[status.Ref] {
				arrived[status.Ref] = status.Offset
				watchdog.Feed()
				meter.Update(status.Ref, status.Offset, status.Total)
			}
		}
	}
}
