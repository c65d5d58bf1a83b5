package cli

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/sbx/sbx/sandbox"
)

// connectStdio gives the command sbx's own standard streams, through a terminal
// if stdin and stdout are one. restore puts the caller's terminal back as it was.
func connectStdio(command *sandbox.Command) (restore func()) {
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	if sameFile(os.Stdout, os.Stderr) {
		command.Stderr = os.Stdout
	}
	if inBackground() {
		command.Stdin = nil // reading would stop sbx, whether or not the command wants input
	}
	if command.Stdin == nil || !term.IsTerminal(unix.Stdin) || !term.IsTerminal(unix.Stdout) {
		return func() {}
	}

	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	command.Terminal = &sandbox.Terminal{Resized: resized, Size: func() (rows, cols int) {
		cols, rows, _ = term.GetSize(unix.Stdout)
		return rows, cols
	}}
	// Until the command starts, Ctrl-C must stay a signal and sbx's lines must stay lines.
	var saved *term.State
	command.Starting = func() { saved, _ = term.MakeRaw(unix.Stdin) }
	return func() {
		if saved != nil {
			_ = term.Restore(unix.Stdin, saved)
		}
	}
}

func sameFile(a, b *os.File) bool {
	infoA, errA := a.Stat()
	infoB, errB := b.Stat()
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// inBackground reports whether stdin is a terminal that another job holds.
func inBackground() bool {
	foreground, err := unix.IoctlGetInt(unix.Stdin, unix.TIOCGPGRP)
	return err == nil && foreground != syscall.Getpgrp()
}
