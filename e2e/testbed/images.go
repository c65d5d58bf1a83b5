//go:build linux

package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sbx/sbx/runtime/runtimetest"
)

// Images are the references in ImageArchive.
var Images = runtimetest.Images{
	Empty:   "images.test/empty:1",
	Busybox: "images.test/busybox:1",
	Musl:    "images.test/musl:1",
	Busy:    "images.test/busy:1",
}

// layerScript makes a tar file for each layer, from Debian's busybox-static and musl.
const layerScript = `
	mkdir -p empty busybox/bin musl/lib data/data
	cp /bin/busybox busybox/bin
	for tool in $(busybox --list); do [ $tool = busybox ] || ln -s busybox busybox/bin/$tool; done
	cp -L /lib/ld-musl-*.so.1 musl/lib
	echo seed >data/data/seed
	chmod 777 data/data
	for layer in empty busybox musl data; do tar -C $layer -cf $layer.tar .; done`

// ImageArchive returns a file that holds Images, as `docker save` would write it.
func (b *Bed) ImageArchive(t testing.TB) string {
	t.Helper()
	dir := filepath.Join(b.Dir, "images")
	archive := filepath.Join(dir, "all.tar")
	if os.Mkdir(dir, 0o755) != nil {
		return archive
	}
	script := exec.Command("sh", "-ec", layerScript)
	script.Dir = dir
	if out, err := script.CombinedOutput(); err != nil {
		t.Fatalf("make the layers (`make deps` installs what they need): %v\n%s", err, out)
	}
	all := map[name.Reference]v1.Image{}
	add := func(ref string, config v1.Config, layers ...string) {
		image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: goruntime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}})
		must(t, err)
		for _, file := range layers {
			layer, err := tarball.LayerFromFile(filepath.Join(dir, file+".tar"))
			must(t, err)
			image, err = mutate.AppendLayers(image, layer)
			must(t, err)
		}
		tag, err := name.NewTag(ref)
		must(t, err)
		all[tag] = image
	}
	add(Images.Empty, v1.Config{}, "empty")
	add(Images.Busybox, v1.Config{}, "busybox")
	add(Images.Musl, v1.Config{}, "busybox", "musl")
	add(Images.Busy, v1.Config{
		Entrypoint:  []string{"false"},
		User:        "1234",
		WorkingDir:  "/absent",
		Env:         []string{"FROM_IMAGE=yes", "LD_PRELOAD=/absent.so", "GOMAXPROCS=64"},
		Volumes:     map[string]struct{}{"/data": {}},
		Healthcheck: &v1.HealthConfig{Test: []string{"CMD", "/bin/touch", "/tmp/health"}, Interval: 50 * time.Millisecond},
	}, "busybox", "data")
	must(t, tarball.MultiRefWriteToFile(archive, all))
	return archive
}

// WithImages loads Images into the daemon and returns its target.
func (d *Docker) WithImages() runtimetest.Target {
	d.CLI("load", "--input", d.bed.ImageArchive(d.t))
	target := d.Target()
	target.Features.Images = &Images
	return target
}

// ToolImage imports an image of busybox and some of this machine's programs, and returns its reference.
func (d *Docker) ToolImage(programs ...string) string {
	const ref, script = "images.test/tools:1", `
		cp "$0/busybox.tar" "$0/tools.tar"
		for program; do which $program; ldd $(which $program) | grep -o '/[^ ]*'; done | sort -u | tar -rhf "$0/tools.tar" -T - 2>/dev/null`
	dir := filepath.Dir(d.bed.ImageArchive(d.t))
	if out, err := d.Command("sh", append([]string{"-ec", script, dir}, programs...)...).CombinedOutput(); err != nil {
		d.t.Fatalf("%v\n%s", err, out)
	}
	d.CLI("import", dir+"/tools.tar", ref)
	return ref
}
