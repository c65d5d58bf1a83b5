package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/runtime"
)

func TestChooseGarbage(t *testing.T) {
	now := time.Now()
	old, young := runtime.Resource{Active: now.Add(-2 * idleLimit)}, runtime.Resource{Active: now}
	recent := runtime.Resource{Active: now.Add(-idleLimit / 2)}
	running := runtime.Resource{Active: old.Active, Running: true}
	for name, c := range map[string]struct {
		owner   runtime.Liveness
		run     []runtime.Resource
		garbage bool
	}{
		"alive, however idle":         {runtime.Alive, []runtime.Resource{old}, false},
		"dead, however busy":          {runtime.Dead, []runtime.Resource{young, running}, true},
		"unknown and idle":            {runtime.Unknown, []runtime.Resource{old, old}, true},
		"unknown, one part is recent": {runtime.Unknown, []runtime.Resource{old, recent}, false},
		"unknown, one part runs":      {runtime.Unknown, []runtime.Resource{old, running}, false},
		"before a reboot":             {runtime.Rebooted, []runtime.Resource{recent}, true},
		"a clone's, starting":         {runtime.Rebooted, []runtime.Resource{young}, false},
		"a clone's, running":          {runtime.Rebooted, []runtime.Resource{running}, false},
	} {
		want := map[bool]int{true: len(c.run)}[c.garbage]
		if got := chooseGarbage(c.run, now, func(runtime.Resource) runtime.Liveness { return c.owner }); len(got) != want {
			t.Errorf("%s: %d resources are garbage, want %d", name, len(got), want)
		}
	}
}

func TestRemoveScratchDeeperThanTheFileLimit(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "scratch")
	if err := os.MkdirAll(dir+strings.Repeat("/d", 300), 0o755); err != nil {
		t.Fatal(err)
	}
	var limit unix.Rlimit
	if err := errors.Join(unix.Getrlimit(unix.RLIMIT_NOFILE, &limit), unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 100, Max: limit.Max})); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Setrlimit(unix.RLIMIT_NOFILE, &limit) }()
	if err := removeScratch(dir); err != nil {
		t.Fatal(err)
	}
}
