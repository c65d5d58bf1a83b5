//go:build !linux

package native

import (
	"context"

	"github.com/sbx/sbx/runtime"
)

// Backend fails every Probe on this system.
type Backend struct{ runtime.Backend }

// Probe implements runtime.Backend.
func (*Backend) Probe(context.Context) (runtime.Engine, error) {
	return runtime.Engine{}, runtime.Errorf(runtime.ErrUnavailable, "the native backend needs Linux; use Docker")
}
