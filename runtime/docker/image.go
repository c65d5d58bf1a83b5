package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"
	"github.com/docker/docker/client"

	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/runtime"
)

// Image implements runtime.Backend.
func (b *Backend) Image(ctx context.Context, ref string, progress io.Writer) (runtime.Image, error) {
	if _, err := b.connect(ctx); err != nil {
		return runtime.Image{}, err
	}
	found, err := b.inspectImage(ctx, ref)
	if errdefs.IsNotFound(err) {
		if err := b.pull(ctx, ref, progress); err != nil {
			return runtime.Image{}, err
		}
		found, err = b.inspectImage(ctx, ref)
	}
	if err != nil {
		return runtime.Image{}, b.failed("look up the image "+ref, err)
	}
	result := runtime.Image{ID: found.ID}
	if found.Config != nil {
		result.Env, result.Volumes = found.Config.Env, slices.Sorted(maps.Keys(found.Config.Volumes))
	}
	return result, nil
}

func (b *Backend) inspectImage(ctx context.Context, ref string) (image.InspectResponse, error) {
	ctx, cancel := b.deadline(ctx)
	defer cancel()
	return b.client.ImageInspect(ctx, ref)
}

func (b *Backend) pull(ctx context.Context, ref string, progress io.Writer) error {
	auth, err := b.credentials(ref)
	if err != nil {
		return runtime.Errorf(runtime.ErrUnavailable, "cannot get the registry credentials for %s: %w", ref, err)
	}
	meter := images.NewProgress(progress, ref)
	err = b.follow(ctx, b.config.Timeout, meter.Update, func(ctx context.Context) (io.ReadCloser, error) {
		return b.client.ImagePull(ctx, ref, image.PullOptions{RegistryAuth: auth})
	})
	switch {
	case err == nil:
		meter.Done()
		return nil
	case ctx.Err() != nil, errors.Is(err, context.DeadlineExceeded), client.IsErrConnectionFailed(err):
		return b.failed("pull "+ref, err)
	}
	return runtime.PullError(ref, daemonsWords(err))
}

func (b *Backend) credentials(ref string) (string, error) {
	named, err := reference.ParseNormalizedNamed(ref)
	if err != nil {
		return "", err
	}
	auth, err := images.Credentials(b.config.Dir, reference.Domain(named))
	if err != nil {
		return "", err
	}
	return registry.EncodeAuthConfig(registry.AuthConfig{
		Username:      auth.Username,
		Password:      auth.Password,
		ServerAddress: auth.ServerAddress,
		IdentityToken: auth.IdentityToken,
		RegistryToken: auth.RegistryToken,
	})
}

func (b *Backend) importImage(ctx context.Context, archive *images.Archive) error {
	content := archive.Reader()
	defer content.Close()
	err := b.follow(ctx, b.config.Timeout, func(string, int64, int64) {}, func(ctx context.Context) (io.ReadCloser, error) {
		return b.client.ImageImport(ctx, image.ImportSource{Source: content, SourceName: "-"}, archive.Ref, image.ImportOptions{})
	})
	if err != nil {
		return fmt.Errorf("import %s: %w", archive.Ref, err)
	}
	return nil
}

// follow reads a transfer's progress to its end. It may take any time, but not fall silent.
func (b *Backend) follow(ctx context.Context, patience time.Duration, update func(layer string, done, total int64), begin func(context.Context) (io.ReadCloser, error)) (err error) {
	ctx, watchdog := runtime.Watch(ctx, patience)
	defer func() { err = watchdog.Stop(err) }()
	stream, err := begin(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	for decoder := json.NewDecoder(stream); ; watchdog.Feed() {
		var message struct {
			ID, Status     string
			ProgressDetail struct{ Current, Total int64 }
			ErrorDetail    *struct{ Message string }
		}
		switch err := decoder.Decode(&message); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case message.ErrorDetail != nil:
			return errors.New(message.ErrorDetail.Message)
		case message.Status == "Downloading":
			update(message.ID, message.ProgressDetail.Current, message.ProgressDetail.Total)
		}
	}
}
