// Package sandbox runs a command that nobody trusts in a container that can
// write only what was declared and reach only what was allowed.
//
// A Runner needs a backend, such as one from runtime/docker, and a Guest: the
// Linux program that becomes PID 1 of each sandbox. Call Self first thing in main
// to make your own program the guest, or name an sbx binary with GuestFile.
package sandbox

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/internal/guest"
	"github.com/sbx/sbx/runtime"
)

// Runner starts sandboxes. It is safe for concurrent use.
type Runner struct {
	Backend runtime.Backend
	Guest   Guest

	// Environ is the host's environment, usually os.Environ(). It locates the home
	// folder, credential stores, toolchains and sbx's own folders. A sandbox gets
	// only its locale, TERM, and the names in Policy.Env.
	Environ []string

	// Notices gets sbx's own words, such as a pull's progress, in whole lines. Nil discards them.
	Notices io.Writer
}

// Guest is a Linux program that can be PID 1 of a sandbox.
type Guest struct{ path string }

// Self returns the running program as a Guest. When the program was started as
// one, Self does that job and never returns, so call it before main does anything else.
// The program's package initialisers run inside every sandbox too.
func Self() Guest {
	guest.Main(os.Args)
	return Guest{selfPath()}
}

// GuestFile returns a Linux build of sbx, of the same release as this package,
// as a Guest. A program that does not run on Linux needs one.
func GuestFile(path string) Guest { return Guest{path} }

func (g Guest) cache(ctx context.Context, places Folders) (images.Guest, error) {
	if _, err := os.Stat(g.path); err != nil {
		return images.Guest{}, runtime.Errorf(runtime.ErrInvalid, "the guest is missing: %w; put a build of sbx for Linux there", err)
	}
	cached, err := images.CacheGuest(ctx, filepath.Join(places.Cache, "guests"), g.path)
	if err != nil {
		err = runtime.Errorf(runtime.ErrUnavailable, "cannot copy the guest to %s: %w; free some space, or point XDG_CACHE_HOME elsewhere", places.Cache, err)
	}
	return cached, err
}

// GuestCommand returns the arguments that run the guest's program as a command, in any image.
func (r *Runner) GuestCommand(ctx context.Context) ([]string, error) {
	cached, err := r.cachedGuest(ctx)
	return cached.Command(), err
}

// Bundle returns the guest as an image, which a cluster needs.
func (r *Runner) Bundle(ctx context.Context) (images.Bundle, error) {
	cached, err := r.cachedGuest(ctx)
	if err != nil {
		return images.Bundle{}, err
	}
	return cached.Bundle()
}

func (r *Runner) cachedGuest(ctx context.Context) (images.Guest, error) {
	places, err := FindFolders(r.Environ)
	if err != nil {
		return images.Guest{}, err
	}
	return r.Guest.cache(ctx, places)
}

func (r *Runner) notices() io.Writer {
	if r.Notices == nil {
		return io.Discard
	}
	return r.Notices
}

func (r *Runner) say(lines ...string) {
	for _, line := range lines {
		fmt.Fprintln(r.notices(), "sbx:", strings.Map(Visible, line))
	}
}

// Visible is for strings.Map. It keeps text from a file name or an engine from steering a terminal.
func Visible(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return unicode.ReplacementChar
}
