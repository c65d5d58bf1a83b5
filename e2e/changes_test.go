//go:build linux

package e2e

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/sbx/sbx/runtime/runtimetest"
)

var overlay = []string{"--workspace-mode", "overlay"}

// fails runs a script on the host that must end with sbx's own failure, and returns what it said.
func fails(w *world, script string) string {
	w.Helper()
	cmd := w.HostCommand(script)
	out, _ := cmd.CombinedOutput()
	w.Equal("the status of "+script, cmd.ProcessState.ExitCode(), 125)
	return string(out)
}

func TestChanges(t *testing.T) {
	onNative(t, map[string]func(*world){
		"the host changes a file": func(w *world) {
			w.Host("for f in during after deleted touched free; do echo old >$f; done")
			r := w.Pause("for f in *; do echo agent >>$f; done", "", overlay...)
			w.Host("echo user >during; rm deleted")
			w.Clean(r.Finish())
			w.Host("echo user >after; touch touched")
			w.Contains(fails(w, "sbx apply"), `"after", "deleted", "during" since`, "nothing is applied")
			w.Equal("untouched", w.Read("free"), "old\n")
			w.Equal("the rest", w.Host("sbx apply --skip-conflicts 2>/dev/null; cat * | xargs"), "user user old agent old agent")
			w.Contains(w.Host("sbx diff; sbx discard"), "+++ b/after", `"during" changed on the host`)
			w.Contains(fails(w, "sbx diff"), "no changes are stored")
		},
		"never through a symlink": func(w *world) {
			w.Host("mkdir dir ../outside inside; echo old | tee dir/file ../outside/file inside/file")
			w.Clean(w.Sh("echo new >dir/file; touch dir/new", overlay...))
			for _, target := range []string{"../outside", "inside"} {
				w.Contains(fails(w, "rm -r dir; ln -s "+target+" dir; sbx apply"), `"dir/file", "dir/new"`)
				w.Equal("the target", w.Host("ls dir/; cat dir/file"), "file\nold")
			}
		},
		"no new repository, and no guarded path": func(w *world) {
			o := w.Sh("git init -q .; git init -q deep/er; git init -q --bare bare; mkdir .GIT; echo x >absent; echo x >kept; mkfifo pipe", append(overlay, "--protect", "absent")...)
			said(w, o, `".GIT", ".git", "bare/HEAD", "deep/er/.git"`, `protected: "absent"`)
			w.Equal("the files", w.Host("sbx apply; ls -A . deep/er | xargs; git -C bare rev-parse 2>/dev/null || echo none"), ".: bare deep kept deep/er:\nnone")
		},
		"what the command closes is still collected": func(w *world) {
			w.Clean(w.Sh(`mkdir d; echo x >d/f; printf y >"$(printf 'odd\377\n\033')"; chmod 0 d/f d .`, overlay...))
			w.Contains(w.Host("sbx diff --stat"), `"odd\377\012\033"`, "2 files changed")
			w.Equal("the modes", w.Host("sbx apply; stat -c %a d; chmod 700 d; stat -c %a d/f; cat odd*"), "0\n0\ny")
		},
		"a file that is too large is kept where it is": func(w *world) {
			o := w.Sh("truncate -s 1T sparse", overlay...)
			w.Contains(o.Stderr, "larger than 32 GiB", "they are kept in")
			w.Clean(w.Run("true"))
			w.Host("rm ~/.local/state/sbx/scratch/*/layer0/upper/sparse; sbx gc")
		},
		"the default is the last run, and never an earlier one": func(w *world) {
			first := w.Sh("touch first", overlay...)
			w.Clean(w.Sh("true", overlay...))
			w.Equal("an empty run", w.Host("sbx diff; sbx apply; ls"), "")
			w.Contains(fails(w, "sbx apply"), "--list")
			w.Clean(w.Sh("mv first second", "--from", first.RunID))
			w.Equal("a run on top of another", w.Host("sbx apply; ls"), "second")
			w.Host("echo other >first")
			w.Refused(w.Run("--from", first.RunID, "true"), `"first"`)
			w.Refused(w.Run("--from", "../trust", "true"), "no changes are stored")
			w.Refused(w.Run("--from", first.RunID, "--workspace-mode", "rw", "true"), "sbx apply")
		},
		"a patch stays text on a terminal": func(w *world) {
			w.Clean(w.Sh(`printf 'evil\r\033[2Kharmless\n' >file`, overlay...))
			cmd := w.Command("diff")
			terminal, err := pty.StartWithAttrs(cmd, nil, cmd.SysProcAttr)
			w.Must(err)
			defer terminal.Close()
			shown, _ := io.ReadAll(terminal)
			w.Must(cmd.Wait())
			w.Contains(string(shown), "+evil\uFFFD\uFFFD[2Kharmless")
		},
		"apply is killed": func(w *world) {
			w.Host("for i in $(seq 1500); do echo old >$i; done")
			before := w.Host(runtimetest.Listing)
			const edit = "for i in $(seq 1500); do echo new >$i; done; rm 1*; mkdir 1; " + runtimetest.Listing
			for _, next := range []string{"sbx discard", "sbx gc"} {
				want := w.Clean(w.Sh(edit, overlay...))
				apply := w.Command("apply")
				w.Must(apply.Start())
				w.Eventually(time.Minute, "the first change", func() bool { return !w.Exists("199") })
				w.Must(apply.Process.Kill())
				_ = apply.Wait()
				if w.Equal("half-way", w.Read("999"), "old\n"); next == "sbx discard" {
					want = before
				}
				w.Equal("after "+next, w.Host(next+"; "+runtimetest.Listing), want)
			}
		},
		"a write fails": func(w *world) {
			w.Host("mkdir z; echo old >a")
			w.Clean(w.Sh("echo new >a; touch z/new", overlay...))
			w.Contains(fails(w, "chmod 555 z; sbx apply"), "permission denied", "taken back")
			w.Equal("before and after a retry", w.Host("cat a; chmod 755 z; sbx apply; cat a"), "old\nnew")
		},
		"the home folder is refused": func(w *world) {
			w.Refused(w.Run("-C", "~", "--workspace-mode", "overlay", "true"), "credentials", "overlay")
		},
	})
}

