//go:build linux

package e2e

import (
	"fmt"
	"io"
	"os"
	goruntime "runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"go.uber.org/goleak"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/runtime/native"
	"github.com/sbx/sbx/runtime/runtimetest"
	"github.com/sbx/sbx/sandbox"
)

func TestWarm(t *testing.T) {
	onNative(t, map[string]func(*world){
		"names": func(w *world) {
			id := w.Create()
			w.Contains(fails(w, "sbx create box"), "is live", "sbx rm box")
			w.Contains(fails(w, "sbx create ../x"), "not a name")
			w.Contains(fails(w, "sbx create other --read absent"), "a path that exists")
			w.Contains(fails(w, "sbx exec other true"), "sbx ls")
			w.Contains(w.Host("sbx ls; sbx ls --json"), "box   "+id+"  native", `"name":"box"`)
			w.Equal("by its id, and again after rm", w.Host("sbx exec "+id+" echo one; sbx rm box; sbx create box >/dev/null; sbx exec -e A=two box -- sh -c 'echo $A'"), "one\ntwo")
		},
		"into a run": func(w *world) {
			r := w.Pause("echo inside >/tmp/file", "")
			w.Equal("output", w.Host("sbx exec "+w.RunID()+" cat /tmp/file"), "inside")
			w.Host("sbx rm " + w.RunID())
			w.Ended(r.Await(), "signaled", 137)
		},
		"streams, signals and failures": func(w *world) {
			w.Create("--allow", "a.test")
			o := w.Exec("echo out; echo err >&2; curl -s http://b.test >/dev/null")
			w.Equal("apart", []any{o.Stdout, strings.HasPrefix(o.Stderr, "err\nsbx: denied b.test"), len(o.Denied)}, []any{"out\n", true, 1})
			w.Clean(w.Exec("true"))
			w.Equal("large, and cut short", w.Host("head -c 30000000 /dev/zero | sbx exec box cat | wc -c; sbx exec box yes | head -1; yes | sbx exec box true"), "30000000\ny")
			w.Ended(w.StartExec("absent").Finish(), "exited", 127)
			w.Ended(w.Exec("true", "--dir", "absent"), "exited", 126)

			r := w.StartExec("sh", "-c", "trap 'exit 7' TERM; echo ready; sleep 60 & wait")
			r.Line()
			w.Must(r.Process.Signal(syscall.SIGTERM))
			w.Ended(r.Await(), "exited", 7)
			r = w.StartExec("sh", "-c", "trap '' TERM; echo ready; sleep 60")
			r.Line()
			w.Must(r.Process.Kill())
			w.Eventually(2*time.Second, "the command to die with its client", func() bool { return strings.Contains(w.Host("sbx ls --json"), `"commands":0`) })
			r.Await()
		},
		"a terminal": func(w *world) {
			w.Create()
			cmd := w.Command("exec", "box", "sh", "-c", "stty size; trap 'stty size; exit' WINCH; echo ready; sleep 60 & wait")
			cmd.SysProcAttr.Setctty = true
			terminal, err := pty.StartWithAttrs(cmd, &pty.Winsize{Rows: 11, Cols: 22}, cmd.SysProcAttr)
			w.Must(err)
			defer terminal.Close()
			first := make([]byte, len("11 22\r\nready\r\n"))
			_, err = io.ReadFull(terminal, first)
			w.Must(err)
			w.Must(pty.Setsize(terminal, &pty.Winsize{Rows: 33, Cols: 44}))
			rest, _ := io.ReadAll(link.TerminalOutput{Master: terminal})
			_ = cmd.Wait()
			w.Equal("sizes", string(first)+string(rest), "11 22\r\nready\r\n33 44\r\n")
		},
		"a fork bomb ends alone": func(w *world) {
			w.Create("--pids", "64")
			if limit := w.Clean(w.Exec("grep 'Max processes' /proc/self/limits | xargs")); limit != "Max processes 64 64 processes" {
				w.Fatalf("the limit is not in force: %s", limit)
			}
			other := w.StartExec("sh", "-c", "echo ready; read line; echo alive")
			other.Line()
			w.Ended(w.StartExec("--timeout", "500ms", "python3", "-c", "import os\nwhile True:\n try: os.fork() or os.setsid()\n except OSError: pass").Finish(), "timeout", 124)
			w.Equal("the other, and how many processes there are", []string{other.Finish().Stdout, w.Clean(w.Exec("set -- /proc/[0-9]*; echo $#"))}, []string{"alive\n", "2"})
		},
		"jobs": func(w *world) {
			w.Create()
			w.Equal("numbers", w.Host("sbx exec box -d sh -c 'echo started; sleep 60'; sbx exec box --detach head -c 70000000 /dev/zero"), "1\n2")
			w.Contains(w.Host("sbx job box 2 --wait | tail -c 100; sbx job box 1; sbx job box"), "after 64 MiB is dropped", "started\n1  running", "2  exited 0")
			w.Equal("stopped", w.Host("sbx job box 1 --stop --wait || echo $?"), "started\n143")
			w.Contains(fails(w, "sbx job box 3"), "no job 3")
		},
		"cp": func(w *world) {
			w.Write("~/victim/file", "intact")
			w.Write("../kept/file", "intact")
			w.Write(".env", "hush")
			w.Create()
			w.Clean(w.Exec("ln -s " + w.Home + "/victim link; mkdir -p /tmp/a /tmp/b/a/link; ln -s " + w.Home + "/victim /tmp/a/link; echo evil | tee /tmp/kept >/tmp/b/a/link/file"))
			w.Contains(fails(w, "sbx cp box:/tmp/kept link/file"), "planted")
			w.Contains(fails(w, "sbx cp link/file box:/tmp"), "planted")
			w.Contains(fails(w, "sbx cp box:/tmp/kept .."), "is a folder")
			w.Contains(fails(w, "sbx cp ../kept box:/usr"), "read-only")
			w.Contains(fails(w, "sbx cp box:absent .."), "no such file")
			w.Equal("untouched", w.Host("sbx cp box:/tmp/a ..; sbx cp box:/tmp/b/a ..; sbx cp box:.env ../env; cat ~/victim/file ../kept/file ../env ../a/link/file"), "intactintactevil")
		},
		"idle": func(w *world) {
			w.Repository()
			w.Create("--idle", "700ms")
			w.Clean(w.Exec("sleep 1; git commit -q --amend -m rewritten"))
			w.Eventually(10*time.Second, "the sandbox to end", func() bool { return len(w.Scratch()) == 0 })
			w.Eventually(10*time.Second, "its last words", func() bool { return strings.Contains(fails(w, "sbx rm box"), "main was rewritten") })
		},
		"only its owner": func(w *world) {
			w.Create()
			w.Host("chmod -R go+rX ~/.local") // as if the folders' modes were no obstacle
			w.Caller.Uid++
			w.Contains(fails(w, "sbx exec box true"), "only its own user")
			w.Caller = ordinaryUser
		},
	})
}

