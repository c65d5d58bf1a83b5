// Package backends opens a backend by the name that users give it.
package backends

import (
	"cmp"
	"io"
	"time"

	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/runtime/docker"
)

// Backend is a runtime.Backend that its opener must close.
type Backend interface {
	runtime.Backend
	io.Closer
}

// Names lists the values of --backend.
func Names() []string { return []string{"auto", "docker"} }

// Open returns the backend called name, set up from the variables that getenv gives.
// An empty name means SBX_BACKEND, or else auto.
func Open(name string, getenv func(string) string) (Backend, error) {
	config := docker.FromEnv(getenv)
	if text := getenv("SBX_ENGINE_TIMEOUT"); text != "" {
		var err error
		if config.Timeout, err = time.ParseDuration(text); err != nil || config.Timeout <= 0 {
			return nil, runtime.Errorf(runtime.ErrInvalid, "SBX_ENGINE_TIMEOUT=%q is not a time; write one such as 30s or 5m", text)
		}
	}
	switch name = cmp.Or(name, getenv("SBX_BACKEND"), "auto"); name {
	case "auto", "docker":
		return docker.New(config)
	}
	return nil, runtime.Errorf(runtime.ErrInvalid, "the backend %q is unknown; choose one of %v", name, Names())
}
