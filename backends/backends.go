// Package backends opens a backend by the name that users give it, and makes the auto choice.
package backends

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/runtime/containerd"
	"github.com/sbx/sbx/runtime/docker"
	"github.com/sbx/sbx/runtime/kubernetes"
	"github.com/sbx/sbx/runtime/native"
)

// Auto is the name that leaves the choice to sbx.
const Auto = "auto"

// Backend is a runtime.Backend that its opener must close.
type Backend interface {
	runtime.Backend
	io.Closer
}

// Kubernetes is the backend that auto never takes: the code under test would leave the machine.
const Kubernetes = "kubernetes"

// GuestImageVariable names the guest's image for that one.
const GuestImageVariable = kubernetes.GuestImageVariable

// Names lists the other backends, in the order that auto tries them.
func Names() []string { return []string{"docker", "containerd", "native"} }

// Settings gives the value of an environment variable, as os.Getenv does.
type Settings func(name string) string

// Candidates returns the backends that a value of --backend can mean. "" means SBX_BACKEND, or else auto.
func (getenv Settings) Candidates(name string) []string {
	if name = cmp.Or(name, getenv("SBX_BACKEND"), Auto); name != Auto {
		return []string{name}
	}
	return Names()
}

// Open returns one backend without contacting its engine.
func (getenv Settings) Open(name string) (Backend, error) {
	var timeout time.Duration
	if text := getenv("SBX_ENGINE_TIMEOUT"); text != "" {
		if timeout, _ = time.ParseDuration(text); timeout <= 0 {
			return nil, runtime.Errorf(runtime.ErrInvalid, "SBX_ENGINE_TIMEOUT=%q is not a time; write one such as 30s or 5m", text)
		}
	}
	switch name {
	case "docker":
		config := docker.FromEnv(getenv)
		config.Timeout = timeout
		return docker.New(config)
	case "containerd":
		config := containerd.FromEnv(getenv)
		config.Timeout = timeout
		return containerd.New(config)
	case Kubernetes:
		config, err := kubernetes.FromEnv(getenv)
		if config.Timeout = timeout; err != nil {
			return nil, err
		}
		return kubernetes.New(config)
	case "native":
		return new(native.Backend), nil
	}
	return nil, runtime.Errorf(runtime.ErrInvalid, "the backend %q is unknown; choose one of %v", name, slices.Concat([]string{Auto}, Names(), []string{Kubernetes}))
}

// chosen reports whether the user has pointed a backend at a particular engine.
func chosen(backend Backend) bool {
	pointed, can := backend.(interface{ IsDefault() bool })
	return can && !pointed.IsDefault()
}

// Each calls use with every candidate that answers, until use returns false, and
// closes each afterwards. An engine that the user chose and that does not answer is
// an error, as is finding none.
func (getenv Settings) Each(ctx context.Context, name string, use func(Backend, runtime.Engine) (more bool)) error {
	var silent []error
	candidates := getenv.Candidates(name)
	for _, candidate := range candidates {
		backend, err := getenv.Open(candidate)
		if err != nil {
			return err
		}
		engine, err := backend.Probe(ctx)
		more := err != nil || use(backend, engine)
		backend.Close()
		switch {
		case !more:
			return nil
		case err != nil && (chosen(backend) || ctx.Err() != nil):
			return err
		case err != nil:
			silent = append(silent, err)
		}
	}
	if len(silent) < len(candidates) {
		return nil
	}
	return errors.Join(silent...)
}

// Demands is a sandbox.Policy, or a set of gates.
type Demands interface {
	Unsupported(backend string, engine runtime.Engine) error
}

// Choose calls use with the first candidate that answers and can do all that
// policy asks. It never goes past an engine that the user chose.
func (getenv Settings) Choose(ctx context.Context, name string, policy Demands, use func(Backend)) error {
	var unfit error
	err := getenv.Each(ctx, name, func(backend Backend, engine runtime.Engine) bool {
		lack := policy.Unsupported(backend.Name(), engine)
		if unfit = cmp.Or(unfit, lack); lack == nil {
			unfit = nil
			use(backend)
		}
		return lack != nil && !chosen(backend)
	})
	if unfit != nil && len(getenv.Candidates(name)) > 1 {
		unfit = fmt.Errorf("%w (`sbx doctor` shows the other backends)", unfit)
	}
	return cmp.Or(err, unfit)
}
