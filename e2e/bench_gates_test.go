//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sbx/sbx/e2e/testbed"
	"github.com/sbx/sbx/runtime/docker"
	"github.com/sbx/sbx/sandbox"
)

func BenchmarkWarmAndGates(b *testing.B) {
	d := bed.Docker(b)
	d.WithImages()
	t := newTrack(b, d.Env()...)
	image := testbed.Images.Busybox
	hardened := fmt.Sprintf("docker run --rm --read-only --cap-drop ALL --security-opt no-new-privileges --pids-limit 512 --tmpfs /tmp --network none -v %s:/work -w /work", t.dir)
	t.sh(`"$0" create box --image $1; `+hardened+` --detach --name box $1 sleep 600; for i in $(seq 20); do echo "gates.g$i.run = 'true'"; done >sbx.toml`, image)
	defer t.sh(`"$0" rm box; docker rm --force box`)

	backend, err := docker.New(docker.Config{Host: "unix://" + d.Socket})
	if err != nil {
		b.Fatal(err)
	}
	defer backend.Close()
	runner := sandbox.Runner{Backend: backend, Guest: sandbox.GuestFile(bed.Bin("sbx")), Environ: t.env}
	box, err := runner.Create(b.Context(), sandbox.Policy{Workspace: t.dir, Image: image}, sandbox.Options{})
	if err != nil {
		b.Fatal(err)
	}
	defer box.Close()

	cli, peer := process("sbx exec", bed.Bin("sbx"), "exec", "box", "true"), process("docker exec", strings.Fields("docker exec box true")...)
	library := contestant{name: "the library's Exec", call: func() error {
		_, err := box.Exec(b.Context(), sandbox.Command{Args: []string{"true"}, Timeout: time.Minute})
		return err
	}}
	medians := t.race(61, cli, library, peer)
	t.compare(medians, cli, peer, 6)
	t.compare(medians, library, peer, 20)

	gates := process("20 gates, 2 at once", bed.Bin("sbx"), "gate", "--jobs", "2", "--image", image)
	runs := process("20 of docker run", "sh", "-c", "seq 20 | xargs -P 2 -n 1 "+hardened+" "+image+" sh -ec true")
	t.compare(t.race(7, gates, runs), gates, runs, 1.5)
}