func TestGrafts(t *testing.T) {
	onNative(t, map[string]func(*world){
		"refusals": func(w *world) {
			w.Write("~/private/file", "hush")
			w.Write("~/.ssh/key", "hush")
			w.Write("../deps/file", "")
			w.Symlink(w.Path("~/private"), "link")
			for flags, want := range map[string]string{
				"--mount link:/in": "planted", "--copy link/file:/in": "planted", "--mount ../deps:link": "planted", "--private link/below": "planted",
				"--copy ~/.ssh/key": "hidden", "--mount ~/.ssh:/in": "hidden", "--mount ../deps:absent": "no placeholder", "--mount ../deps:.": "cover the workspace",
				"--mount ../deps:/proc/x": "its own", "--mount ../deps": "no target", "--mount ../deps:/in:ro": "no options", "--private /x --volume /x": "there already",
			} {
				w.Refused(w.Run(append(strings.Fields(flags), "true")...), want)
			}
		},
		"a copy leaves out what is hidden, and follows no symlink": func(w *world) {
			w.Write("../in/secret", "hush")
			w.Write("~/secret", "hush")
			w.Symlink(w.Path("~/secret"), "../in/link")
			w.Equal("output", w.Clean(w.Sh("ls /in; cat /in/* 2>/dev/null; :", "--copy", "../in:/in", "--hide", "../in/secret")), "link")
		},
		"an oracle is no part of the changes": func(w *world) {
			w.Write("../oracle/test", "")
			w.Clean(w.Sh("ls tests/hidden/test >tests/log", append(overlay, "--mount", "../oracle:tests/hidden")...))
			w.Equal("applied", w.Host("sbx apply; find . | sort | xargs"), ". ./tests ./tests/log")
		},
		"a volume lasts, outside the checkout": func(w *world) {
			w.Repository()
			w.Clean(w.Sh("echo linux >node_modules/binary; git status --porcelain", "--volume", "node_modules"))
			w.Equal("the next run", w.Clean(w.Sh("cat node_modules/binary", "--volume", "node_modules")), "linux")
			w.Equal("the checkout", w.Host("ls -A node_modules"), "")
		},
		"only cache folders cross": func(w *world) {
			cached := []string{".cargo/registry", ".cargo/git", ".npm/_cacache", ".local/share/pnpm/store", ".bun/install/cache", ".m2/repository", ".gradle/caches"}
			for _, dir := range cached {
				w.Write("~/"+dir+"/warm", "")
			}
			for _, name := range []string{".cargo/config.toml", ".npm/_logs/log", ".m2/settings.xml", ".gradle/gradle.properties"} {
				w.Write("~/"+name, "hush")
			}
			const look = `grep -rs hush $HOST; ls $CARGO_HOME/*/warm ~/.npm/_cacache/warm $npm_config_store_dir/warm $BUN_INSTALL_CACHE_DIR/warm ` +
				`~/.m2/repository/warm ~/.gradle/caches/warm 2>/dev/null | wc -l`
			count := func(flags ...string) string { return w.Clean(w.Sh(look, append(flags, "-e", "HOST="+w.Home)...)) }
			w.Equal("with no project", count(), "0")
			w.Equal("by name", count("--caches", "cargo,maven"), "3")
			w.Host("mkdir web; touch Cargo.toml web/package.json pnpm-lock.yaml bun.lock pom.xml build.gradle")
			w.Equal("with all", count(), "7")
			w.Equal("with none", count("--caches", "none"), "0")
		},
		"runs at once have a cache layer each": func(w *world) {
			w.Write("~/go/pkg/mod/module", "")
			r := w.Pause("touch $GOMODCACHE/first", "", "--caches", "go")
			w.Equal("the second", w.Clean(w.Sh("ls $GOMODCACHE", "--caches", "go")), "module")
			w.Clean(r.Finish())
		},
	})
}
