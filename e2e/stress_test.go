//go:build linux && stress

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/volume"
	"github.com/docker/docker/client"
	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/e2e/testbed"
	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/runtime/native"
	"github.com/sbx/sbx/runtime/runtimetest"
	"github.com/sbx/sbx/sandbox"
)

// TestStressCrowd has every run alive at once in one folder, each with a host and a file of its own.
func TestStressCrowd(t *testing.T) {
	d := bed.StartDocker(t, testbed.Options{})
	origin, err := bed.Network.ListenFar(80)
	if err != nil {
		t.Fatal(err)
	}
	defer origin.Close()
	go func() {
		_ = http.Serve(origin, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, r.Host) }))
	}()
	for transport, count := range map[string]int{"socket": 200, "relay": 64} {
		t.Run(transport, func(t *testing.T) {
			w := runtimetest.NewWorld(t, d.Target())
			for i := range count + 1 {
				w.Write(fmt.Sprint(i), "x")
			}
			ctx, stop := context.WithTimeout(t.Context(), 10*time.Minute)
			var collector sync.WaitGroup
			collector.Go(func() {
				for ctx.Err() == nil {
					w.Equal("collected", w.GC(), []string(nil))
				}
			})
			defer collector.Wait()
			defer stop()

			began, runs := time.Now(), make([]*runtimetest.Running, count)
			for i := range runs {
				runs[i] = w.Start("--egress", transport, "--allow", fmt.Sprintf("h%d.test", i), "--hide", fmt.Sprint(i), "sh", "-c", fmt.Sprintf(
					`echo %[1]d >/tmp/mine; echo ready; read go; cat %[1]d %[2]d /tmp/mine; curl -sf h%[1]d.test; curl -sf h%[2]d.test; true`, i, i+1))
			}
			for _, r := range runs {
				w.Equal("its first line", r.Line(), "ready")
			}
			allUp := time.Since(began)
			for _, r := range runs {
				r.In.Close()
			}
			for i, r := range runs {
				o := r.Await()
				w.Ended(o, "exited", 0)
				w.Equal(o.Stderr, []any{o.Stdout, fmt.Sprint(o.Denied), strings.Count(o.Stderr, "\n")}, []any{fmt.Sprintf("x%d\nh%[1]d.test\n", i), fmt.Sprintf("[{h%d.test 80 1}]", i+1), 1})
			}
			w.Equal("left", d.CLI("ps", "-aq")+d.CLI("network", "ls", "-q", "--filter", "label=sbx.run"), "")
			t.Logf("%d runs were all up after %.0f s, and all gone after %.0f s", count, allUp.Seconds(), time.Since(began).Seconds())
		})
	}
}

func TestStressKills(t *testing.T) {
	for _, c := range []struct {
		name   string
		rounds int // for each transport
		target func(*testing.T) runtimetest.Target
	}{
		{"native as root", 50, func(*testing.T) runtimetest.Target { return bed.Native(syscall.Credential{}) }},
		{"native", 50, func(*testing.T) runtimetest.Target { return bed.Native(ordinaryUser) }},
		{"containerd", 60, func(t *testing.T) runtimetest.Target { return bed.StartContainerd(t, testbed.Options{}).Target() }},
		{"docker", 60, func(t *testing.T) runtimetest.Target { return bed.StartDocker(t, testbed.Options{}).Target() }},
	} {
		t.Run(c.name, func(t *testing.T) { runtimetest.NewWorld(t, c.target(t)).CheckKills(c.rounds) })
	}
}

func TestStressFaults(t *testing.T) {
	tell(t, bed.StartDocker(t, testbed.Options{}), map[string]story{
		"daemon restarted": daemonRestarted, "daemon frozen": daemonFrozen, "relay killed": relayKilled, "disk full": diskFull,
	})
}

// diskFull fills the disk of sbx's state while commands run, each of which then exits with 0.
func diskFull(w *world, _ *testbed.Docker) {
	state := w.Path("../state")
	w.Mkdir(state)
	w.Must(unix.Mount("tmpfs", state, "tmpfs", 0, "size=200m"))
	defer unix.Unmount(state, unix.MNT_DETACH) //nolint:errcheck // removing the world would fail
	w.Setenv("XDG_STATE_HOME", state)
	fill := func() { w.Host("cat /dev/zero >../state/filler 2>/dev/null || :") }

	w.Repository()
	r := w.Pause("echo new >new; git add new; git commit -qm kept", "", "--workspace-mode", "overlay")
	fill()
	o := r.Finish()
	w.Ended(o, "lost", 125)
	w.Contains(o.Stderr, "no space left", "they are kept")
	w.Equal("once there is room", w.Host("rm ../state/filler; sbx gc >/dev/null 2>&1; sbx apply; git log -1 --format=%s; cat new"), "kept\nnew")

	w.Write("../policy.toml", "gates.a.run = 'cat /dev/zero >/tmp/filler 2>/dev/null || seq 100000 || true'")
	o, _, _ = w.Gate("--policy", "../policy.toml")
	w.Equal("a gate whose output is lost", o.Status, 125)
	w.Contains(o.Stdout+o.Stderr, "no space left")
}

