//go:build linux

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

// sh runs a script in the track's folder.
func (t *track) sh(script string, args ...string) string {
	var stderr bytes.Buffer
	cmd := exec.Command("sh", append([]string{"-ec", script, bed.Bin("sbx")}, args...)...)
	cmd.Dir, cmd.Env, cmd.Stderr = t.dir, t.env, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", script, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// monorepo makes a repository that tracks 100,000 files in 10,000 folders, with as many again in node_modules, and a .env.
func (t *track) monorepo(name string) {
	for i := range 200_000 {
		dir := fmt.Sprintf("packages/p%d/src/m%d/%s", i/1000, i/40%25, []string{".", "a", "b", "c"}[i/10%4])
		if i >= 100_000 {
			dir = fmt.Sprintf("node_modules/n%d/lib%d", i/100, i/10%10)
		}
		dir = filepath.Join(t.dir, name, dir)
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(fmt.Sprintf("%s/file%d.ts", dir, i%10), []byte("export {}\n"), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	t.sh(`cd $1; printf 'node_modules\n.env\n' >.gitignore; touch .env; git init -q; git add -A; git -c user.name=b -c user.email=b@a.test commit -qm all; sync; sleep 2`, name)
}

func BenchmarkLargeRepository(b *testing.B) {
	t := newTrack(b, bed.Docker(b).Env()...)
	t.monorepo("large")
	t.sh("mkdir -p empty small; cp -r large/packages/p0 small")
	start := func(name, dir, mode string) contestant {
		return sbxRun(name, "-C", dir, "--workspace-mode", mode, "true")
	}
	empty, rw, layered := start("empty folder", "empty", "rw"), start("200,000 files, rw", "large", "rw"), start("200,000 files, overlay", "large", "overlay")
	medians := t.race(31, empty, rw, layered)
	t.compare(medians, rw, empty, 1/1.3)
	t.compare(medians, layered, empty, 1/1.3)

	// The same 100 edits in both trees.
	for _, verb := range []string{"diff", "apply"} {
		var pair []contestant
		for _, tree := range [][3]string{{"large", "packages/p0", "200,000"}, {"small", "p0", "1,000"}} {
			c := process(verb+" in "+tree[2]+" files", bed.Bin("sbx"), verb, "-C", tree[0])
			c.before = func() {
				t.sh(`"$0" run -C $1 --workspace-mode overlay sh -c 'for f in $0/src/m?/*.ts; do echo x >>$f; done' $2`, tree[0], tree[1])
			}
			pair = append(pair, c)
		}
		t.compare(t.race(11, pair...), pair[0], pair[1], 0)
	}
}

// BenchmarkWarmCaches has each command time itself, which leaves start-up aside.
func BenchmarkWarmCaches(b *testing.B) {
	goEnv, err := exec.Command("go", "env", "GOMODCACHE", "GOCACHE").Output()
	if err != nil {
		b.Fatal(err)
	}
	caches := strings.Fields(string(goEnv))
	t := newTrack(b, append(bed.Docker(b).Env(), "GOMODCACHE="+caches[0], "GOCACHE="+caches[1], "GOFLAGS=-buildvcs=false", "GOTOOLCHAIN=local")...)
	source, _ := filepath.Abs("..")
	t.sh(`mkdir go; git -C "$1" ls-files -z | tar -C "$1" --null -cT - | tar -xC go --exclude sbx.toml; cp -a "$1/.tools/npm-project" npm`, source)
	for _, job := range [][3]string{
		{"go build after an edit", "go", `echo "var _ = 1$(date +%N)" >>sandbox/undo.go; go build -o /dev/null ./cmd/sbx`},
		{"npm test", "npm", "npm test"},
	} {
		timed := func(name, how string) contestant {
			return contestant{name: name, measure: func() time.Duration {
				nanoseconds, _ := strconv.ParseInt(t.sh(`cd $1; `+how+` sh -ec "$2"`, job[1], `began=$(date +%s%N); (`+job[2]+`) >/dev/null; echo $(($(date +%s%N) - began))`), 10, 64)
				return time.Duration(nanoseconds)
			}}
		}
		inside, outside := timed(job[0], `"$0" run --pids 4096 -e GOFLAGS`), timed("on the host", "")
		t.compare(t.race(11, inside, outside), inside, outside, 1/1.05)
	}
}
