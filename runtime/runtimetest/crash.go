//go:build linux

package runtimetest

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// GC runs `sbx gc --json` and returns what it lists, as "kind name", sorted.
func (w *World) GC(flags ...string) (listed []string) {
	w.Helper()
	cmd := w.Command(append([]string{"gc", "--json"}, flags...)...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	var listing struct{ Resources []struct{ Kind, Name string } }
	if err != nil || json.Unmarshal(out, &listing) != nil {
		w.Errorf("gc: %v: %s%s", err, out, &stderr)
	}
	for _, resource := range listing.Resources {
		listed = append(listed, resource.Kind+" "+resource.Name)
	}
	slices.Sort(listed)
	return listed
}

// Crash kills a run that is under way, and returns its id.
func (w *World) Crash(flags ...string) string {
	w.Helper()
	r := w.Pause("", "", flags...)
	id := w.RunID()
	w.Must(r.Process.Kill())
	r.Await()
	return id
}

// deathLimit is how soon a command must follow its sbx. It shortens a cluster's patience.
func (w *World) deathLimit() time.Duration {
	if w.Features.Cluster {
		w.Setenv("SBX_KUBE_PATIENCE", "3s")
		return 5 * time.Second
	}
	return time.Second
}

// atRandomMoments sends a signal to runs at moments spread over a whole run, on every transport.
func (w *World) atRandomMoments(signal syscall.Signal, rounds int, check func(Outcome)) {
	limit := w.deathLimit()
	random := rand.New(rand.NewPCG(1, uint64(signal)))
	for _, transport := range w.Features.Transports {
		flags := []string{"--allow", "a.test", "--egress", transport, w.widest(), "~"}
		began := time.Now()
		w.Clean(w.Sh("true", flags...))
		whole := time.Since(began)
		for range rounds {
			sleep, alive := sleeper()
			r := w.Start(append(flags, "sh", "-c", sleep+" & sleep 0.02")...)
			time.Sleep(time.Duration(random.Int64N(int64(whole))))
			w.Must(r.Process.Signal(signal))
			check(r.Await())
			w.Eventually(limit, "the command to die", func() bool { return !alive() })
		}
	}
}

// usualRounds is how many moments the suite tries on each transport.
const usualRounds = 5

// CheckKills kills runs at random moments beside one that lives, and checks that one gc then leaves just that one.
func (w *World) CheckKills(rounds int) {
	w.Write("~/docs/notes", "")
	w.Repository()
	state := func() []any { return []any{w.tree(), w.Host(Listing + "; git log --format=%H; cd ~/docs; " + Listing)} }
	before := state()
	living := w.Pause("", "echo unharmed")
	spared, ids := w.Scratch(), map[string]bool{}
	w.atRandomMoments(syscall.SIGKILL, rounds, func(Outcome) {
		for _, scratch := range w.Scratch() {
			ids[runIDOf(scratch)] = scratch != spared[0]
		}
	})
	w.GC()
	for id, killed := range ids {
		if killed {
			w.Equal("left", w.Leftovers(id), []string(nil))
		}
	}
	w.Equal("scratch", w.Scratch(), spared)
	w.Equal("the living", w.Clean(living.Finish()), "unharmed")
	w.Equal("the user's files", state(), before)
	w.Sound()
}

var crashCases = []testCase{
	{"commits are kept", commitsOutliveACrash},
	{"an overlay's changes are kept", changesOutliveACrash},
	{"a warm sandbox dies with its supervisor", warmSandboxDiesWithItsSupervisor},

	{"the command dies with sbx", func(w *World) {
		limit := w.deathLimit()
		for _, transport := range w.Features.Transports {
			sleep, alive := sleeper()
			r := w.Pause("trap '' TERM HUP; setsid "+sleep+" &", "", "--allow", "a.test", "--egress", transport)
			w.Eventually(10*time.Second, "the command to start", alive)
			id := w.RunID()
			w.Must(r.Process.Kill())
			w.Eventually(limit, "the command to die", func() bool { return !alive() })

			// Nobody has waited for sbx yet, and a zombie owns nothing.
			w.Contains(fmt.Sprint(w.GC()), "scratch", id)
			w.Equal("left", slices.Concat(w.Leftovers(id), w.Scratch()), []string(nil))
			r.Await()
		}
	}},

	{"killed at any moment", func(w *World) { w.CheckKills(usualRounds) }},

	{"interrupted at any moment", func(w *World) {
		w.atRandomMoments(syscall.SIGINT, usualRounds, func(o Outcome) {
			if o.RunID == "" { // too early for sbx to have done anything
				return
			}
			if o.Status != 0 {
				w.Ended(o, "signaled", 130)
			}
			w.Equal("left after "+o.Stderr, slices.Concat(w.Leftovers(o.RunID), w.Scratch()), []string(nil))
		})
	}},

	{"a later run sweeps", func(w *World) {
		transports := w.Features.Transports
		id := w.Crash("--allow", "a.test", "--egress", transports[min(1, len(transports)-1)])
		w.Eventually(30*time.Second, "the sweep", func() bool {
			w.Clean(w.Run("true"))
			return len(w.Scratch()) == 0
		})
		w.Equal("left", w.Leftovers(id), []string(nil))
	}},

	{"gc spares the living", func(w *World) {
		stop := make(chan struct{})
		var collectors sync.WaitGroup
		for range 2 {
			collectors.Go(func() {
				for range 2000 {
					select {
					case <-stop:
						return
					default:
						w.Equal("collected", w.GC(), []string(nil))
					}
				}
			})
		}
		defer collectors.Wait()
		defer close(stop)
		for _, transport := range w.Features.Transports {
			w.Equal("output", w.Clean(w.Sh("sleep 0.2; echo fine", "--allow", "a.test", "--egress", transport)), "fine")
		}
	}},

	{"dry run, then two at once", func(w *World) {
		id := w.Crash()
		w.Contains(fmt.Sprint(w.GC("--dry-run")), "scratch "+w.Scratch()[0])
		w.Equal("still there", len(w.Scratch()), 1)
		var collectors sync.WaitGroup
		collectors.Go(func() { w.GC() })
		collectors.Go(func() { w.GC() })
		collectors.Wait()
		w.Equal("left", w.Leftovers(id), []string(nil))
	}},

	{"scratch that is not garbage", func(w *World) {
		w.Crash()
		dead := w.Scratch()[0]
		dir, name := filepath.Split(dead)
		fields := strings.Split(name, "-") // sbx, id.v1, machine, boot, namespace, pid, start
		variant := func(id string, changes map[int]string) string {
			changed := slices.Clone(fields)
			changed[1] = id + ".v1"
			for i, value := range changes {
				changed[i] = value
			}
			return dir + strings.Join(changed, "-")
		}
		elsewhere := map[int]string{2: "1", 3: "1"}
		reusedPid, young, old := variant("aaaaaaaaaa", map[int]string{5: fmt.Sprint(os.Getpid())}), variant("bbbbbbbbbb", elsewhere), variant("cccccccccc", elsewhere)
		w.Mkdir(reusedPid, young, old, dir+"stranger")
		w.Must(os.Chtimes(old, time.Time{}, time.Now().Add(-2*time.Hour)))
		w.Write("~/precious/file", "intact")
		w.Symlink(w.Path("~/precious"), variant("dddddddddd", nil))
		w.Symlink(w.Path("~/precious"), dead+"/tmp/link")

		w.GC()
		w.Equal("kept", w.Scratch(), []string{young, variant("dddddddddd", nil), dir + "stranger"})
		w.Equal("the file behind the links", w.Read("~/precious/file"), "intact")
		w.Must(os.RemoveAll(dir))
	}},

	{"full disk", func(w *World) {
		w.mount("tmpfs", "../small")
		w.Must(unix.Mount("", w.Path("../small"), "", unix.MS_REMOUNT, "size=64k"))
		w.Setenv("SBX_SCRATCH", w.Path("../small"))
		w.Refused(w.Run("true"), "no space left", "SBX_SCRATCH")
		left, err := os.ReadDir(w.Path("../small"))
		w.Must(err)
		w.Equal("entries left", len(left), 0)
	}},
}
