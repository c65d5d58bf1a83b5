package docker

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/docker/docker/api"

	"github.com/sbx/sbx/internal/golden"
	"github.com/sbx/sbx/runtime"
)

func TestSpecs(t *testing.T) {
	plan := golden.Plan()
	found := &daemon{pidsCgroup: true}
	isolated, err := workerSpec(plan, found)
	plan.Network, plan.LinkSocket, plan.Mounts, plan.Image.Volumes = runtime.RelayNetwork, false, nil, nil
	relayed, relayedErr := workerSpec(plan, found)
	if err := errors.Join(err, relayedErr); err != nil {
		t.Fatal(err)
	}
	golden.Check(t, "testdata/specs.json", map[string]any{
		"worker": isolated, "worker with a relay": relayed, "relay": relaySpec(plan, found),
		"network": internalNetwork(netip.MustParsePrefix("198.18.0.0/29"), plan.Labels()),
	})
}

func TestProbeNegotiates(t *testing.T) {
	for daemon, want := range map[string]string{
		"linux 1.41":   "1.41",
		"linux 1.47":   "1.47",
		"linux 1.99":   api.DefaultVersion,
		"linux 1.40":   "Docker 20.10 or later",
		"windows 1.47": "Linux containers",
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			system, version, _ := strings.Cut(daemon, " ")
			w.Header().Set("Ostype", system)
			w.Header().Set("Api-Version", version)
			fmt.Fprint(w, "{}")
		}))
		defer server.Close()
		backend, err := New(Config{Host: server.Listener.Addr().String()})
		if err != nil {
			t.Fatal(err)
		}
		_, err = backend.Probe(t.Context())
		got := backend.client.ClientVersion()
		if errors.Is(err, runtime.ErrUnsupported) {
			got = err.Error()
		} else if err != nil {
			t.Fatal(err)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", daemon, got, want)
		}
	}
}
