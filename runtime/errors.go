package runtime

import (
	"errors"
	"fmt"
)

// The classes of failure. Test for them with errors.Is.
var (
	ErrInvalid     = errors.New("invalid")     // the request is wrong
	ErrUnsupported = errors.New("unsupported") // it cannot be enforced here
	ErrUnavailable = errors.New("unavailable") // the engine or the machine failed; a retry may work
	ErrNotFound    = errors.New("not found")
)

// ErrDisrupted is ErrUnavailable for a sandbox that a cluster has evicted or lost, through no fault of its command's.
var ErrDisrupted = fmt.Errorf("disrupted: %w", ErrUnavailable)

// Errorf is fmt.Errorf for an error of a class, which does not show in the message.
func Errorf(class error, format string, args ...any) error {
	return classified{fmt.Errorf(format, args...), class}
}

type classified struct {
	error
	class error
}

func (e classified) Unwrap() []error { return []error{e.error, e.class} }

// UnseenError is the source of a mount that the engine cannot see. It is ErrUnsupported.
type UnseenError struct{ Path string }

func (e *UnseenError) Error() string {
	return fmt.Sprintf("the engine cannot see %q", e.Path)
}

func (e *UnseenError) Unwrap() error { return ErrUnsupported }

// PullError says that a registry did not supply an image. It is ErrNotFound.
func PullError(ref, why string) error {
	return Errorf(ErrNotFound, "the image %s is not here and cannot be pulled; check its name, or sign in with `docker login`: %s", ref, why)
}
