package images

import (
	"context"
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// BundleRepository is where a guest's image is looked for unless it has been pushed somewhere.
const BundleRepository = "sbx.invalid/guest"

// Bundle is a guest as an image, for a cluster.
type Bundle struct {
	Guest
	Tag  string // the same for the same build, on any machine
	Arch string
}

// Bundle describes the guest's image.
func (g Guest) Bundle() (Bundle, error) {
	program, err := elf.Open(filepath.Join(g.Dir, programName))
	if err != nil {
		return Bundle{}, err
	}
	defer program.Close()
	identity := program.Section(".note.go.buildid")
	if identity == nil { // a reproducible build may have none
		identity = program.Section(".text")
	}
	arch := map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}[program.Machine]
	if identity == nil || arch == "" {
		return Bundle{}, errors.New("the guest is no Go program for amd64 or arm64")
	}
	sum := sha256.New()
	_, err = io.Copy(sum, identity.Open())
	return Bundle{g, fmt.Sprintf("%.8x", sum.Sum(nil)), arch}, err
}

// Ref completes a repository with the bundle's tag. One that has a tag or a digest stays as it is.
func (b Bundle) Ref(repository string) string {
	if strings.ContainsAny(repository[strings.LastIndex(repository, "/")+1:], ":@") {
		return repository
	}
	return repository + ":" + b.Tag
}

func (b Bundle) image(repository string) (name.Tag, v1.Image, error) {
	tag, err := name.NewTag(b.Ref(repository))
	if err != nil {
		return tag, nil, fmt.Errorf("%w; write REGISTRY/NAME", err)
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return b.RelayImage().Reader(), nil }, tarball.WithCompressedCaching)
	if err != nil {
		return tag, nil, err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: b.Arch, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Entrypoint: b.Command(), User: "65534:65534"},
	})
	if err == nil {
		image, err = mutate.AppendLayers(image, layer)
	}
	return tag, image, err
}

// Export writes the image to a file as `docker save` would.
func (b Bundle) Export(repository, path string) error {
	tag, image, err := b.image(repository)
	if err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(tarball.Write(tag, image, file), file.Close())
}

// Push sends the image to a registry, with the login of the Docker configuration in configDir.
func (b Bundle) Push(ctx context.Context, repository, configDir string) error {
	tag, image, err := b.image(repository)
	if err != nil {
		return err
	}
	registry := tag.RegistryStr()
	if registry == name.DefaultRegistry {
		registry = authn.DefaultAuthKey
	}
	login, err := Credentials(configDir, registry)
	if err != nil {
		return err
	}
	auth := authn.FromConfig(authn.AuthConfig{Username: login.Username, Password: login.Password, IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken})
	if err := remote.Write(tag, image, remote.WithContext(ctx), remote.WithAuth(auth)); err != nil {
		return fmt.Errorf("cannot push %s; check its name, or sign in with `docker login`: %w", tag, err)
	}
	return nil
}
