package sandbox

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
)

// DefaultGrace is how long a command has between being asked to stop and being killed.
const DefaultGrace = 5 * time.Second

// Command is a program to run, with its input and output.
type Command struct {
	// Args is the program and its arguments. No shell and no image entrypoint sees them.
	Args []string

	// Dir is where it starts: absolute, or relative to the workspace or to ~.
	Dir string
	// Env adds to the sandbox's variables, as Policy.Env does.
	Env []string
	// Timeout replaces the Policy's, unless it is 0. A negative one means none.
	Timeout time.Duration

	// Stdin is empty if nil. A Read that is pending when the command ends is left behind, and its bytes are dropped.
	Stdin io.Reader
	// Stdout and Stderr are discarded if nil. If they are the same writer, the command gets one descriptor for both.
	Stdout, Stderr io.Writer

	// Terminal, if set, is the command's stdin and stdout.
	Terminal *Terminal

	// Signals are passed to the command's process group. After SIGINT, SIGTERM,
	// SIGHUP or SIGQUIT it is killed once Grace has passed, or at a second one.
	Signals <-chan os.Signal
	Grace   time.Duration // 0 means DefaultGrace

	// Starting, if set, is called when the sandbox is ready, just before the command starts.
	Starting func()

	ownProgram bool // Args are for the guest's program
}

// Terminal describes a pseudo-terminal.
type Terminal struct {
	Size    func() (rows, cols int) // asked at the start and after each Resized
	Resized <-chan os.Signal        // such as SIGWINCH; may be nil
}

func (c Command) check() error {
	switch {
	case len(c.Args) == 0 || c.Args[0] == "":
		return errors.New("no command was given; put it after --, as in `sbx run -- make test`")
	case slices.ContainsFunc(c.Args, func(arg string) bool { return strings.Contains(arg, "\x00") }):
		return errors.New("an argument holds a NUL byte, which no program can receive")
	case slices.ContainsFunc(c.Env, func(variable string) bool { return checkVariable(variable) != nil }) || strings.Contains(c.Dir, "\x00"):
		return errors.New("a variable or the folder is malformed; write NAME or NAME=VALUE, with no NUL byte")
	case c.Terminal != nil && c.Terminal.Size == nil:
		return errors.New("a Terminal needs a Size")
	}
	return nil
}

// sharesOutput compares the writers as os/exec does, surviving types that cannot be compared.
func (c Command) sharesOutput() (same bool) {
	defer func() { _ = recover() }()
	return c.Stdout == c.Stderr
}

func stops(signal os.Signal) bool {
	return signal == syscall.SIGINT || signal == syscall.SIGTERM || signal == syscall.SIGHUP || signal == syscall.SIGQUIT
}
