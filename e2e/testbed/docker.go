//go:build linux

package testbed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sbx/sbx/runtime/runtimetest"
)

// systemPath is the PATH of engines and their tools.
const systemPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// externalSocket is where the socket of a contributor's own engine appears in the testbed.
const externalSocket = "external.sock"

func keepExternalSocket(dir string) error {
	host := os.Getenv("DOCKER_HOST")
	if host == "" {
		return nil
	}
	path, ok := strings.CutPrefix(host, "unix://")
	if !ok {
		return fmt.Errorf("DOCKER_HOST=%s is out of reach of the tests' namespace; name a unix:// socket, or unset it", host)
	}
	return bindFile(path, filepath.Join(dir, externalSocket))
}

// Docker is a daemon.
type Docker struct {
	Socket string
	// External is set for the engine that DOCKER_HOST names. It shares no namespace with the tests.
	External bool

	t       testing.TB
	bed     *Bed
	dir     string
	options DockerOptions
	daemon  *exec.Cmd
}

// DockerOptions say how a daemon differs from the usual one.
type DockerOptions struct {
	Flags []string
	// Setup is a shell script that runs first, in a mount namespace of the daemon's own.
	Setup string
}

// Docker returns the engine that DOCKER_HOST names, or else starts one.
func (b *Bed) Docker(t testing.TB) *Docker {
	if os.Getenv("DOCKER_HOST") != "" {
		return &Docker{Socket: filepath.Join(b.Dir, externalSocket), External: true, t: t, bed: b}
	}
	return b.StartDocker(t, DockerOptions{})
}

// StartDocker starts a daemon for the rest of the test. Only one can run at a time.
func (b *Bed) StartDocker(t testing.TB, options DockerOptions) *Docker {
	t.Helper()
	dir, err := os.MkdirTemp(b.Dir, "d")
	must(t, err)
	must(t, os.Chmod(dir, 0o755))
	must(t, os.WriteFile(dir+"/daemon.json", []byte("{}"), 0o644))
	d := &Docker{Socket: dir + "/docker.sock", t: t, bed: b, dir: dir, options: options}
	t.Cleanup(d.Stop)
	d.Start()
	return d
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Start starts the daemon, again if it was stopped, and waits until it answers.
func (d *Docker) Start() {
	d.t.Helper()
	log, err := os.Create(d.dir + "/log")
	must(d.t, err)
	defer log.Close()
	args := append([]string{
		"sh", "-ec", d.options.Setup + "\n" + `exec dockerd "$@"`, "sh", "--host", "unix://" + d.Socket, "--config-file", d.dir + "/daemon.json",
		"--data-root", d.dir + "/data", "--exec-root", d.dir + "/run", "--pidfile", d.dir + "/pid", "--dns", "127.0.0.1",
	}, d.options.Flags...)
	if d.options.Setup != "" {
		args = append([]string{"unshare", "--mount"}, args...)
	}
	d.daemon = exec.Command(args[0], args[1:]...)
	d.daemon.Env, d.daemon.Stdout, d.daemon.Stderr = []string{systemPath}, log, log
	must(d.t, d.daemon.Start())

	for deadline := time.Now().Add(time.Minute); d.get("/version", new(any)) != nil; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			text, _ := os.ReadFile(log.Name())
			d.t.Fatalf("dockerd did not start (`make deps` installs it):\n%s", text)
		}
	}
	must(d.t, os.Chmod(d.Socket, 0o666)) // for the ordinary user
}

// Signal signals the daemon.
func (d *Docker) Signal(signal syscall.Signal) { must(d.t, d.daemon.Process.Signal(signal)) }

// Stop ends the daemon and its containers.
func (d *Docker) Stop() {
	if d.daemon.ProcessState == nil {
		d.Signal(syscall.SIGCONT)
		d.Signal(syscall.SIGTERM)
		_ = d.daemon.Wait()
	}
}

// Env selects the daemon.
func (d *Docker) Env() []string { return []string{"DOCKER_HOST=unix://" + d.Socket} }

// Command returns a client program, such as docker, set up for this daemon.
func (d *Docker) Command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Env = append(d.Env(), systemPath, "HOME="+d.bed.Dir)
	return cmd
}

// CLI runs the docker command and returns its output.
func (d *Docker) CLI(args ...string) string {
	d.t.Helper()
	out, err := d.Command("docker", args...).CombinedOutput()
	if err != nil {
		d.t.Fatalf("docker %q: %v\n%s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (d *Docker) get(path string, into any) error {
	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", d.Socket) },
	}}
	resp, err := client.Get("http://docker" + path)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	return json.NewDecoder(resp.Body).Decode(into)
}

// Leftovers lists the containers, networks and volumes that carry a run's label.
func (d *Docker) Leftovers(runID string) (names []string) {
	filter := "filters=" + url.QueryEscape(`{"label": {"sbx.run=`+runID+`": true}}`)
	type object struct {
		Name  string
		Names []string
	}
	var containers, networks []object
	var volumes struct{ Volumes []object }
	if err := errors.Join(d.get("/containers/json?all=1&"+filter, &containers), d.get("/networks?"+filter, &networks), d.get("/volumes?"+filter, &volumes)); err != nil {
		return []string{err.Error()}
	}
	for _, o := range slices.Concat(containers, networks, volumes.Volumes) {
		names = append(names, o.Name+strings.Join(o.Names, ""))
	}
	return names
}

// Target describes the daemon to the conformance suite. It has no images yet.
func (d *Docker) Target() runtimetest.Target {
	target := d.bed.Target()
	target.Env, target.Leftovers = d.Env(), d.Leftovers
	target.Metadata = func(runID string) string { return d.CLI("container", "inspect", "sbx-"+runID) }
	target.Features = runtimetest.Features{Transports: []string{"socket", "relay", "link"}, OpenNetwork: true, Limits: true}
	return target
}

// Target returns the part of a target that every backend shares.
func (b *Bed) Target() runtimetest.Target {
	return runtimetest.Target{Sbx: b.Bin("sbx"), Probe: b.Bin("probe"), Dir: b.Dir, Network: b.Network}
}
