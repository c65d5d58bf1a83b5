package docker

import (
	"archive/tar"
	"context"
	"fmt"
	"io"

	"github.com/docker/docker/api/types/build"

	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/runtime"
)

// Build implements runtime.Builder.
func (b *Backend) Build(ctx context.Context, recipe images.Recipe, again bool, progress io.Writer) (string, error) {
	var ids []string
	for _, ref := range recipe.Bases { // pulled here, with the user's credentials
		base, err := b.Image(ctx, ref, progress)
		if err != nil {
			return "", err
		}
		ids = append(ids, base.ID)
	}
	ref := recipe.Ref(ids)
	if _, err := b.inspectImage(ctx, ref); err == nil && !again {
		return ref, nil
	}

	fmt.Fprintf(progress, "sbx: building %s on %s, which is kept for later runs\n", ref, recipe.Bases[0])
	options := build.ImageBuildOptions{Tags: []string{ref}, BuildArgs: map[string]*string{}, NoCache: again, Remove: true, ForceRemove: true}
	for name, value := range recipe.Args {
		options.BuildArgs[name] = &value
	}
	files := images.Archive{Write: func(w *tar.Writer) error {
		if err := w.WriteHeader(&tar.Header{Name: "Dockerfile", Size: int64(len(recipe.Dockerfile)), Mode: 0o644}); err != nil {
			return err
		}
		_, err := io.WriteString(w, recipe.Dockerfile)
		return err
	}}.Reader()
	defer files.Close()
	// An install can say nothing for minutes.
	if err := b.follow(ctx, 10*b.config.Timeout, func(string, int64, int64) {}, func(ctx context.Context) (io.ReadCloser, error) {
		response, err := b.client.ImageBuild(ctx, files, options)
		return response.Body, err
	}); err != nil {
		return "", runtime.Errorf(runtime.ErrUnavailable, "%w; or build an image that has the agent yourself, and name it with --image", b.failed("build "+ref, err))
	}
	return ref, nil
}
