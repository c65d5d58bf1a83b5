//go:build linux

package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sbx/sbx/e2e/testbed"
	"github.com/sbx/sbx/runtime/runtimetest"
)

// story is a case that is particular to Docker.
type story func(w *runtimetest.World, d *testbed.Docker)

func tell(t *testing.T, d *testbed.Docker, stories map[string]story) {
	target := d.WithImages()
	for _, name := range slices.Sorted(maps.Keys(stories)) {
		t.Run(name, func(t *testing.T) { stories[name](runtimetest.NewWorld(t, target), d) })
	}
}

func TestDocker(t *testing.T) {
	tell(t, bed.StartDocker(t, testbed.Options{}), map[string]story{
		"relay topology":      relayTopology,
		"engine socket":       engineSocket,
		"another runtime":     anotherRuntime,
		"relay killed":        relayKilled,
		"container killed":    containerKilled,
		"gc by label":         gcByLabel,
		"volume in workspace": volumeInWorkspace,
		"across a VM":         acrossVM,
		"no socket":           noSocket,
		"fixture services":    fixtureServices,
		"contexts and TLS":    contextsAndTLS,
		"library":             library,
		"a real Go project":   realGoProject,
		"daemon frozen":       daemonFrozen,
		"daemon restarted":    daemonRestarted,
	})
}

func relayTopology(w *runtimetest.World, d *testbed.Docker) {
	r := w.Pause("", "", "--allow", "a.test", "--egress", "relay")
	name := "sbx-" + w.RunID()
	w.Equal("the network", d.CLI("network", "inspect", "-f", "{{.Internal}} {{len .Containers}}", name), "true 2")
	w.Equal("the worker's networks", d.CLI("container", "inspect", "-f", "{{len .NetworkSettings.Networks}}", name), "1")
	w.Equal("the relay", d.CLI("inspect", "-f",
		"{{len .NetworkSettings.Networks}} {{.Config.User}} {{with .HostConfig}}{{.ReadonlyRootfs}} {{.PidsLimit}}{{end}} {{len .Mounts}}", name+"-relay"),
		"2 65534:65534 true 64 0")
	var relay struct{ Pid int }
	w.Must(json.Unmarshal([]byte(d.CLI("inspect", "-f", "{{json .State}}", name+"-relay")), &relay))
	w.Contains(w.Read(fmt.Sprintf("/proc/%d/status", relay.Pid)), "NoNewPrivs:\t1", "Seccomp:\t2", "CapBnd:\t0000000000000000")

	// The proxy listens on the bridge's address alone, and the relay uses it.
	listening, err := exec.Command("sh", "-c", fmt.Sprintf("ss -Hltnp | awk '/pid=%d,/ { print $4 }'", r.Process.Pid)).Output()
	w.Must(err)
	proxy := strings.TrimSpace(string(listening))
	host, _, err := net.SplitHostPort(proxy)
	w.Must(err)
	w.Equal("the proxy's address", host, d.CLI("inspect", "-f", "{{.NetworkSettings.Networks.bridge.Gateway}}", name+"-relay"))

	for _, header := range []string{"", "Proxy-Authorization: Bearer " + rand.Text() + "\r\n"} {
		conn, err := net.Dial("tcp", proxy)
		w.Must(err)
		fmt.Fprintf(conn, "CONNECT a.test:443 HTTP/1.1\r\n%s\r\n", header)
		answer, _ := io.ReadAll(conn)
		conn.Close()
		w.Contains(string(answer), http.StatusText(http.StatusProxyAuthRequired))
	}
	w.Clean(r.Finish())
}

func engineSocket(w *runtimetest.World, d *testbed.Docker) {
	w.Mkdir("../run")
	w.Must(os.Link(d.Socket, w.Path("../run/engine.sock")))
	ping := []string{"--read", "../run", "curl", "-s", "--unix-socket", "../run/engine.sock", "docker/_ping"}
	w.Equal("a socket that sbx does not know", w.Run(ping...).Stdout, "OK")
	w.Setenv("DOCKER_HOST", "unix://"+w.Path("../run/engine.sock"))
	w.Equal("the engine's socket", w.Run(ping...).Stdout, "")
}

