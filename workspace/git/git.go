// Package git lends a repository to a sandbox without giving it the real one.
//
// Lend makes a private git folder that has the real objects as read-only
// alternates. Collect reads what the command did there, as hostile data. Land
// checks that work and imports it, moving each ref by compare-and-swap.
//
// The real repository may be hostile too, since a command can create one that a
// later run finds. So git is never asked to do anything that its config could
// turn into running a program.
package git

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sbx/sbx/mounts"
)

// callLimit ends a git that a hostile file keeps waiting.
const callLimit = 10 * time.Minute

// Program is the host's git.
type Program struct {
	path    string
	environ []string
}

// errNoProgram means that the host has no git.
var errNoProgram = errors.New("git is not on PATH; install it")

// Find searches environ's PATH and the usual place, passing over the folders where a command could have put a git of its own.
func Find(environ, writable []string) Program {
	p := Program{environ: environ}
	p.path, _ = mounts.NewFacts().FindProgram("git", p.getenv("PATH")+":/usr/bin", writable)
	return p
}

func (p Program) getenv(name string) (value string) {
	for _, variable := range p.environ {
		if rest, ok := strings.CutPrefix(variable, name+"="); ok {
			value = rest
		}
	}
	return value
}

// Command returns git with the user's own configuration, for reading from the repository around dir. It fetches nothing.
func (p Program) Command(ctx context.Context, dir string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, p.path, args...)
	if p.path == "" {
		cmd.Err = errNoProgram
	}
	cmd.Dir = dir
	cmd.Env = slices.DeleteFunc(slices.Clone(p.environ), func(variable string) bool {
		return strings.HasPrefix(variable, "GIT_") && !strings.HasPrefix(variable, "GIT_CONFIG_")
	})
	cmd.Env = append(cmd.Env, "GIT_ALLOW_PROTOCOL=none", "GIT_NO_LAZY_FETCH=1", "GIT_NO_REPLACE_OBJECTS=1", "LC_ALL=C")
	// A Ctrl-C is for the command, and must not stop an import half-way.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

// caller runs git on one git folder.
type caller struct {
	Program
	dir   string
	top   string              // the work tree; "" for dir itself, which has none of the project's files
	user  bool                // read the user's and the system's config too
	owner *syscall.Credential // whom root acts as, so that new files are not root's
}

// run returns git's output. An error holds its last words.
func (c caller) run(ctx context.Context, stdin io.Reader, args ...string) (string, error) {
	var stdout strings.Builder
	err := c.pipe(ctx, stdin, &stdout, args...)
	return stdout.String(), err
}

// line is run for a question with a short answer.
func (c caller) line(ctx context.Context, args ...string) (string, error) {
	out, err := c.run(ctx, nil, args...)
	return strings.TrimSpace(out), err
}

func (c caller) pipe(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	top := cmp.Or(c.top, c.dir)
	cmd := c.Command(ctx, top, slices.Concat([]string{
		"-c", "core.fsmonitor=", "-c", "core.hooksPath=" + os.DevNull, "--git-dir", c.dir, "--work-tree", top,
	}, args)...)
	if !c.user {
		cmd.Env = append(cmd.Env, "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_COUNT=0", "HOME=/dev", "XDG_CONFIG_HOME=",
			"GIT_AUTHOR_NAME=sbx", "GIT_AUTHOR_EMAIL=sbx@localhost", "GIT_COMMITTER_NAME=sbx", "GIT_COMMITTER_EMAIL=sbx@localhost")
	}
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Credential = stdin, stdout, &stderr, c.owner
	err := cmd.Run()
	if words := strings.Join(strings.Fields(stderr.String()), " "); err != nil && words != "" {
		return fmt.Errorf("git %s: %.300s (%w)", args[0], words, err)
	}
	return err
}

// saidNo reports whether git answered a question with no, as opposed to failing.
func saidNo(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && exit.ExitCode() == 1
}

// terminated joins items for git's input.
func terminated(items []string, end string) io.Reader {
	if len(items) == 0 {
		return strings.NewReader("")
	}
	return strings.NewReader(strings.Join(items, end) + end)
}

// records splits output in which NUL ends each item.
func records(out string) []string {
	items := strings.Split(out, "\x00")
	return items[:len(items)-1]
}
