// Package golden compares a backend's translation of one Plan with a file, so that a lost restriction shows as a diff.
package golden

import (
	"encoding/json"
	"errors"
	"flag"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
)

var update = flag.Bool("update", false, "rewrite golden files")

// Plan returns a plan with one of everything.
func Plan() *runtime.Plan {
	return &runtime.Plan{
		RunID: "aaaaaaaaaa",
		Owner: runtime.Owner{PID: 1},
		Image: runtime.Image{ID: "worker", Env: []string{"LD_PRELOAD=x", "GOMAXPROCS=9"}, Volumes: []string{"/data", "/work"}},
		Mounts: []mounts.Mount{{Source: "/work", Target: "/work"}, {Source: "/work/.git", Target: "/work/.git", ReadOnly: true}, {Target: "/work/keys", ReadOnly: true},
			{Source: "/a,b", Target: "/cache", LayerDir: "/layer"}},
		User:    runtime.User{UID: 1000, GID: 100},
		Limits:  runtime.Limits{Pids: 512, Memory: 1 << 30, CPUs: 1.5},
		Seccomp: &specs.LinuxSeccomp{DefaultAction: specs.ActErrno},
		Guest:   runtime.Process{Args: []string{"guest"}, Env: []string{"GOMAXPROCS=1"}},

		LinkSocket: true,
		RelayImage: runtime.Image{ID: "relay"},
		RelayGuest: runtime.Process{Args: []string{"guest"}},
	}
}

// Check compares value, as JSON without its zero fields, with the file at path.
func Check(t *testing.T, path string, value any) {
	t.Helper()
	var generic any
	encoded, err := json.Marshal(value)
	if err := errors.Join(err, json.Unmarshal(encoded, &generic)); err != nil {
		t.Fatal(err)
	}
	got, _ := json.MarshalIndent(withoutZeros(generic), "", "  ")
	if *update {
		_ = os.WriteFile(path, got, 0o644)
	}
	want, _ := os.ReadFile(path)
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
