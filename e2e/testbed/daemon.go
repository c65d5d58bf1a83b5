//go:build linux

package testbed

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

// systemPath is the PATH of engines and their tools.
const systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Daemon is an engine's process.
type Daemon struct {
	Socket string

	t       testing.TB
	bed     *Bed
	dir     string
	script  string // runs in dir, and ends by becoming the daemon
	answers func() bool
	process *exec.Cmd
}

func (b *Bed) newDaemon(t testing.TB) *Daemon {
	t.Helper()
	dir, err := os.MkdirTemp(b.Dir, "d")
	must(t, err)
	must(t, os.Chmod(dir, 0o755))
	return &Daemon{Socket: dir + "/engine.sock", t: t, bed: b, dir: dir}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Start starts the daemon for the rest of the test, again if it was stopped, and waits until it answers.
func (d *Daemon) Start() {
	d.t.Helper()
	log, err := os.Create(d.dir + "/log")
	must(d.t, err)
	defer log.Close()
	d.process = exec.Command("sh", "-ec", d.script)
	d.process.Dir, d.process.Env, d.process.Stdout, d.process.Stderr = d.dir, []string{"PATH=" + systemPath}, log, log
	must(d.t, d.process.Start())
	d.t.Cleanup(d.Stop)

	for deadline := time.Now().Add(30 * time.Second); !d.answers(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			text, _ := os.ReadFile(log.Name())
			d.t.Fatalf("the engine did not start (`make deps` installs it):\n%s", text)
		}
	}
	must(d.t, os.Chmod(d.Socket, 0o666)) // for the ordinary user
}

// Signal signals the daemon.
func (d *Daemon) Signal(signal syscall.Signal) { must(d.t, d.process.Process.Signal(signal)) }

// Stop ends the daemon.
func (d *Daemon) Stop() {
	if d.process.ProcessState == nil {
		d.Signal(syscall.SIGCONT)
		d.Signal(syscall.SIGTERM)
		_ = d.process.Wait()
	}
}

// output runs a client program and returns what it prints.
func (d *Daemon) output(cmd *exec.Cmd) string {
	d.t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		d.t.Fatalf("%q: %v\n%s%s", cmd.Args, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// Options say how a daemon differs from the usual one.
type Options struct {
	Bin   string // a folder of programs to prefer
	Setup string // a shell script that runs first, in a mount namespace of the daemon's own
}

func (o Options) apply(script string) string {
	if o.Bin != "" {
		script = "PATH=" + o.Bin + ":$PATH\n" + script
	}
	if o.Setup != "" {
		script = "cat >inner <<'END'\n" + o.Setup + "\n" + script + "\nEND\nexec unshare --mount --propagation slave sh -e inner"
	}
	return script
}

// spyRuntime is a shell line that makes ./spy: an OCI runtime that leaves a mark and is runc.
const spyRuntime = `printf '#!/bin/sh\necho "$*" >>%s/spied\nexec runc "$@"\n' "$PWD" >spy; chmod +x spy` + "\n"

// Spied returns the arguments that the runtime called spy has had.
func (d *Daemon) Spied() string {
	text, _ := os.ReadFile(d.dir + "/spied")
	return string(text)
}
