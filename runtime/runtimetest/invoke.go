//go:build linux

package runtimetest

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	mathrand "math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// commandLimit ends a hung sbx, so that its test fails by itself.
const commandLimit = 4 * time.Minute

// Result is the documented JSON form, spelled out again so that a change to it fails here.
type Result struct {
	Version  int    `json:"version"`
	RunID    string `json:"run_id"`
	Outcome  string `json:"outcome"`
	ExitCode int    `json:"exit_code"`
	Backend  string `json:"backend"`
	Egress   string `json:"egress"`
	Denied   []struct {
		Host  string `json:"host"`
		Port  int    `json:"port"`
		Count int    `json:"count"`
	} `json:"denied"`
	DeniedUnlisted int      `json:"denied_unlisted"`
	LimitsHit      []string `json:"limits_hit"`
}

// Outcome is all that a finished sbx gave.
type Outcome struct {
	Status         int
	Stdout, Stderr string
	Result
}

// Command returns sbx with these arguments, as the caller would start it in the workspace.
func (w *World) Command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), commandLimit)
	w.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, w.Sbx, args...)
	cmd.Dir, cmd.Env = w.Workspace, slices.Clone(w.Env)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &w.Caller, Setsid: true}
	return cmd
}

// Running is an `sbx run` under way.
type Running struct {
	*exec.Cmd
	In  io.WriteCloser
	Out *bufio.Reader

	world  *World
	result string
	stderr strings.Builder
}

func (w *World) prepare(args ...string) *Running {
	w.Mkdir("~/.local")
	r := &Running{world: w, result: w.Path("~/.local/" + rand.Text())}
	r.Cmd = w.Command(slices.Concat([]string{"run", "--result", r.result}, w.flags, args)...)
	r.Stderr = &r.stderr
	return r
}

// Start starts `sbx run` with pipes for stdin and stdout.
func (w *World) Start(args ...string) *Running {
	w.Helper()
	return w.prepare(args...).start()
}

func (r *Running) start() *Running {
	var err error
	r.In, err = r.StdinPipe()
	r.world.Must(err)
	stdout, err := r.StdoutPipe()
	r.world.Must(err)
	r.Out = bufio.NewReader(stdout)
	r.world.Must(r.Start())
	return r
}

// Pause starts a shell script that runs before, waits for Finish, and runs after.
func (w *World) Pause(before, after string, flags ...string) *Running {
	w.Helper()
	r := w.Start(append(slices.Clone(flags), "sh", "-c", before+"\necho ready; read resume || :\n"+after)...)
	r.expect("ready")
	return r
}

// Line returns the next line of stdout.
func (r *Running) Line() string {
	r.world.Helper()
	line, err := r.Out.ReadString('\n')
	if err != nil {
		r.world.Fatalf("stdout ended with %q: %+v", line, r.Finish())
	}
	return strings.TrimSpace(line)
}

func (r *Running) expect(line string) {
	r.world.Helper()
	r.world.Equal("the next line", r.Line(), line)
}

// Send writes to stdin.
func (r *Running) Send(text string) {
	r.world.Helper()
	_, err := io.WriteString(r.In, text)
	r.world.Must(err)
}

// Finish closes stdin and waits.
func (r *Running) Finish() Outcome {
	r.In.Close()
	return r.Await()
}

// Await waits with stdin open.
func (r *Running) Await() Outcome {
	var stdout []byte
	if r.Out != nil {
		stdout, _ = io.ReadAll(r.Out)
	}
	_ = r.Wait()
	o := Outcome{Status: r.ProcessState.ExitCode(), Stdout: string(stdout), Stderr: r.stderr.String()}
	if encoded, err := os.ReadFile(r.result); err == nil {
		r.world.Must(json.Unmarshal(encoded, &o.Result))
		r.world.Equal("the Result's exit code", o.ExitCode, o.Status)
	}
	return o
}

// RunID finds the one live run's id by its scratch folder.
func (w *World) RunID() string {
	w.Helper()
	scratch := w.Scratch()
	if len(scratch) != 1 {
		w.Fatalf("want one run's scratch, have %q", scratch)
	}
	return runIDOf(scratch[0])
}

