//go:build linux

package runtimetest

import (
	"fmt"
	"strings"
)

var policyCases = []testCase{
	{"a command cannot widen the next sandbox", func(w *World) {
		w.Write("~/private/notes", "hush")
		w.Clean(w.Sh(`echo 'read = ["~/private"]' >sbx.toml`))
		read := []string{"cat", w.Path("~/private/notes")}
		o := w.Run(read...)
		w.Ended(o, "refused", 125)
		w.Refused(o, `read = "~/private"`, "sbx trust")

		w.Must(w.Command("trust").Run())
		w.Equal("once trusted", w.Clean(w.Run(read...)), "hush")
		w.only(nil, []string{"echo >>sbx.toml", "ls " + w.Path("~/.local/state/sbx/trust")}, w.widest(), "~")
	}},

	{"a command cannot change the operator's files", func(w *World) {
		w.Write("policy.toml", "")
		w.Write("dotfiles/sbx", "")
		changes := []string{"echo >>policy.toml", "echo >>dotfiles/sbx"}
		w.only(changes, nil)
		w.Symlink(w.Path("dotfiles/sbx"), "~/.config/sbx/config.toml")
		w.only(nil, changes, "--policy", "policy.toml")
	}},

	{"a terminal asks", func(w *World) {
		w.Write("sbx.toml", `env = ["GIVEN=by the file"]`)
		for _, c := range []struct{ answer, then string }{{"", "sbx trust"}, {"y", "by the file"}} {
			r, _, _ := w.startOnTerminal(`echo $GIVEN`, true)
			asked, err := r.Out.ReadString(']')
			w.Must(err)
			w.Contains(asked, `env = "GIVEN=by the file"`, "[y/N]")
			r.Send(c.answer + "\n")
			w.Contains(r.Await().Stdout, c.then)
		}
	}},

	{"globs", func(w *World) {
		for _, name := range []string{"deploy/a.pem", "deploy/*.pem", "deploy/notes", "x/y/z.key", "app/[id]/page", "app/i/page"} {
			w.Write(name, "content")
		}
		w.Write("sbx.toml", "hide = ['deploy/*.pem', '**/*.key', 'none/*']\nworkspace_mode = 'ro'")
		w.Clean(w.Run("true"))
		w.only([]string{"grep content deploy/notes", "touch 'app/[id]/new'"},
			[]string{"grep content deploy/a.pem", "grep content x/y/z.key", "touch app/i/new"}, w.island(), "app/[id]")
		w.Refused(w.Run("--read", "none/*", "true"), "name a path that exists")
		w.Refused(w.Run("--hide", strings.Repeat("{a,b}", 50), "true"), "split it up")
		for i := range 1001 {
			w.Write(fmt.Sprint("many/", i), "")
		}
		w.Refused(w.Run("--hide", "many/*", "true"), "more than 1000")
	}},
}
