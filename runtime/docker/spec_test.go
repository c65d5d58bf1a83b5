package docker

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/docker/docker/api"
	"github.com/google/go-cmp/cmp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
)

var update = flag.Bool("update", false, "rewrite the golden file")

// TestSpecs shows a lost restriction as a diff.
func TestSpecs(t *testing.T) {
	plan := &runtime.Plan{
		RunID:   "aaaaaaaaaa",
		Owner:   runtime.Owner{PID: 1},
		Image:   runtime.Image{ID: "worker", Env: []string{"LD_PRELOAD=x", "GOMAXPROCS=9"}, Volumes: []string{"/data", "/work"}},
		Mounts:  []mounts.Mount{{Source: "/work", Target: "/work"}, {Source: "/work/.git", Target: "/work/.git", ReadOnly: true}, {Target: "/work/keys", ReadOnly: true}},
		User:    runtime.User{UID: 1000, GID: 100},
		Limits:  runtime.Limits{Pids: 512, Memory: 1 << 30, CPUs: 1.5},
		Seccomp: &specs.LinuxSeccomp{DefaultAction: specs.ActErrno},
		Guest:   runtime.Process{Args: []string{"guest"}, Env: []string{"GOMAXPROCS=1"}},

		LinkSocket: true,
		RelayImage: runtime.Image{ID: "relay"},
		RelayGuest: runtime.Process{Args: []string{"guest"}},
	}
	found := &daemon{pidsCgroup: true}
	isolated, err := workerSpec(plan, found)
	plan.Network, plan.LinkSocket, plan.Mounts, plan.Image.Volumes = runtime.RelayNetwork, false, nil, nil
	relayed, relayedErr := workerSpec(plan, found)
	encoded, encodeErr := json.Marshal(map[string]any{
		"worker": isolated, "worker with a relay": relayed, "relay": relaySpec(plan, found),
		"network": internalNetwork(netip.MustParsePrefix("198.18.0.0/29"), plan.Labels()),
	})
	var generic any
	if err := errors.Join(err, relayedErr, encodeErr, json.Unmarshal(encoded, &generic)); err != nil {
		t.Fatal(err)
	}
	got, _ := json.MarshalIndent(withoutZeros(generic), "", "  ")

	const golden = "testdata/specs.json"
	if *update {
		_ = os.WriteFile(golden, got, 0o644)
	}
	want, _ := os.ReadFile(golden)
	if diff := cmp.Diff(string(want), string(got)); diff != "" {
		t.Errorf("if this is meant, run with -update:\n%s", diff)
	}
}

func withoutZeros(value any) any {
	if object, ok := value.(map[string]any); ok {
		maps.DeleteFunc(object, func(_ string, field any) bool {
			text, _ := json.Marshal(withoutZeros(field))
			return slices.Contains([]string{"null", "false", "0", `""`, "{}", "[0,0]"}, string(text))
		})
	}
	return value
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
