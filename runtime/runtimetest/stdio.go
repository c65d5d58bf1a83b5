//go:build linux

package runtimetest

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/internal/link"
)

var stdioCases = []testCase{
	{"streams stay apart", func(w *World) {
		o := w.Sh("printf o; printf e >&2")
		w.Equal("stdout and stderr", []string{o.Stdout, o.Stderr}, []string{"o", "e"})
	}},

	{"one destination keeps the order", func(w *World) {
		out, err := w.Command("run", "sh", "-c", "for i in $(seq 500); do echo o; echo e >&2; done").CombinedOutput()
		w.Must(err)
		w.Equal("in order", string(out) == strings.Repeat("o\ne\n", 500), true)
	}},

	{"bytes pass unchanged", func(w *World) {
		sent, received := sha256.New(), sha256.New()
		r := w.prepare("cat")
		r.Stdin, r.Stdout = io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{1}), 32<<20), sent), received
		w.Must(r.Start())
		w.Clean(r.Await())
		w.Equal("digests match", bytes.Equal(sent.Sum(nil), received.Sum(nil)), true)
	}},

	{"a gibibyte in little memory", func(w *World) {
		r := w.Start("sh", "-c", "head -c 1073741824 /dev/zero; read resume; cat /proc/1/status")
		_, err := r.Out.Discard(1 << 30)
		w.Must(err)
		host := w.Read(fmt.Sprintf("/proc/%d/status", r.Process.Pid))
		if total := StatusKiB(host, "RssAnon") + StatusKiB(w.Clean(r.Finish()), "RssAnon"); total > 25<<10 {
			w.Errorf("sbx and its guest took %d KiB beside their code", total)
		}
	}},

	{"a slow reader gets everything", func(w *World) {
		r := w.Start("--timeout", "1s", "sh", "-c", "head -c 200000 /dev/zero; touch ended")
		w.Eventually(time.Minute, "the command to end", func() bool { return w.Exists("ended") })
		time.Sleep(1500 * time.Millisecond) // past the timeout, which no longer applies
		w.Equal("bytes", len(w.Clean(r.Finish())), 200000)
	}},

	{"output goes on after the end of input", func(w *World) {
		r := w.Start("sh", "-c", "cat; sleep 0.2; echo after")
		r.Send("before\n")
		w.Equal("output", w.Clean(r.Finish()), "before\nafter")
	}},

	{"a reader that leaves ends the writer", func(w *World) {
		r := w.prepare("yes")
		stdout, err := r.StdoutPipe()
		w.Must(err)
		w.Must(r.Start())
		_, err = stdout.Read(make([]byte, 2))
		w.Must(err)
		stdout.Close()
		o := r.Await()
		w.Ended(o, "signaled", 141)
		w.Equal("stderr", o.Stderr, "")
	}},

	{"output that cannot be written is not a pass", func(w *World) {
		full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
		w.Must(err)
		defer full.Close()
		r := w.prepare("echo", "precious")
		r.Stdout = full
		w.Must(r.Start())
		o := r.Await()
		w.Ended(o, "lost", 125)
		w.Contains(o.Stderr, "no space left")
	}},

	{"terminal", func(w *World) {
		r, terminal, restored := w.startOnTerminal(`stty size; trap 'stty size' WINCH; echo ready; while :; do sleep 0.05; done`, false)
		r.expect("33 111")
		r.expect("ready")
		w.Equal("restored while running", restored(), false)
		w.Must(pty.Setsize(terminal, &pty.Winsize{Rows: 20, Cols: 70}))
		r.expect("20 70")
		r.Send("\x03")
		r.Out = nil
		w.Ended(r.Await(), "signaled", 130)
		w.Equal("restored", restored(), true)
	}},

	{"terminal is restored after a signal", func(w *World) {
		r, _, restored := w.startOnTerminal("echo ready; echo apart >&2; read resume", false)
		r.expect("ready")
		time.Sleep(100 * time.Millisecond)
		w.Must(r.Process.Signal(syscall.SIGTERM))
		r.Out = nil
		w.Equal("stderr", r.Await().Stderr, "apart\n")
		w.Equal("restored", restored(), true)
	}},
}

// StatusKiB reads a size from a process's status file. A missing one counts as huge.
func StatusKiB(status, field string) int {
	size := math.MaxInt32
	_, rest, _ := strings.Cut(status, field+":")
	_, _ = fmt.Sscan(rest, &size)
	return size
}

func (w *World) startOnTerminal(script string, withStderr bool) (r *Running, terminal *os.File, restored func() bool) {
	terminal, tty, err := pty.Open()
	w.Must(err)
	w.Cleanup(func() { terminal.Close() })
	defer tty.Close()
	w.Must(pty.Setsize(terminal, &pty.Winsize{Rows: 33, Cols: 111}))
	settings := func() unix.Termios {
		termios, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
		w.Must(err)
		return *termios
	}
	before := settings()

	r = w.prepare("sh", "-c", script)
	if withStderr {
		r.Stderr = tty
	}
	r.Stdin, r.Stdout, r.SysProcAttr.Setctty = tty, tty, true
	r.In, r.Out = terminal, bufio.NewReader(link.TerminalOutput{Master: terminal})
	w.Must(r.Start())
	return r, terminal, func() bool { return settings() == before }
}
