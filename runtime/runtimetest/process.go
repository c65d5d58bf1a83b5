//go:build linux

package runtimetest

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

var processCases = []testCase{
	{"hardened", func(w *World) {
		w.Contains(w.Clean(w.Run("cat", "/proc/self/status")), "NoNewPrivs:\t1", "Seccomp:\t2",
			"CapEff:\t0000000000000000", "CapPrm:\t0000000000000000", "CapBnd:\t0000000000000000")
		for _, namespace := range []string{"pid", "ipc", "uts", "net", "mnt"} {
			path := "/proc/self/ns/" + namespace
			ours, err := os.Readlink(path)
			w.Must(err)
			if w.Clean(w.Run("readlink", path)) == ours {
				w.Errorf("the %s namespace is the host's", namespace)
			}
		}
		w.Equal("calls that pass the filter", w.Clean(w.Run("probe", "syscalls")), "")
		w.Contains(w.outside("syscalls"), "unshare", "keyctl", "clone")
	}},

	{"guest survives its command", func(w *World) {
		w.Equal("output", w.Clean(w.Sh("probe harm-init && sleep 0.2 && echo alive", w.withProbe()...)), "alive")
	}},

	{"identity", func(w *World) {
		owner := w.Caller
		if owner.Uid == 0 {
			owner = syscall.Credential{Uid: 4321, Gid: 8765} // root acts for the owner, who here has no account
			w.Must(os.Chown(w.Workspace, int(owner.Uid), int(owner.Gid)))
		}
		ids := func() string {
			return w.Clean(w.Sh(`id -un >/dev/null && id -gn >/dev/null && touch made ~/x /tmp/x && echo $(id -u) $(id -g)`))
		}
		inside := fmt.Sprintf("%d %d", owner.Uid, owner.Gid)
		if w.Features.Rootless {
			inside = "0 0"
		}
		if got := ids(); !w.Features.Cluster {
			w.Equal("ids", got, inside)
		} else if got == inside || got == ids() {
			w.Errorf("the ids %s are not the run's own", got)
		}
		info, err := os.Stat(w.Path("made"))
		w.Must(err)
		stat := info.Sys().(*syscall.Stat_t)
		w.Equal("the file's owner", [2]uint32{stat.Uid, stat.Gid}, [2]uint32{owner.Uid, owner.Gid})
	}},

	{"no setuid or setgid file", func(w *World) {
		withMode := func(mask fs.FileMode) (names []string) {
			entries, err := os.ReadDir(w.Workspace)
			w.Must(err)
			for _, entry := range entries {
				if info, _ := entry.Info(); info.Mode()&mask != 0 {
					names = append(names, entry.Name())
				}
			}
			return names
		}
		w.Clean(w.Run("probe", "setid", "4755"))
		w.Clean(w.Run("probe", "setid", "2755"))
		w.Equal("setuid and setgid files", withMode(fs.ModeSetuid|fs.ModeSetgid), []string(nil))
		w.Clean(w.Run("probe", "setid", "755"))
		w.Contains(fmt.Sprint(withMode(0o100)), "fchmod", "fchmodat", "openat", "mknodat", "tmpfile")
	}},

	{"private home and temp", func(w *World) {
		w.Equal("output", w.Clean(w.Sh(`for d in "$HOME" "$TMPDIR"; do
			printf '#!/bin/sh\necho ran' >$d/tool; chmod +x $d/tool; $d/tool
			mkdir -p $d/locked/deeper; touch $d/locked/deeper/file; chmod 0 $d/locked/deeper $d/locked
		done`)), "ran\nran")
		w.Equal("what the next run finds", w.Clean(w.Sh(`ls -A "$HOME"; test ! -e "$TMPDIR/tool"`)), "")
	}},

	{"environment", func(w *World) {
		w.Env = append(w.Env, "LANG=C.UTF-8", "TERM=dumb", "TOKEN=hush-token", "ASKED=hush-asked", "HTTPS_PROXY=http://hush.test:1", "no_proxy=hush,10.0.0.0/8")
		w.Write("~/.docker/config.json", `{"proxies": {"default": {"httpProxy": "http://hush.test:1"}}}`)
		flags := []string{"-e", "ASKED", "-e", "GIVEN=a=b, c", "-e", "UNSET", "-e", "EMPTY="}
		env := slices.DeleteFunc(lines(w.Clean(w.Run(append(flags, "env")...))), func(v string) bool { return strings.HasPrefix(v, "PATH=") })
		w.Equal("variables", env, []string{"ASKED=hush-asked", "EMPTY=", "GIVEN=a=b, c", "HOME=/.sbx/home", "LANG=C.UTF-8", "TERM=dumb", "TMPDIR=/tmp"})

		r := w.Pause("", "cat /proc/1/cmdline # hush-argument", flags...)
		metadata := w.Metadata(w.RunID())
		w.Contains(metadata, "__guest")
		w.Lacks(metadata+w.Clean(r.Finish()), "hush")
	}},

	{"arguments", func(w *World) {
		args := []string{"", " two  words ", "$HOME `id` *", "new\nline", "\xff\xfe", "ünï", "--help", strings.Repeat("x", 100_000)}
		w.Equal("arguments", w.Clean(w.Run(append([]string{"probe", "args"}, args...)...)), fmt.Sprintf("%q", args))
	}},

	{"images", func(w *World) {
		images := w.Features.Images
		if images == nil {
			w.Refused(w.Run("--image", "alpine:3", "true"), "--image")
			return
		}
		for _, image := range []string{images.Empty, images.Busybox, images.Musl} {
			w.Equal(image, w.Clean(w.Run(w.withProbe("--image", image, w.Probe, "args", "hi")...)), `["hi"]`)
		}
		w.only(
			[]string{`test "$FROM_IMAGE" = yes`, "test -s /data/seed", "id -un", "sleep 1; test ! -e /tmp/health", "touch made"},
			[]string{"touch /data/new", "touch /new", "touch /etc/passwd"},
			"--image", images.Busy)
	}},

	{"exit status", func(w *World) {
		w.Ended(w.Sh("exit 3"), "exited", 3)
		w.Ended(w.Sh("exit 125"), "exited", 125)
		w.Ended(w.Sh("exit 137"), "exited", 137)
		w.Ended(w.Sh("kill -KILL $$"), "signaled", 137)
		w.Must(os.WriteFile(w.Path("plain"), nil, 0o644))
		w.Ended(w.Run("./plain"), "exited", 126)
		o := w.Run("absent")
		w.Ended(o, "exited", 127)
		w.Contains(o.Stderr, `"absent"`, "not found")
	}},

	{"signals", func(w *World) {
		for name, signal := range map[string]syscall.Signal{"INT": syscall.SIGINT, "TERM": syscall.SIGTERM, "HUP": syscall.SIGHUP} {
			r := w.Pause("trap 'echo caught; exit 7' "+name, "")
			w.Must(r.Process.Signal(signal))
			o := r.Await()
			w.Ended(o, "exited", 7)
			w.Equal("output", o.Stdout, "caught\n")
		}
		r := w.Pause("", "")
		w.Must(r.Process.Signal(syscall.SIGTERM))
		w.Ended(r.Await(), "signaled", 143)

		r = w.Pause("trap '' TERM", "")
		w.Must(r.Process.Signal(syscall.SIGTERM))
		w.Ended(r.Await(), "signaled", 137)
	}},

	{"timeout", func(w *World) {
		o := w.Sh("trap 'echo bye; exit 0' TERM; sleep 100 & wait", "--timeout", "0.5")
		w.Ended(o, "timeout", 124)
		w.Equal("output", o.Stdout, "bye\n")
		w.Contains(o.Stderr, "--timeout")
	}},

	{"children end with the command", func(w *World) {
		sleep, alive := sleeper()
		r := w.Pause("setsid "+sleep+" &", "echo done")
		w.Eventually(10*time.Second, "the child to start", alive)
		w.Equal("output", w.Clean(r.Finish()), "done")
		w.Equal("the child lives", alive(), false)
	}},

	{"no zombies", func(w *World) {
		w.Equal("zombies", w.Clean(w.Sh(`for i in $(seq 50); do (true &); done; sleep 0.5; cat /proc/[0-9]*/stat | grep -c ') Z' || :`)), "0")
	}},

	{"memory and CPU", func(w *World) {
		if !w.Features.Limits {
			w.Refused(w.Run("--memory", "64m", "true"), "--memory")
			w.Refused(w.Run("--cpus", "1", "true"), "--cpus")
			return
		}
		w.Clean(w.Run("--memory", "64m", "probe", "hog", "16"))
		o := w.Run("--memory", "64m", "probe", "hog", "200")
		w.Ended(o, "oom", 137)
		w.Contains(o.Stderr, "--memory")
		w.Ended(w.Sh("probe hog 200; exit $?", w.withProbe("--memory", "64m")...), "oom", 137)
		w.Ended(w.Sh("kill -KILL $$", "--memory", "64m"), "signaled", 137)

		percent, err := strconv.ParseFloat(w.Clean(w.Run("--cpus", "0.1", "bash", "-c", `TIMEFORMAT=%P; exec 2>&1; time while ((SECONDS < 3)); do :; done`)), 64)
		if w.Must(err); percent > 20 {
			w.Errorf("a tenth of a core gave %v%%", percent)
		}
	}},
}

