//go:build linux

package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/sbx/sbx/e2e/testbed"
	"github.com/sbx/sbx/runtime/native"
	"github.com/sbx/sbx/runtime/runtimetest"
	"github.com/sbx/sbx/sandbox"
)

// usualSockets puts engines where sbx looks when nothing is set, in the testbed's own /run.
func usualSockets(w *runtimetest.World, sockets map[string]string) {
	for path, socket := range sockets {
		w.Symlink(socket, path)
		w.Cleanup(func() { w.Must(os.Remove(path)) })
	}
}

const (
	usualDocker     = "/run/docker.sock"
	usualContainerd = "/run/containerd/containerd.sock"
)

func TestAuto(t *testing.T) {
	d, c := bed.StartDocker(t, testbed.Options{}), bed.StartContainerd(t, testbed.Options{})
	world := func(t *testing.T, sockets map[string]string) *runtimetest.World {
		target := bed.Native(ordinaryUser)
		target.Env = nil
		w := runtimetest.NewWorld(t, target)
		usualSockets(w, sockets)
		return w
	}
	picks := func(w *runtimetest.World, backend string, flags ...string) {
		w.Helper()
		o := w.Sh("true", flags...)
		w.Clean(o)
		w.Equal("the backend", o.Backend, backend)
	}

	t.Run("nothing but the kernel", func(t *testing.T) {
		w := world(t, nil)
		picks(w, "native")
		w.Refused(w.Run("--memory", "1g", "true"), "--memory", "systemd-run")
		w.Refused(w.Run("--runtime", "runsc", "true"), "--runtime")
	})
	t.Run("containerd alone", func(t *testing.T) {
		w := world(t, map[string]string{usualContainerd: c.Socket})
		picks(w, "containerd")
		picks(w, "native", "--backend", "native")
		w.Refused(w.Run("--network", "open", "true"), "--network open")
		w.Setenv("CONTAINERD_ADDRESS", "/absent.sock")
		w.Refused(w.Run("true"), "/absent.sock")
	})
	t.Run("all three", func(t *testing.T) {
		w := world(t, map[string]string{usualDocker: d.Socket, usualContainerd: c.Socket})
		picks(w, "docker")
		w.Setenv("SBX_BACKEND", "containerd")
		picks(w, "containerd")
		picks(w, "docker", "--backend", "auto")

		// gc looks everywhere.
		id := w.Crash()
		w.Setenv("SBX_BACKEND", "")
		w.Contains(fmt.Sprint(w.GC()), "container sbx-"+id)

		w.Setenv("DOCKER_HOST", "unix:///absent.sock")
		w.Refused(w.Run("true"), "/absent.sock")
	})

	t.Run("doctor", func(t *testing.T) {
		w := world(t, map[string]string{usualDocker: d.Socket})
		out, err := w.Command("doctor", "--json").Output()
		w.Must(err)
		var report struct {
			Default  string
			Backends []struct {
				Name   string
				OK     bool
				Checks []struct{ Status string }
			}
		}
		w.Must(json.Unmarshal(out, &report))
		summary := []string{report.Default}
		for _, backend := range report.Backends {
			checks := fmt.Sprint(backend.Checks)
			summary = append(summary, fmt.Sprint(backend.Name, " ", backend.OK, " ", strings.Count(checks, "ok"), "/", len(backend.Checks)))
		}
		w.Equal("the report", summary, []string{"docker", "docker true 11/11", "containerd false 0/1", "native true 7/11"})

		out, err = w.Command("doctor", "--backend", "containerd").Output()
		w.Contains(fmt.Sprint(string(out), err), "containerd does not work", "start containerd", "exit status 1")
		left, _ := filepath.Glob(bed.Dir + "/cache-*/sbx-doctor*")
		w.Equal("left", left, []string(nil))
	})
}