func anotherRuntime(w *runtimetest.World, d *testbed.Docker) { checkSpyRuntime(w, d.Daemon) }

func checkSpyRuntime(w *runtimetest.World, d *testbed.Daemon) {
	w.Lacks(d.Spied(), "create")
	w.Clean(w.Run("--runtime", "spy", "true"))
	w.Contains(d.Spied(), "create")
	w.Refused(w.Run("--runtime", "absent", "true"), "absent")
}

func relayKilled(w *runtimetest.World, d *testbed.Docker) {
	r := w.Pause("", "", "--allow", "a.test", "--egress", "relay")
	d.CLI("kill", "sbx-"+w.RunID()+"-relay")
	o := r.Await()
	w.Ended(o, "lost", 125)
	w.Contains(o.Stderr, "relay")
	w.Equal("left", d.Leftovers(o.RunID), []string(nil))
}

func containerKilled(w *runtimetest.World, d *testbed.Docker) {
	r := w.Pause("", "")
	d.CLI("kill", "sbx-"+w.RunID())
	w.Ended(r.Await(), "lost", 125)
}

func gcByLabel(w *runtimetest.World, d *testbed.Docker) {
	id := w.Crash("--allow", "a.test", "--egress", "relay", "--image", testbed.Images.Busy)
	owner := d.CLI("network", "inspect", "-f", `{{index .Labels "sbx.owner"}}`, "sbx-"+id)
	scratch := w.Scratch()[0]
	create := func(name, run, owner string) string {
		d.CLI("create", "--name", name, "--label", "sbx.run="+run, "--label", "sbx.owner="+owner, testbed.Images.Busybox, "true")
		return name
	}
	create("sbx-neverstart", "neverstart", owner)
	spared := []string{
		create("from-a-committed-image", id, owner),
		create("sbx-otherhosts", "otherhosts", "v1-1-1-1-1-1"),
		create("sbx-newerlabel", "newerlabel", "v2-"+owner),
		create("sbx-pathinside", "../../../..", owner),
	}
	w.Eventually(10*time.Second, "the containers to go by themselves", func() bool { return len(d.Leftovers(id)) == 3 })

	want := []string{"container sbx-neverstart", "network sbx-" + id, "scratch " + scratch, "volume sbx-" + id + "-0"}
	w.Equal("the dry run", w.GC("--dry-run"), want)
	w.Equal("removed", w.GC(), want)
	w.Equal("a second time", w.GC(), []string(nil))
	w.Equal("spared", strings.Fields(d.CLI(append([]string{"rm", "--volumes"}, spared...)...)), spared)
}

func volumeInWorkspace(w *runtimetest.World, d *testbed.Docker) {
	load := d.Command("docker", "import", "--change", "VOLUME "+w.Path("modules"), filepath.Dir(bed.ImageArchive(w))+"/busybox.tar", "nested")
	w.Must(load.Run())
	w.Refused(w.Run("--image", "nested", "true"), "volume", w.Path("modules"))
	w.Equal("a placeholder exists", w.Exists("modules"), false)
	w.Mkdir("modules")
	w.Clean(w.Run("--image", "nested", "--write", "modules", "true"))
}

// pretendVM makes sbx believe that the engine runs on another kernel.
func pretendVM(w *runtimetest.World) {
	w.Write("../boot_id", "another kernel")
	wrap(w, "--mount", "mount --bind "+w.Path("../boot_id")+` /proc/sys/kernel/random/boot_id; exec "$@"`)
}

func acrossVM(w *runtimetest.World, _ *testbed.Docker) {
	pretendVM(w)
	w.Write("../in/data", "data")
	w.Equal("output", w.Clean(w.Sh("cat ../in/data; touch new", "--read", "../in")), "data")
}

