//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"

	"github.com/sbx/sbx/e2e/testbed"
	"github.com/sbx/sbx/runtime/runtimetest"
)

// contestant is a whole process to be timed, or a call in this one.
type contestant struct {
	name string
	args []string
	call func() error

	before  func()               // untimed, ahead of each round
	measure func() time.Duration // set if it times itself
}

func process(name string, args ...string) contestant { return contestant{name: name, args: args} }

// track times contestants side by side and prints ratios.
type track struct {
	*testing.B
	dir   string
	env   []string
	table *tabwriter.Writer
}

func newTrack(b *testing.B, env ...string) *track {
	dir, err := os.MkdirTemp(bed.Dir, "bench")
	if err := errors.Join(err, os.Mkdir(dir+"/work", 0o755), os.Mkdir(dir+"/home", 0o755)); err != nil {
		b.Fatal(err)
	}
	t := &track{b, dir + "/work", append(env, "HOME="+dir+"/home", "PATH="+os.Getenv("PATH")), tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)}
	fmt.Fprintln(t.table, "\nsbx\tmedian\tpeer\tmedian\tratio\ttarget\t")
	b.Cleanup(func() { t.table.Flush() })
	return t
}

// race runs the contestants in turn, so that a slow moment hits all alike, and returns each one's median.
func (t *track) race(rounds int, contestants ...contestant) map[string]time.Duration {
	times := map[string][]time.Duration{}
	for range rounds + 1 {
		for _, c := range contestants {
			times[c.name] = append(times[c.name], t.time(c))
		}
	}
	medians := map[string]time.Duration{}
	for name, all := range times {
		medians[name] = slices.Sorted(slices.Values(all[1:]))[rounds/2] // the first round warms caches
	}
	return medians
}

func (t *track) time(c contestant) time.Duration {
	if c.before != nil {
		c.before()
	}
	if c.measure != nil {
		return c.measure()
	}
	var stderr strings.Builder
	if c.call == nil {
		cmd := exec.Command(c.args[0], c.args[1:]...)
		cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = t.dir, t.env, drain{}, &stderr
		c.call = cmd.Run
	}
	time.Sleep(50 * time.Millisecond) // the kernel finishes the last one's teardown
	began := time.Now()
	if err := c.call(); err != nil {
		t.Fatalf("%s: %v\n%s", c.name, err, &stderr)
	}
	return time.Since(began)
}

// drain reads a pipe in pieces as large as cat's, where io.Discard's would be the bottleneck.
type drain struct{}

func (drain) Write(p []byte) (int, error) { return len(p), nil }

func (d drain) ReadFrom(r io.Reader) (int64, error) {
	return io.CopyBuffer(struct{ io.Writer }{d}, struct{ io.Reader }{r}, make([]byte, 128<<10))
}

// compare adds a row. A target of 0 is for a peer that is only shown.
func (t *track) compare(medians map[string]time.Duration, ours, peer contestant, target float64) {
	ratio := float64(medians[peer.name]) / float64(medians[ours.name])
	verdict := "\t"
	if target > 0 {
		verdict = fmt.Sprintf("%.3gx\t%s", target, map[bool]string{true: "met", false: "MISSED"}[ratio >= target])
	}
	milliseconds := func(c contestant) float64 { return medians[c.name].Seconds() * 1000 }
	fmt.Fprintf(t.table, "%s\t%.1f ms\t%s\t%.1f ms\t%.2fx\t%s\n", ours.name, milliseconds(ours), peer.name, milliseconds(peer), ratio, verdict)
}

func sbxRun(name string, args ...string) contestant {
	return process(name, slices.Concat([]string{bed.Bin("sbx"), "run", "--allow", "a.test"}, args)...)
}

// srt is Anthropic's sandbox runtime with an allowlist. `make bench` installs it.
func (t *track) srt() contestant {
	const settings = `{"network": {"allowedDomains": ["a.test"], "deniedDomains": []}, "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}}`
	if err := os.WriteFile(t.dir+"/../srt.json", []byte(settings), 0o644); err != nil {
		t.Fatal(err)
	}
	return process("srt", "srt", "--settings", t.dir+"/../srt.json", "true")
}