// footprint is what a process holds.
type footprint struct{ HeapKiB, Goroutines, Descriptors int }

func ownFootprint() footprint {
	time.Sleep(100 * time.Millisecond) // for goroutines that are ending
	var memory goruntime.MemStats
	goruntime.GC()
	goruntime.GC()
	goruntime.ReadMemStats(&memory)
	files, _ := os.ReadDir("/proc/self/fd")
	return footprint{int(memory.HeapAlloc >> 10), goruntime.NumGoroutine(), len(files)}
}

// staysFlat compares the state after a tenth of the rounds with that after all.
func staysFlat(t *testing.T, rounds int, measure func() footprint, round func() (sandbox.Result, error)) {
	var early footprint
	for i := range rounds {
		if result, err := round(); err != nil || !result.Passed() {
			t.Fatalf("round %d: %+v, %v", i, result, err)
		} else if i == rounds/10 {
			early = measure()
		}
	}
	late := measure()
	if t.Logf("from %+v to %+v", early, late); late.HeapKiB > early.HeapKiB*5/4+512 || late.Goroutines > early.Goroutines+2 || late.Descriptors > early.Descriptors {
		t.Fail()
	}
}

func TestStressFlat(t *testing.T) {
	w := runtimetest.NewWorld(t, bed.Native(syscall.Credential{}))
	runner := sandbox.Runner{Backend: new(native.Backend), Guest: sandbox.GuestFile(w.Sbx), Environ: w.Env}
	policy := sandbox.Policy{Workspace: w.Workspace, Allow: []string{"a.test"}, Timeout: time.Hour}
	command := func() sandbox.Command {
		return sandbox.Command{Args: []string{"cat"}, Stdin: strings.NewReader("in"), Stdout: new(strings.Builder)}
	}
	t.Run("1,000 runs", func(t *testing.T) {
		staysFlat(t, 1000, ownFootprint, func() (sandbox.Result, error) { return runner.Run(t.Context(), policy, command()) })
	})
	box, err := runner.Create(t.Context(), policy, sandbox.Options{})
	w.Must(err)
	defer box.Close()
	exec := func() (sandbox.Result, error) { return box.Exec(t.Context(), command()) }
	t.Run("10,000 commands", func(t *testing.T) { staysFlat(t, 10_000, ownFootprint, exec) })
	t.Run("their guest", func(t *testing.T) { // whose resident memory and threads stand in for what only it could tell
		pid := w.Host(fmt.Sprint("pgrep -P ", os.Getpid(), " -f '[_]_guest'"))
		staysFlat(t, 10_000, func() footprint {
			time.Sleep(100 * time.Millisecond)
			status := w.Read("/proc/" + pid + "/status")
			files, _ := filepath.Glob("/proc/" + pid + "/fd/*")
			return footprint{runtimetest.StatusKiB(status, "RssAnon"), runtimetest.StatusKiB(status, "Threads"), len(files)}
		}, exec)
	})
}

// TestStressGC gives each dead run a container, two volumes and a scratch folder.
func TestStressGC(t *testing.T) {
	d := bed.StartDocker(t, testbed.Options{})
	w := runtimetest.NewWorld(t, d.WithImages())
	api, err := client.NewClientWithOpts(client.WithHost("unix://"+d.Socket), client.WithAPIVersionNegotiation())
	w.Must(err)
	dead, err := runtime.CurrentOwner()
	w.Must(err)
	dead.Started++
	for _, resources := range []int{252, 500, 1000} {
		for range resources / 4 {
			plan := runtime.Plan{RunID: runtime.NewRunID(), Owner: dead}
			w.Mkdir("~/.local/state/sbx/scratch/" + plan.FolderName() + "/tmp")
			_, err := api.ContainerCreate(t.Context(), &container.Config{Image: testbed.Images.Busybox, Cmd: []string{"true"}, Labels: plan.Labels()}, nil, nil, nil, plan.Resource("", "").Name)
			w.Must(err)
			for _, role := range []string{"0", "1"} {
				_, err = api.VolumeCreate(t.Context(), volume.CreateOptions{Name: plan.Resource("", role).Name, Labels: plan.Labels()})
				w.Must(err)
			}
		}
		time.Sleep(2 * time.Second) // or gc would wait for them to settle
		began := time.Now()
		removed := len(w.GC())
		t.Logf("%d resources took %.1f s", removed, time.Since(began).Seconds())
		w.Equal("removed, and left", []any{removed, d.CLI("ps", "-aq") + d.CLI("volume", "ls", "-q")}, []any{resources, ""})
	}
}