func TestWarmLibrary(t *testing.T) {
	w := runtimetest.NewWorld(t, bed.Native(syscall.Credential{}))
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	runner := sandbox.Runner{Backend: new(native.Backend), Guest: sandbox.GuestFile(w.Sbx), Environ: w.Env}
	box, err := runner.Create(t.Context(), sandbox.Policy{Workspace: w.Workspace}, sandbox.Options{Name: "box"})
	w.Must(err)
	live, err := sandbox.FindLive(w.Env, "box")
	w.Must(err)
	exec := func(script string, viaSocket bool) string {
		var out strings.Builder
		run := map[bool]func(sandbox.Command) (sandbox.Result, error){
			false: func(c sandbox.Command) (sandbox.Result, error) { return box.Exec(t.Context(), c) },
			true:  func(c sandbox.Command) (sandbox.Result, error) { return live.Exec(t.Context(), c) },
		}[viaSocket]
		if result, err := run(sandbox.Command{Args: []string{"sh", "-c", script}, Stdin: strings.NewReader("in"), Stdout: &out}); err != nil || !result.Passed() {
			t.Errorf("%+v, %v", result, err)
		}
		return out.String()
	}
	burst := func() (held int) {
		var wg sync.WaitGroup
		for worker := range 8 {
			wg.Go(func() {
				for i := range 25 {
					w.Equal("output", exec(fmt.Sprint("cat; echo ", worker, i), worker%2 == 0), fmt.Sprintln(fmt.Sprint("in", worker), i))
				}
			})
		}
		wg.Wait()
		files, _ := os.ReadDir("/proc/self/fd")
		return len(files) + goruntime.NumGoroutine()
	}
	if first, second := burst(), burst(); second > first+20 {
		t.Errorf("descriptors and goroutines went from %d to %d", first, second)
	}
	closed, err := box.Close()
	w.Equal("closing", []any{closed.Passed(), err}, []any{true, nil})
	if result, err := box.Exec(t.Context(), sandbox.Command{Args: []string{"true"}}); err == nil || result.Outcome != sandbox.Unavailable {
		t.Errorf("afterwards: %+v, %v", result, err)
	}
}
