package sandbox

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path/filepath"
	"strings"

	"github.com/sbx/sbx/internal/guest"
	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/workspace"
)

// execer is a Sandbox or a Live.
type execer interface {
	Exec(context.Context, Command) (Result, error)
}

// throughGuest runs the guest's program as a command, so that it can do just what any
// command can, while host works on the other end of its stdin or its stdout.
func throughGuest(ctx context.Context, in execer, args []string, feeds bool, host func(io.Reader, io.Writer) error) error {
	reader, writer := io.Pipe()
	var complaint strings.Builder
	command := Command{Args: args, Stderr: &capped{&complaint, 1 << 10}, Timeout: -1, ownProgram: true}
	if command.Stdout = writer; feeds {
		command.Stdin, command.Stdout = reader, nil
	}
	hostDone := make(chan error, 1)
	go func() {
		err := host(reader, writer)
		if hostDone <- err; feeds {
			writer.Close()
		}
		if !feeds {
			reader.Close()
		}
	}()
	result, err := in.Exec(ctx, command)
	if writer.Close(); feeds {
		reader.Close()
	}
	hostErr := <-hostDone
	// Whichever end fails first cuts the other short.
	if hostErr != nil && !errors.Is(hostErr, io.ErrUnexpectedEOF) && !errors.Is(hostErr, io.ErrClosedPipe) {
		return hostErr
	} else if err == nil && !result.Passed() {
		return runtime.Errorf(runtime.ErrInvalid, "in the sandbox: %s", printableLine(cmp.Or(strings.TrimSpace(complaint.String()), result.Error, string(result.Outcome))))
	}
	return cmp.Or(err, hostErr)
}

// Fetch gives read a tar archive of what some globs match in a folder of the sandbox. It ends with
// an entry named ".", has symlinks as such, and is as untrusted as the commands that have run.
func (s *Sandbox) Fetch(ctx context.Context, dir string, globs []string, read func(io.Reader) error) error {
	return throughGuest(ctx, s, guest.GlobArgs(cmp.Or(dir, s.dir), globs), false, func(r io.Reader, _ io.Writer) error { return read(r) })
}

// CopyIn copies a file or folder of the host's to target or, if that is a folder, into it. Relative targets start at the workspace.
func (l Live) CopyIn(ctx context.Context, source, target string) error {
	absolute, err := l.unplanted(source)
	if err != nil {
		return err
	}
	args := guest.ReceiveArgs(inSandbox(target), filepath.Base(absolute))
	return throughGuest(ctx, l, args, true, func(_ io.Reader, w io.Writer) error { return guest.SendTree(w, absolute) })
}

// CopyOut is the reverse. It writes through no symlink that it makes, and never replaces a folder.
func (l Live) CopyOut(ctx context.Context, source, target string) error {
	if _, err := l.unplanted(target); err != nil {
		return err
	}
	source = inSandbox(source)
	return throughGuest(ctx, l, guest.SendArgs(source), false, func(r io.Reader, _ io.Writer) error {
		return guest.ReceiveTree(r, target, filepath.Base(Folders{}.expand(source, l.Workspace)), workspace.MaxChangeSize)
	})
}

func inSandbox(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return mounts.HomeDir + path[1:]
	}
	return cmp.Or(path, ".")
}

// unplanted refuses a host path that the sandbox could lead elsewhere.
func (l Live) unplanted(path string) (string, error) {
	facts := mounts.NewFacts()
	dir, err := filepath.Abs(".")
	if !filepath.IsAbs(path) {
		path = facts.Resolve(dir).Real + "/" + path
	}
	for _, link := range facts.Resolve(path).Links {
		if mounts.Within(link, l.Workspace) {
			return "", runtime.Errorf(runtime.ErrInvalid, "%q is a symlink that a sandboxed command could have planted; name the path that you mean", link)
		}
	}
	return filepath.Clean(path), err
}
