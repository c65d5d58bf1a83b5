//go:build linux

package runtimetest

import (
	"bufio"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"time"
)

// Create starts the sandbox box for the rest of the test, and returns its run's id.
func (w *World) Create(flags ...string) string {
	w.Helper()
	out, err := w.Command(slices.Concat([]string{"create", "box"}, w.flags, flags)...).CombinedOutput()
	if err != nil {
		w.Fatalf("create: %v: %s", err, out)
	}
	w.Cleanup(func() { _ = w.Command("rm", "box").Run() })
	return strings.TrimSpace(string(out))
}

// StartExec starts `sbx exec box`.
func (w *World) StartExec(args ...string) *Running {
	w.Helper()
	r := w.prepare()
	r.Args = slices.Concat([]string{w.Sbx, "exec", "box", "--result", r.result}, args)
	return r.start()
}

// Exec runs a shell script in box.
func (w *World) Exec(script string, flags ...string) Outcome {
	w.Helper()
	return w.StartExec(append(flags, "sh", "-c", script)...).Finish()
}

// GateResult is the documented JSON form of one gate's.
type GateResult struct {
	Name  string `json:"name"`
	Error string `json:"error"`
	Result
}

// Gate runs `sbx gate` with its report in ../report, and returns each gate's outcome as "name:outcome".
func (w *World) Gate(args ...string) (o Outcome, outcomes string, results map[string]GateResult) {
	w.Helper()
	r := &Running{world: w, Cmd: w.Command(append([]string{"gate", "--report-dir", "../report"}, args...)...)}
	r.Stderr = &r.stderr
	o = r.start().Finish()
	var report struct {
		Version int          `json:"version"`
		Gates   []GateResult `json:"gates"`
	}
	if encoded, err := os.ReadFile(w.Path("../report/report.json")); err == nil {
		w.Must(json.Unmarshal(encoded, &report))
		w.Equal("the report's version", report.Version, 1)
	}
	results = map[string]GateResult{}
	for _, gate := range report.Gates {
		outcomes, results[gate.Name] = outcomes+" "+gate.Name+":"+gate.Outcome, gate
	}
	return o, strings.TrimSpace(outcomes), results
}

var warmCases = []testCase{
	{"commands come and go, side by side", func(w *World) {
		w.Mkdir("sub")
		id := w.Create("-e", "ALL=all")
		w.Clean(w.Exec("echo kept >~/state"))
		w.Equal("state, folder and variables", w.Clean(w.Exec("cat ~/state; echo ${PWD##*/} $ALL $ONE", "--dir", "sub", "-e", "ONE=one")), "kept\nsub all one")

		survivor, survives := sleeper()
		other := w.StartExec("sh", "-c", "(setsid "+survivor+" &); echo ready; cat; echo ${ONE-unset}; exit 3")
		other.expect("ready")
		victim, alive := sleeper()
		w.Ended(w.Exec("(setsid sh -c \"trap '' TERM; "+victim+"\" &); sleep 60", "--timeout", "300ms"), "timeout", 124)
		w.Equal("its tree, and the other's", []bool{alive(), survives()}, []bool{false, true})
		other.Send("input\n")
		o := other.Finish()
		w.Ended(o, "exited", 3)
		w.Equal("the other's output, id and tree", []any{o.Stdout, o.RunID, survives()}, []any{"input\nunset\n", id, false})

		w.Write("../in/file", "copied")
		w.Equal("a job, and a copy both ways", w.Host(`sbx cp ../in box:/tmp; n=$(sbx exec box -d sh -c 'cat /tmp/in/file; mv /tmp/in /tmp/out; exit 4')
			sbx job box $n --wait || echo " $?"; sbx cp box:/tmp/out ..; cat ../out/file`), "copied 4\ncopied")
		w.Host("sbx rm box")
		w.Equal("left", append(w.Leftovers(id), w.Scratch()...), []string(nil))
	}},

	{"gates", func(w *World) {
		w.Write("../oracle/answer", "42")
		w.Write("source", "42")
		w.Write("../policy.toml", `
			read = [".."]
			[gates.build]
			run = "mkdir bin; cp source bin/program; echo x >stray; echo 0 >source; test ! -s ../oracle/answer"
			outputs = ["bin"]
			artifacts = ["stray"]
			[gates.verify]
			run = "cmp bin/program /oracle/answer; cmp source bin/program; test ! -e stray; ! touch new"
			needs = ["build"]
			workspace_mode = "ro"
			oracle = ["../oracle:/oracle"]`)
		o, outcomes, results := w.Gate("--policy", "../policy.toml")
		w.Equal(o.Stdout+o.Stderr, []any{o.Status, outcomes}, []any{0, "build:exited verify:exited"})
		w.Equal("the checkout, an artifact, and stored changes", w.Host("ls; cat ../report/evidence/build/artifacts/stray; sbx diff --list"), "source\nx")
		w.Equal("left", w.Leftovers(results["verify"].RunID), []string(nil))
	}},
}

func warmSandboxDiesWithItsSupervisor(w *World) {
	limit := w.deathLimit()
	supervisor := w.Command("create", "box", "--foreground")
	out, err := supervisor.StdoutPipe()
	w.Must(err)
	w.Must(supervisor.Start())
	id, err := bufio.NewReader(out).ReadString('\n')
	w.Must(err)
	sleep, alive := sleeper()
	r := w.StartExec("sh", "-c", "echo ready; "+sleep)
	r.expect("ready")
	w.Equal("what gc takes of a live one", w.GC(), []string(nil))
	w.Eventually(10*time.Second, "the command to start", alive)
	w.Must(supervisor.Process.Kill())
	_ = supervisor.Wait()
	w.Eventually(limit, "the command to die", func() bool { return !alive() })
	w.Ended(r.Await(), "lost", 125)
	w.GC()
	w.Equal("left", w.Leftovers(strings.TrimSpace(id)), []string(nil))
}