// noSocket has a guest that cannot connect to the host, as in a VM or under gVisor.
func noSocket(w *runtimetest.World, d *testbed.Docker) {
	w.Env = append(w.Env, "DOCKER_HOST=tcp://"+intercept(w, d, nil, func(r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/start") {
			sockets, _ := filepath.Glob(w.Path("~/.local/state/sbx/scratch/*/sbx/link"))
			for _, socket := range sockets {
				w.Must(os.Remove(socket))
			}
		}
	}))
	o := w.Sh("cat; curl -s http://b.test", "--allow", "a.test")
	w.Contains(o.Stdout, "denied b.test")
	w.Equal("transport", o.Egress, "relay")
	w.Equal("output", w.Clean(w.Run("echo", "over stdio")), "over stdio")
	w.Refused(w.Run("--allow", "a.test", "--egress", "socket", "true"), "--egress auto")
}

func daemonFrozen(w *runtimetest.World, d *testbed.Docker) { checkFrozen(w, d.Daemon) }

func checkFrozen(w *runtimetest.World, d *testbed.Daemon) {
	w.Setenv("SBX_ENGINE_TIMEOUT", "2s")
	r := w.Pause("", "echo finished", "--allow", "a.test", "--egress", "socket")
	d.Signal(syscall.SIGSTOP)
	during, before := r.Finish(), w.Start("true").Finish()
	d.Signal(syscall.SIGCONT)

	w.Ended(during, "exited", 0)
	w.Contains(during.Stderr, "did not answer", "sbx gc")
	w.Refused(before, "did not answer")
	w.GC()
	w.Equal("left", w.Leftovers(during.RunID), []string(nil))
}

func daemonRestarted(w *runtimetest.World, d *testbed.Docker) {
	r := w.Pause("", "", "--allow", "a.test", "--egress", "relay")
	d.Stop()
	o := r.Await()
	d.Start()
	w.Ended(o, "lost", 125)
	w.GC()
	w.Equal("left", d.Leftovers(o.RunID), []string(nil))
}

// TestUnsharedPaths has a daemon that sees only part of the host.
func TestUnsharedPaths(t *testing.T) {
	unshared := filepath.Join(bed.Dir, "unshared")
	d := bed.StartDocker(t, testbed.Options{Setup: fmt.Sprintf(`
		mkdir -p %[1]s; mount -t tmpfs tmpfs %[1]s; mkdir %[1]s/empty-there %[1]s/empty-here
		mkdir -p %[1]s/go/pkg/mod %[1]s/jdk/bin`, unshared)})
	tell(t, d, map[string]story{
		"workspace": func(w *runtimetest.World, _ *testbed.Docker) {
			w.Write(unshared+"/absent-there/file", "")
			w.Write(unshared+"/empty-there/file", "")
			w.Mkdir(unshared + "/empty-here")
			w.Must(os.Chtimes(unshared+"/empty-here", time.Time{}, time.Now().Add(-time.Hour)))
			for range 2 {
				for _, dir := range []string{"/absent-there", "/empty-there", "/empty-here"} {
					w.Refused(w.Run("-C", unshared+dir, "true"), unshared+dir, "Colima", "Docker Desktop", "sidecar")
					w.Refused(w.Run("--read", unshared+dir, "true"), unshared+dir)
				}
				pretendVM(w)
			}
		},
		"scratch": func(w *runtimetest.World, _ *testbed.Docker) {
			w.Setenv("XDG_STATE_HOME", unshared+"/state")
			w.Refused(w.Run("true"), unshared+"/state", "SBX_SCRATCH")
			w.Setenv("SBX_SCRATCH", w.Path("../scratch"))
			w.Clean(w.Run("true"))
		},
		"module cache": func(w *runtimetest.World, _ *testbed.Docker) {
			w.Write(unshared+"/go/pkg/mod/cache/download/list", "")
			w.Setenv("GOPATH", unshared+"/go")
			w.Equal("GOMODCACHE", w.Clean(w.Sh("echo ${GOMODCACHE-unset}", "--caches", "go")), "unset")
		},
		"upload": func(w *runtimetest.World, d *testbed.Docker) { upload(w, d, unshared) },
		"an upload outlasts sbx": func(w *runtimetest.World, d *testbed.Docker) {
			interruptedUpload(w, d, unshared, func(r *runtimetest.Running) {
				w.Must(r.Process.Kill())
				r.Await()
				w.Equal("another backend's gc", w.GC("--backend", "native"), []string(nil))
				w.Contains(w.Host("sbx gc 2>&1"), "are kept")
			})
		},
		"an upload outlasts its sandbox": func(w *runtimetest.World, d *testbed.Docker) {
			interruptedUpload(w, d, unshared, func(r *runtimetest.Running) {
				d.CLI("kill", "sbx-"+w.RunID())
				w.Ended(r.Await(), "lost", 125)
			})
		},
		"host image": func(w *runtimetest.World, d *testbed.Docker) {
			w.Write(unshared+"/jdk/bin/java", "")
			w.Write(unshared+"/jdk/release", "")
			w.Setenv("PATH", unshared+"/jdk/bin:/usr/bin")
			w.Refused(w.Run("--image", "host", "true"), unshared+"/jdk", "--image")
			d.CLI("tag", testbed.Images.Musl, "alpine:3")
			w.Contains(w.Clean(w.Run("ls", "/lib")), "ld-musl")
		},
	})
}