// outside runs the probe with no sandbox.
func (w *World) outside(args ...string) string {
	w.Helper()
	cmd := w.Command(args...)
	cmd.Path = w.Probe
	out, err := cmd.Output()
	w.Must(err)
	return string(out)
}

// forkBomb runs alone, since sandboxes on a rootless engine can share one count of processes.
func forkBomb(w *World) {
	// The bomb is lit only once a bounded loop has met the limit.
	const count = `n=0; (while [ $n -lt 600 ]; do sleep 100 & n=$((n+1)); echo $n >/tmp/n; done) 2>/dev/null; read n </tmp/n; echo $n`
	o := w.Sh(count)
	if n, _ := strconv.Atoi(strings.TrimSpace(o.Stdout)); n < 300 || n >= 512 {
		w.Fatalf("want the default limit to stop the loop short of 512: %+v", o)
	}
	light := func(then string) Outcome {
		o := w.Run("--pids", "200", "--timeout", "2s", "bash", "-c", "exec 2>/dev/null; bomb() { bomb | bomb & "+then+" }; bomb & while :; do echo noise; done")
		w.Ended(o, "timeout", 124)
		return o
	}
	// Parents that exit keep the count at the limit only for moments, which nothing but a cgroup is sure to record.
	if o = light(""); !w.Features.Limits || w.Features.Cluster {
		o = light("wait;")
	}
	w.Equal("limits hit", o.LimitsHit, []string{"pids"})
	w.Contains(o.Stderr, "limit of 200", "--pids")
}