func BenchmarkDocker(b *testing.B) {
	d := bed.Docker(b)
	d.WithImages()
	t := newTrack(b, d.Env()...)
	const hardened = "--rm --read-only --cap-drop ALL --security-opt no-new-privileges"
	worker := fmt.Sprintf("docker run %s --pids-limit 512 --tmpfs /tmp -v %s:/work -w /work", hardened, t.dir)
	image := testbed.Images.Busybox

	socket, relay := sbxRun("socket start", "true"), sbxRun("relay start", "--egress", "relay", "true")
	plain := process("docker run", strings.Fields(worker+" --network none "+image+" true")...)
	script := process("scripted relay", "sh", "-ec", fmt.Sprintf(`
		docker network create --internal bench
		docker run --detach --name bench %[1]s --pids-limit 64 %[3]s sleep 60
		docker network connect bench bench
		%[2]s --network bench %[3]s true
		docker rm --force bench
		docker network rm bench`, hardened, worker, image))
	srt := t.srt()
	floor := engineFloor(b, d)
	medians := t.race(31, socket, plain, srt, floor, relay, script)
	t.compare(medians, socket, plain, 2)
	t.compare(medians, socket, srt, 3)
	t.compare(medians, socket, script, 10)
	t.compare(medians, relay, script, 1.5)
	t.compare(medians, socket, floor, 0)

	const gibibyte = " dd if=/dev/zero bs=1M count=1024"
	bulk := sbxRun("1 GiB of stdout", strings.Fields("--image "+image+gibibyte)...)
	// Docker's default, which also writes the output to a log as JSON, is many times slower still.
	unlogged := process("docker run, no log", strings.Fields(worker+" --network none --log-driver none "+image+gibibyte)...)
	t.compare(t.race(5, bulk, unlogged), bulk, unlogged, 2)
	t.memory()
}

// engineFloor is the least that any client can cost: create, start and removal of
// a container with no network, mounts or output, with no process to start for it.
func engineFloor(b *testing.B, d *testbed.Docker) contestant {
	api, err := client.NewClientWithOpts(client.WithHost("unix://"+d.Socket), client.WithAPIVersionNegotiation())
	if err != nil {
		b.Fatal(err)
	}
	return contestant{name: "bare API calls", call: func() error {
		created, err := api.ContainerCreate(b.Context(),
			&container.Config{Image: testbed.Images.Busybox, Cmd: []string{"true"}, NetworkDisabled: true},
			&container.HostConfig{AutoRemove: true, ReadonlyRootfs: true, LogConfig: container.LogConfig{Type: "none"}}, nil, nil, "")
		if err != nil {
			return err
		}
		removed, _ := api.ContainerWait(b.Context(), created.ID, container.WaitConditionRemoved)
		if err = api.ContainerStart(b.Context(), created.ID, container.StartOptions{}); err == nil {
			<-removed
		}
		return err
	}}
}

// memory adds the peaks of sbx and its guest, read while both still run.
func (t *track) memory() {
	args := sbxRun("", "sh", "-c", "head -c 4G /dev/zero; cat /proc/1/status >&2; echo; read end").args
	var guest strings.Builder
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = t.dir, t.env, &guest
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	_, err := io.CopyN(io.Discard, stdout, 4<<30+1)
	host, readErr := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
	fmt.Fprintln(stdin)
	if err := errors.Join(err, readErr, cmd.Wait()); err != nil {
		t.Fatal(err)
	}
	sum := func(field string) float64 {
		return float64(runtimetest.StatusKiB(string(host), field)+runtimetest.StatusKiB(guest.String(), field)) / 1024
	}
	total := sum("VmHWM")
	fmt.Fprintf(t.table, "peak memory, 4 GiB through\t%.1f MiB\t\t\t\t50 MiB\t%s\n", total, map[bool]string{true: "met", false: "MISSED"}[total < 50])
	fmt.Fprintf(t.table, "of that, mapped code\t%.1f MiB\t\t\t\t\t\n", sum("RssFile"))
}

func BenchmarkContainerd(b *testing.B) {
	c := bed.StartContainerd(b, testbed.Options{})
	t := newTrack(b, c.Env()...)
	image := testbed.Images.Busybox
	host := sbxRun("containerd start", "--backend", "containerd", "true")
	named := sbxRun("the same, named image", "--backend", "containerd", "--image", image, "true")
	ctr := process("ctr run", "ctr", "run", "--rm", image, "bench", "true")
	medians := t.race(31, host, named, ctr)
	t.compare(medians, host, ctr, 1)
	t.compare(medians, named, ctr, 1)
}

func BenchmarkNative(b *testing.B) {
	t := newTrack(b)
	native, srt := sbxRun("native start", "--backend", "native", "true"), t.srt()
	bwrap := process("bwrap", strings.Fields("bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc true")...)
	medians := t.race(31, native, srt, bwrap)
	t.compare(medians, native, srt, 15)
	t.compare(medians, native, bwrap, 0)

	source := t.dir + "/empty.go"
	if err := errors.Join(os.WriteFile(source, []byte("package main\nfunc main() {}"), 0o644), exec.Command("go", "build", "-o", t.dir, source).Run()); err != nil {
		b.Fatal(err)
	}
	version, empty := process("sbx version", bed.Bin("sbx"), "version"), process("empty Go program", t.dir+"/empty")
	t.compare(t.race(101, version, empty), version, empty, 0.25)
}