// upload has a daemon over TCP that sees none of the files.
func upload(w *runtimetest.World, d *testbed.Docker, unshared string) {
	w.Setenv("DOCKER_HOST", "tcp://"+intercept(w, d, nil, func(*http.Request) {}))
	w.Setenv("SBX_SCRATCH", unshared+"/scratch")
	w.Workspace = unshared + "/remote/work"
	w.Write("../in/data", "data")
	w.Write("../in/secret", "hush")
	w.Write("ci/gate", "")
	w.Project()
	w.Refused(w.Run("true"), "--workspace-mode overlay")
	flags := []string{"--image", d.ToolImage("git", "cksum", "curl"), "--read", "../in", "--hide", "../in/secret", "--protect", "ci/gate"}
	w.Refused(w.Run(append(flags, "--workspace-mode", "overlay", "--write", w.Home, "true")...), "cannot be written")

	r := w.Pause("", "cat ../in/*; curl -s http://b.test; echo x 2>/dev/null >ci/gate || touch late; exec sleep 60",
		append(flags, "--workspace-mode", "overlay", "--allow", "a.test", "--timeout", "2s")...)
	volume := d.CLI("volume", "ls", "--filter", "label=sbx.run="+w.Host("sbx ls | awk 'NR == 2 {print $2}'"), "--format", "{{.Mountpoint}}")
	w.Equal("uploaded", w.Host("cd "+volume+"; grep -rlx hush . || :; cat */data"), "data")
	o := r.Finish()
	w.Ended(o, "timeout", 124)
	w.Contains(o.Stdout, "data", "denied b.test")
	w.Contains(w.Host("sbx diff --stat; sbx discard"), "late", "1 file changed")
	w.Equal("left", w.Leftovers(o.RunID), []string(nil))
	w.CheckOverlay(flags...)
}

// interruptedUpload ends a run on such a daemon before its changes have come back.
func interruptedUpload(w *runtimetest.World, d *testbed.Docker, unshared string, interrupt func(*runtimetest.Running)) {
	w.Workspace = unshared + "/" + filepath.Base(w.Root) + "/work"
	w.Write("host", "before")
	w.Write("same-size", "before")
	w.Project()
	r := w.Pause(runtimetest.Edits+"; ln a twin; printf behind >same-size; git add -A; git commit -qm edits; { "+runtimetest.Listing+"; } >seen", "",
		"--image", d.ToolImage("git", "cksum", "curl"), "--workspace-mode", "overlay")
	id := w.RunID()
	w.Write("host", "during")
	interrupt(r)
	w.Host("sbx apply")
	w.Equal("the host's edit, and its secret", []string{w.Read("host"), w.Read("holds-secret/.env")}, []string{"during", "hush\n"})
	w.Equal("the files", w.Host("printf before >host; : >holds-secret/.env; { "+runtimetest.Listing+"; } | grep -v seen"), w.Host("grep -v seen seen"))
	w.Equal("the commit, and what is left", []any{w.Host("git log -1 --format=%s"), w.Leftovers(id)}, []any{"edits", []string(nil)})
	w.Sound()
}