func TestContainerd(t *testing.T) {
	unshared := bed.Dir + "/unshared-containerd"
	c := bed.StartContainerd(t, testbed.Options{Setup: fmt.Sprintf("mkdir -p %[1]s; mount -t tmpfs tmpfs %[1]s; mkdir %[1]s/empty-there", unshared)})
	run := func(name string, story func(*runtimetest.World)) {
		t.Run(name, func(t *testing.T) { story(runtimetest.NewWorld(t, c.Target())) })
	}
	run("another runtime", func(w *runtimetest.World) { checkSpyRuntime(w, c.Daemon) })
	run("a snapshot is collected by its lease", func(w *runtimetest.World) {
		id := w.Crash("--image", testbed.Images.Busybox)
		w.Contains(fmt.Sprint(w.GC()), "container sbx-"+id, "lease sbx-"+id)
		w.Equal("left", w.Leftovers(id), []string(nil))
	})
	run("unshared paths", func(w *runtimetest.World) {
		for _, dir := range []string{"/absent-there", "/empty-there"} {
			w.Write(unshared+dir+"/file", "")
			w.Refused(w.Run("-C", unshared+dir, "true"), "cannot see", unshared+dir)
		}
		w.Setenv("SBX_SCRATCH", unshared+"/scratch")
		w.Refused(w.Run("true"), "cannot see", "SBX_SCRATCH")
	})
	run("task killed", func(w *runtimetest.World) {
		r := w.Pause("", "")
		c.CLI("tasks", "kill", "--signal", "KILL", "sbx-"+w.RunID())
		w.Ended(r.Await(), "lost", 125)
	})
	run("daemon frozen", func(w *runtimetest.World) { checkFrozen(w, c.Daemon) })
	run("daemon restarted", func(w *runtimetest.World) {
		r := w.Pause("", "echo finished")
		c.Stop()
		o := r.Finish()
		c.Start()
		w.Ended(o, "exited", 0) // its shim outlives the daemon
		w.Contains(o.Stderr, "no daemon answers", "sbx gc")
		w.GC()
		w.Equal("left", w.Leftovers(o.RunID), []string(nil))
	})
}

// wrap makes sbx start through a shell script, in which "$@" is sbx with its arguments.
func wrap(w *runtimetest.World, unshare, script string) {
	path := w.Path("../" + rand.Text())
	w.Write(path+".inner", script)
	w.Write(path, fmt.Sprintf("#!/bin/sh\nexec unshare %s sh -e %s.inner %s \"$@\"", unshare, path, w.Sbx))
	w.Sbx = path
}

func TestNative(t *testing.T) {
	run := func(name string, caller syscall.Credential, story func(*runtimetest.World)) {
		t.Run(name, func(t *testing.T) { story(runtimetest.NewWorld(t, bed.Native(caller))) })
	}
	root := syscall.Credential{}
	run("root with no cgroup is refused", root, func(w *runtimetest.World) {
		wrap(w, "--mount", `mount -t tmpfs -o ro tmpfs /sys/fs/cgroup; exec "$@"`)
		w.Refused(w.Run("true"), "root", "pids cgroup")
	})
	run("no user namespaces", root, func(w *runtimetest.World) {
		wrap(w, "--user --map-root-user", `echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"`) // in that namespace alone
		w.Refused(w.Run("true"), "sysctl user.max_user_namespaces")
	})
	run("a noexec scratch folder", root, func(w *runtimetest.World) {
		w.Mkdir("../scratch")
		w.Setenv("SBX_SCRATCH", w.Path("../scratch"))
		wrap(w, "--mount", `mount -t tmpfs -o noexec tmpfs "$SBX_SCRATCH"; exec "$@"`)
		w.Refused(w.Run("true"), "noexec")
	})
	run("nothing of the caller's leaks in", root, func(w *runtimetest.World) {
		w.Write("~/secret", "hush")
		wrap(w, "", `exec "$@" 7<~/secret`)
		w.Equal("descriptors", w.Clean(w.Sh("cd /proc/$$/fd; echo *")), "0 1 2 3")
		w.Equal("what uid 0 can change", w.Clean(w.Sh(`for c in 'chmod 666 /dev/null' 'test -w /proc/sys/kernel/core_pattern' 'test -w /sys/fs/cgroup/pids/pids.max' 'ls /.sbx-host'; do
			! $c 2>/dev/null || echo $c; done`)), "")
	})
	run("no other program", ordinaryUser, func(w *runtimetest.World) {
		w.Setenv("PATH", "/absent")
		w.Clean(w.Run("/bin/true"))
	})
	run("library", root, func(w *runtimetest.World) {
		defer goleak.VerifyNone(w, goleak.IgnoreCurrent())
		runner := sandbox.Runner{Backend: new(native.Backend), Guest: sandbox.GuestFile(w.Sbx), Environ: w.Env}
		run := func() {
			result, err := runner.Run(w.Context(), sandbox.Policy{Workspace: w.Workspace, Allow: []string{"a.test"}}, sandbox.Command{Args: []string{"true"}})
			w.Equal("error and passed", []any{err, result.Passed()}, []any{nil, true})
		}
		descriptors := func() int {
			entries, _ := os.ReadDir("/proc/self/fd")
			return len(entries)
		}
		run()
		before := descriptors()
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				for range 10 {
					run()
				}
			})
		}
		wg.Wait()
		w.Equal("descriptors gained", max(0, descriptors()-before), 0)
	})
}
