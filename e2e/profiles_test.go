//go:build linux

package e2e

import (
	"bufio"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/sbx/sbx/e2e/testbed"
	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/runtime/runtimetest"
)

// standIn puts a program on PATH, through a link, that runs its last argument as a script.
func standIn(w *world, command string) {
	w.Write("~/releases/1/"+command, "#!/bin/sh\nfor last; do :; done; eval \"$last\"")
	w.Write("~/releases/1/neighbour", "")
	w.Symlink("../releases/1/"+command, "~/bin/"+command)
	w.Setenv("PATH", w.Path("~/bin")+":/usr/bin:/bin")
}

// pausedAgent returns once an agent has run a script, and leaves it waiting.
func pausedAgent(w *world, name, script string) *exec.Cmd {
	cmd := w.Command("agent", name, script+"; echo ready; sleep 60")
	stdout, _ := cmd.StdoutPipe()
	w.Must(cmd.Start())
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	w.Equal("its first line", line, "ready\n")
	return cmd
}

func TestProfiles(t *testing.T) {
	onNative(t, map[string]func(*world){
		"what crosses": func(w *world) {
			standIn(w, "claude")
			w.Setenv("ANTHROPIC_API_KEY", "dummy")
			w.Setenv("CLAUDE_CONFIG_DIR", w.Path("~/moved"))
			for _, name := range []string{"~/moved/CLAUDE.md", "~/moved/hooks/h", "~/moved/history.jsonl", "~/moved/.credentials.json", ".claude/settings.json", ".mcp.json", ".codex/config.toml"} {
				w.Write(name, "mine")
			}
			w.Write("~/moved/settings.json", "\uFEFF{\"model\": \"kept\", \"apiKeyHelper\": \"hush\", \"env\": {\"A\": \"hush\"}}\r\n")
			out := w.Host(`sbx agent claude -- -p 'a  b' '' '
				printf "[%s]" "$1" "$2" "$3"; cat $CLAUDE_CONFIG_DIR/settings.json; ls ` + w.Path("~/releases/1") + ` $CLAUDE_CONFIG_DIR; mkdir .gemini
				for f in ~/.claude/CLAUDE.md ~/.claude/hooks/h ~/.claude/settings.json .claude/settings.json .claude/new .mcp.json .codex/config.toml free; do
					(echo x >>$f) 2>/dev/null && echo "wrote $f."; done; curl -s other.test' 2>&1`)
			w.Contains(out, "[-p][a  b][]", `"model": "kept"`, `"enabled": false`, "CLAUDE.md", "wrote free.", "denied other.test", ".gemini has appeared")
			w.Lacks(strings.Replace(out, "wrote free.", "", 1), "hush", "history", "credentials", "neighbour", "wrote")
		},
		"a home for each project and agent": func(w *world) {
			standIn(w, "claude")
			standIn(w, "gemini")
			w.Env = append(w.Env, "ANTHROPIC_API_KEY=dummy", "GEMINI_API_KEY=dummy")
			w.Mkdir("../other")
			crashing := pausedAgent(w, "claude", "echo yesterday >~/talk")
			w.Must(crashing.Process.Kill())
			_ = crashing.Wait()
			w.GC()
			w.Equal("who remembers", w.Host(`for agent in 'claude --fresh' 'claude -C ../other' gemini claude; do sbx agent $agent 'cat ~/talk 2>/dev/null || echo nothing; echo >~/talk'; done | xargs`),
				"nothing nothing nothing yesterday")
		},
		"what it leaves in its home leads nowhere": func(w *world) {
			standIn(w, "claude")
			w.Setenv("ANTHROPIC_API_KEY", "dummy")
			w.Write("~/victim/settings.json", "intact")
			w.Host(`sbx agent claude true; cd ~/.local/state/sbx/agents/claude/homes/*; rm -r .claude .claude.json; ln -s ~/victim .claude; ln -s ~/victim/new .claude.json`)
			w.Host("sbx agent claude true")
			w.Equal("the victim", w.Host("cd ~/victim; ls -A; cat *"), "settings.json\nintact")
		},
		"sbx's own login": func(w *world) {
			standIn(w, "grok")
			w.Write("~/.grok/auth.json", `"the user's"`)
			w.Mkdir("../other")
			const show, refresh = "cat ~/.grok/auth.json", `echo '"second"' >~/.grok/new; mv ~/.grok/new ~/.grok/auth.json`
			w.Contains(fails(w, "sbx agent grok --result ../result true")+w.Read("../result"), "sbx agent grok --login", `"outcome":"no_login"`, `"exit_code":125`)
			w.Contains(fails(w, "sbx agent grok --login true"), "without signing in")
			w.Host(`sbx agent grok --login 'mkdir -p ~/.grok; echo \"first\" >~/.grok/auth.json'`)
			w.Equal("in another project", w.Host("sbx agent grok -C ../other '"+show+"'"), `"first"`)

			holder := pausedAgent(w, "grok", refresh)
			w.Contains(fails(w, "sbx agent grok true"), "another run")
			w.Eventually(5*time.Second, "the refresh to be saved", func() bool { return strings.Contains(w.Read("~/.local/state/sbx/agents/grok/login"), "second") })
			w.Must(holder.Process.Kill())
			_ = holder.Wait()
			w.GC()
			w.Equal("afterwards, and the user's", w.Host("sbx agent grok -C ../other '"+show+"'; "+show), "\"second\"\n\"the user's\"")
		},
		"a gateway on this machine": func(w *world) {
			standIn(w, "claude")
			got := make(chan string, 1)
			w.Setenv("ANTHROPIC_API_KEY", "dummy")
			w.Setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:"+w.Serve(func(_ http.ResponseWriter, r *http.Request) { got <- r.Header.Get("X-Api-Key") }))
			w.Contains(w.Host(`sbx agent claude 'curl -fsS -H "X-Api-Key: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL && echo $ANTHROPIC_API_KEY'`), "sbx-placeholder")
			w.Equal("the key that it got", <-got, "dummy")
			w.Contains(fails(w, "sbx run --forward 81=a.test:80 --secret ANTHROPIC_API_KEY@http://localhost:81 true"), "own loopback")
		},
		"refusals": func(w *world) {
			standIn(w, "claude")
			w.Contains(fails(w, "sbx agent claude"), "ANTHROPIC_API_KEY", "sbx agent claude --login")
			w.Contains(fails(w, "sbx agent absent"), "claude, codex")
			w.Setenv("ANTHROPIC_API_KEY", "dummy")
			w.Contains(fails(w, "sbx agent claude -p hello"), "put -- before")
			w.Contains(fails(w, "sbx agent opencode"), "not on PATH")
			w.Contains(fails(w, "sbx agent opencode --result ../result -- -m other/model")+w.Read("../result"), `no provider "other"`, "no_login")
			for _, url := range []string{"https://me:hush@a.test", "https://a.test/?key=hush", "ftp://a.test", "a.test", "http://a.test"} {
				said := fails(w, "ANTHROPIC_BASE_URL='"+url+"' sbx agent claude true")
				w.Contains(said, "ANTHROPIC_BASE_URL")
				w.Lacks(said, "hush")
			}
		},
		"the user's own": func(w *world) {
			standIn(w, "mine")
			w.Write("~/.config/sbx/agents/mine.toml", "\uFEFFcommand = 'mine'\r\n[[providers]]\r\nkeys = ['MY_KEY']\r\nurl = 'https://a.test'\r\n")
			w.Equal("its key", w.Host(`MY_KEY=dummy sbx agent mine 'test -n "$MY_KEY" -a "$MY_KEY" != dummy && echo placeholder'`), "placeholder")
			w.Write("~/.config/sbx/agents/mine.toml", "command = 'mine'\nfile = []")
			w.Contains(fails(w, "sbx agent mine"), "mine.toml", "line 2")
		},
	})
}

// TestWorkerImage builds with no registry in reach, so a script stands in for npm.
func TestWorkerImage(t *testing.T) {
	d := bed.StartDocker(t, testbed.Options{})
	w := runtimetest.NewWorld(t, d.WithImages())
	w.Write("../node/usr/local/bin/npm", "#!/bin/sh\nfor last; do :; done; printf '#!/bin/sh\\necho %s $*' $last >/opt/node/bin/claude; chmod +x /opt/node/bin/claude")
	w.Write("../node/usr/local/bin/git", "")
	w.Write("../node/Dockerfile", "FROM "+testbed.Images.Busybox+"\nCOPY usr /usr")
	d.CLI("build", "--tag", images.NodeRef, "--tag", "images.test/base:1", w.Path("../node"))
	w.Setenv("ANTHROPIC_API_KEY", "dummy")
	const run = "sbx agent claude --image images.test/base:1 hello 2>&1"
	w.Contains(w.Host(run), "sbx: building", "@anthropic-ai/claude-code hello")
	w.Equal("again", w.Host(run), "@anthropic-ai/claude-code hello")
	w.Contains(fails(w, "sbx agent claude --image "+testbed.Images.Empty), "build", "--image")
}
