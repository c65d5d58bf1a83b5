//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sbx/sbx/config"
	"github.com/sbx/sbx/gates"
	"github.com/sbx/sbx/runtime/native"
	"github.com/sbx/sbx/sandbox"
)

// BenchmarkScale times each command on a usual project and on one of ten times the size.
// It uses the native backend, where nearly all of the time is sbx's own.
func BenchmarkScale(b *testing.B) {
	origin, err := bed.Network.ListenFar(80)
	if err != nil {
		b.Fatal(err)
	}
	defer origin.Close()
	go func() { _ = http.Serve(origin, http.NotFoundHandler()) }()

	t := newTrack(b)
	usual, large := t.project(1), t.project(10)
	for i := range usual {
		large[i].name = "ten times that"
		t.compare(t.race(3, usual[i], large[i]), usual[i], large[i], 0)
	}
}

// project returns the contestants in a project with, for each step of scale: 2,000 tracked files, 100 rules,
// 10 hidden files, 10 gates, 200 edits, 100 commits, 1,000 requests, 10 MB of output and 2 live sandboxes.
func (t *track) project(scale int) (all []contestant) {
	p := *t
	p.dir = filepath.Join(t.dir, fmt.Sprint(scale))
	p.env = append(t.env[:len(t.env):len(t.env)], "SBX_BACKEND=native", "XDG_STATE_HOME="+p.dir+"-state", fmt.Sprint("N=", scale), "PATH="+filepath.Dir(bed.Bin("sbx"))+":/usr/bin:/bin")
	for i := range 2000 * scale {
		name := fmt.Sprintf("%s/src/p%d/m%d/f%d.go", p.dir, i/200, i/20%10, i%20)
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(strings.Repeat(fmt.Sprintln("// line of", i), 100)), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	p.sh(`for i in $(seq 0 $((10*N-1))); do touch src/p$i/.env; done; echo .env >.gitignore
		{ echo "allow = [$(seq -f '"h%g.test",' $((100*N)))]"; seq -f "gates.g%g.run = 'true'" $((10*N)); } >sbx.toml
		git init -q; git config user.name b; git config user.email b@a.test; git add -A; git commit -qm all; sbx trust
		for i in $(seq $((2*N))); do sbx create box$i; done`)
	t.Cleanup(func() { p.sh(`sbx rm $(seq -f box%g $((2*N)))`) })

	const edit = `for f in src/p*/m0/*.go; do echo // >>$f; done`
	edited := func() { p.sh(`sbx run --workspace-mode overlay sh -c "$1"`, edit) }
	add := func(name string, before func(), call func() error) {
		all = append(all, contestant{name: name, before: before, call: call})
	}
	cli := func(name, script string, before func()) {
		add(name, before, func() error { p.sh(script+" >/dev/null", edit); return nil })
	}
	cli("plan", "sbx plan", nil)
	cli("trust", "sbx trust", nil)
	cli("run", "sbx run true", nil)
	cli("run, with output", "sbx run head -c ${N}0000000 /dev/zero", nil)
	cli("run, with edits in an overlay", `sbx run --workspace-mode overlay sh -c "$1"`, nil)
	cli("diff", "sbx diff", edited)
	cli("diff --stat", "sbx diff --stat", nil)
	cli("run --from", `sbx run --from $(sbx diff --json | cut -d'"' -f6) true`, nil)
	cli("discard", "sbx discard", edited)
	cli("apply", "sbx apply", edited)
	cli("run, with commits", `sbx run sh -c 'for i in $(seq ${0}00); do printf "commit refs/heads/b$1\ncommitter b <b@a.test> $i +0000\ndata 0\nM 644 inline f$i\ndata <<E\n$1 $i\nE\n"; done | git fast-import --quiet' $N $$`, nil)
	cli("run, with requests", `sbx run curl -s "http://h1.test/[1-${N}000]"`, nil)
	cli("log", "sbx log", nil)
	cli("gate", `sbx gate --report-dir ../report$N`, nil)
	cli("create and rm", "sbx create more; sbx rm more", nil)
	cli("exec", "sbx exec box1 true", nil)
	cli("exec, with output", "sbx exec box1 head -c ${N}0000000 /dev/zero", nil)
	cli("job, with output", "sbx job box1 --wait $(sbx exec box1 --detach head -c ${N}000000 /dev/zero)", nil)
	cli("cp in", "sbx cp src box1:/tmp/src", func() { p.sh("sbx exec box1 rm -rf /tmp/src") })
	cli("cp out", "sbx cp box1:/tmp/src ../out", func() { p.sh("rm -rf ../out") })
	cli("ls", "sbx ls", nil)
	cli("allow", "sbx allow box1 more.test", nil)
	cli("gc", "sbx gc", nil)

	loaded, err := config.Sources{Workspace: p.dir, Environ: p.env}.Load(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	runner := sandbox.Runner{Backend: new(native.Backend), Guest: sandbox.GuestFile(bed.Bin("sbx")), Environ: p.env}
	output := fmt.Sprintf("head -c %d0000000 /dev/zero", scale)
	for _, line := range [][2]string{{"Run", "true"}, {"Run, with output", output}} {
		add("library: "+line[0], nil, func() error {
			_, err := runner.Run(t.Context(), loaded.Policy, sandbox.Command{Args: strings.Fields(line[1]), Stdout: io.Discard})
			return err
		})
	}
	add("library: gates", nil, func() error {
		_, err := gates.Runner{Sandboxes: runner}.Run(t.Context(), loaded.Gates)
		return err
	})

	server := exec.Command(bed.Bin("sbx"), "mcp", "--workspace-mode", "overlay")
	server.Dir, server.Env = p.dir, p.env
	var client mcpClient
	connected := func() { // only now, since the host must not write under an overlay
		if client.TB == nil {
			client = startMCP(t.B, server)
			client.run(edit)
		}
	}
	tool := func(name, tool string, arguments object) {
		add("MCP: "+name, connected, func() error {
			if a := client.call(tool, arguments); a.Error != "" {
				return errors.New(a.Error)
			}
			return nil
		})
	}
	tool("run", "run", object{"command": "true"})
	tool("run, with output", "run", object{"command": output})
	tool("diff", "diff", nil)
	tool("gates", "gates", nil)
	return all
}
