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

	"github.com/sbx/sbx/images"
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
	add, write := packImages(t, dir, layerScript)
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
	write(archive)
	return archive
}

// packImages runs a script that makes layers in dir, and returns how to make images of them and write those to a file.
func packImages(t testing.TB, dir, script string, args ...string) (add func(ref string, config v1.Config, layers ...string), write func(path string)) {
	cmd := exec.Command("sh", append([]string{"-ec", script}, args...)...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("make the layers (`make deps` installs what they need): %v\n%s", err, out)
	}
	all := map[name.Reference]v1.Image{}
	return func(ref string, config v1.Config, layers ...string) {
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
	}, func(path string) { must(t, tarball.MultiRefWriteToFile(path, all)) }
}

const pauseImage = "images.test/pause:1"

// toolsScript makes a layer of the probe and the machine's own programs that the conformance suite uses.
const toolsScript = `
	mkdir -p tools/usr/bin tools/etc; cp "$0" tools/usr/bin
	programs="$(dpkg -L coreutils | grep bin/.) /bin/sh $(which bash grep sed awk find xargs cmp curl git getent hostname setsid)"
	cp -L --parents $(for file in $programs; do echo $file; ldd $file | grep -o '/[^ :]* ' || :; done | sort -u) tools
	cp -r --parents /usr/lib/locale/C.utf8 /usr/share/git-core tools
	tar -C tools -c . | gzip -1 >tools.tar; rm -r tools`

// clusterImages returns a file with what a cluster needs beside Images: what holds a Pod's namespaces,
// and in place of the default image one that has what the host image would.
func (b *Bed) clusterImages(t testing.TB) string {
	dir := filepath.Dir(b.ImageArchive(t))
	add, write := packImages(t, dir, toolsScript, b.Bin("probe"))
	add(pauseImage, v1.Config{Entrypoint: []string{"/bin/sleep", "infinity"}}, "busybox")
	add("docker.io/library/"+images.FallbackRef, v1.Config{}, "tools")
	write(dir + "/cluster.tar")
	return dir + "/cluster.tar"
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