func runIDOf(scratch string) string {
	id, _, _ := strings.Cut(strings.TrimPrefix(filepath.Base(scratch), "sbx-"), ".")
	return id
}

// Run runs `sbx run` to its end, and checks that the engine holds nothing of it.
func (w *World) Run(args ...string) Outcome {
	w.Helper()
	o := w.Start(args...).Finish()
	if o.RunID != "" {
		w.Equal("left in the engine", w.Leftovers(o.RunID), []string(nil))
	}
	return o
}

// Sh runs a shell script.
func (w *World) Sh(script string, flags ...string) Outcome {
	w.Helper()
	return w.Run(append(slices.Clone(flags), "sh", "-c", script)...)
}

// Clean checks for a run that succeeded without a word from anyone, and returns its trimmed output.
func (w *World) Clean(o Outcome) string {
	w.Helper()
	if o.Status != 0 || o.Stderr != "" {
		w.Fatalf("want a clean run, got %+v", o)
	}
	return strings.TrimSpace(o.Stdout)
}

// Ended checks a run's outcome and status.
func (w *World) Ended(o Outcome, outcome string, status int) {
	w.Helper()
	if o.Outcome != outcome || o.Status != status {
		w.Errorf("want %s with %d, got %+v", outcome, status, o)
	}
}

// Refused checks that the command never ran, and that one line says all of parts.
func (w *World) Refused(o Outcome, parts ...string) {
	w.Helper()
	if o.Status != 125 || o.Stdout != "" || strings.Count(o.Stderr, "\n") != 1 {
		w.Errorf("want status 125 and one message, got %+v", o)
	}
	w.Contains(o.Stderr, parts...)
}

// refusedOnCluster reports whether the target is one, where a run with flags must then be refused with part in the message.
func (w *World) refusedOnCluster(part string, flags ...string) bool {
	w.Helper()
	if w.Features.Cluster {
		w.Refused(w.Run(append(flags, "true")...), part)
	}
	return w.Features.Cluster
}

// lacksHostImage and lacksHostWrites end a case that is about what a cluster must refuse.
func (w *World) lacksHostImage() bool { return w.refusedOnCluster("--image host", "--image", "host") }

func (w *World) lacksHostWrites() bool {
	return w.refusedOnCluster("cannot be written", "--write", "~")
}

// island is the flag that makes one folder writable in a workspace that is not.
func (w *World) island() string {
	return map[bool]string{false: "--write", true: "--private"}[w.Features.Cluster]
}

// widest is the flag that gives the most of a folder outside the workspace.
func (w *World) widest() string {
	return map[bool]string{false: "--write", true: "--read"}[w.Features.Cluster]
}

// succeeding runs each shell command in one sandbox and returns those that succeed.
func (w *World) succeeding(commands []string, flags ...string) []string {
	w.Helper()
	const script = `for c; do if sh -c "$c" >/dev/null 2>&1; then printf '%s\n' "$c"; fi; done`
	o := w.Run(slices.Concat(flags, []string{"sh", "-c", script, "sh"}, commands)...)
	w.Ended(o, "exited", 0)
	return lines(o.Stdout)
}

// only checks that in one sandbox all of allowed succeed and none of denied.
func (w *World) only(allowed, denied []string, flags ...string) {
	w.Helper()
	w.Equal("the commands that succeed", w.succeeding(slices.Concat(denied, allowed), flags...), allowed)
}

func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

// withProbe returns the flags that put the probe on the host image's PATH.
func (w *World) withProbe(flags ...string) []string {
	if w.Features.Cluster && !slices.Contains(flags, "--image") { // the default one has it
		return flags
	}
	return append([]string{"--read", filepath.Dir(w.Probe)}, flags...)
}

// sleeper returns a command that sleeps under a name of its own, and a test for whether it lives.
func sleeper() (command string, alive func() bool) {
	seconds := "1000." + strconv.Itoa(mathrand.IntN(1e9))
	return "sleep " + seconds, func() bool {
		paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
		return slices.ContainsFunc(paths, func(path string) bool {
			cmdline, _ := os.ReadFile(path)
			return string(cmdline) == "sleep\x00"+seconds+"\x00"
		})
	}
}
