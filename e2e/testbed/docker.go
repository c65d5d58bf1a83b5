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

// Docker is a daemon that speaks the Engine API.
type Docker struct{ *Daemon }

// Docker returns the engine that DOCKER_HOST names, or else starts one.
func (b *Bed) Docker(t testing.TB) *Docker {
	if os.Getenv("DOCKER_HOST") != "" {
		return &Docker{&Daemon{Socket: filepath.Join(b.Dir, externalSocket), t: t, bed: b}}
	}
	return b.StartDocker(t, Options{})
}

const dockerFlags = `--host "unix://$PWD/engine.sock" --config-file "$PWD/daemon.json" --dns 127.0.0.1 ` +
	`--data-root "$PWD/data" --exec-root "$PWD/run" --pidfile "$PWD/pid"`

// StartDocker starts a daemon. Only one can run at a time.
func (b *Bed) StartDocker(t testing.TB, options Options) *Docker {
	t.Helper()
	return b.startEngine(t, options.apply(spyRuntime+`echo {} >daemon.json; exec dockerd --add-runtime "spy=$PWD/spy" `+dockerFlags))
}

// StartRootlessDocker starts a daemon as user, who gets an account and a tun device that only the daemon sees.
func (b *Bed) StartRootlessDocker(t testing.TB, user syscall.Credential) *Docker {
	t.Helper()
	return b.startEngine(t, Options{Setup: asAccount(user)}.apply(`echo {} >daemon.json
		exec $as rootlesskit --net slirp4netns --disable-host-loopback --copy-up /etc --copy-up /run --propagation rslave \
			sh -c 'rm -f /run/docker /run/containerd /run/xtables.lock; exec dockerd "$@"' sh `+dockerFlags))
}

// asAccount returns a script that sets $as to a command which runs another as user.
func asAccount(user syscall.Credential) string {
	return fmt.Sprintf(`
		echo tester:x:%[1]d:%[2]d::$PWD:/bin/sh | cat /etc/passwd - >passwd
		echo tester:200000:65536 >subids
		mknod -m 666 tun c 10 200
		mount --bind passwd /etc/passwd; mount --bind subids /etc/subuid; mount --bind subids /etc/subgid; mount --bind tun /dev/net/tun
		chown %[1]d .
		export HOME=$PWD XDG_RUNTIME_DIR=$PWD
		as="setpriv --reuid %[1]d --regid %[2]d --clear-groups"`, user.Uid, user.Gid)
}

// StartPodman starts Podman's Docker-compatible service as user.
func (b *Bed) StartPodman(t testing.TB, user syscall.Credential) *Docker {
	t.Helper()
	var options Options
	if user.Uid != 0 {
		options.Setup = asAccount(user)
	}
	return b.startEngine(t, options.apply(`
		printf '[containers]\ndefault_ulimits=["nofile=1024:1024", "nproc=30000:30000"]\n[engine]\ncgroup_manager="cgroupfs"\nevents_logger="file"\nruntime="runc"\n[network]\nnetwork_config_dir="%s/networks"\n' "$PWD" >containers.conf
		CONTAINERS_CONF=$PWD/containers.conf HOME=$PWD exec $as podman --root "$PWD/root" --runroot "$PWD/run" system service --time 0 "unix://$PWD/engine.sock"`))
}

func (b *Bed) startEngine(t testing.TB, script string) *Docker {
	t.Helper()
	d := &Docker{b.newDaemon(t)}
	d.script, d.answers = script, func() bool { return d.get("/version", new(any)) == nil }
	d.Start()
	return d
}

// Env selects the daemon.
func (d *Docker) Env() []string { return []string{"DOCKER_HOST=unix://" + d.Socket} }

// Command returns a client program, such as docker, set up for this daemon.
func (d *Docker) Command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Env = append(d.Env(), "PATH="+systemPath, "HOME="+d.bed.Dir)
	return cmd
}

// CLI runs the docker command and returns its output.
func (d *Docker) CLI(args ...string) string {
	d.t.Helper()
	return d.output(d.Command("docker", args...))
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
	target.Env, target.Leftovers = append(d.Env(), "SBX_BACKEND=docker"), d.Leftovers
	target.Metadata = func(runID string) string { return d.CLI("container", "inspect", "sbx-"+runID) }
	target.Features = runtimetest.Features{Transports: []string{"socket", "relay", "link"}, OpenNetwork: true, Limits: true}
	return target
}

// Target returns the part of a target that every backend shares.
func (b *Bed) Target() runtimetest.Target {
	return runtimetest.Target{Sbx: b.Bin("sbx"), Probe: b.Bin("probe"), Dir: b.Dir, Network: b.Network}
}
