//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/runtime/runtimetest"
)

// realAgents returns a folder, which anyone can reach, with the commands that `make deps` has installed from npm.
func realAgents(t testing.TB) string {
	installed, _ := filepath.Abs("../.tools/agents")
	dir := bed.Dir + "/agents"
	if os.Mkdir(dir, 0o755) == nil {
		if err := unix.Mount(installed, dir, "", unix.MS_BIND, ""); err != nil {
			t.Fatalf("%v; run `make deps`", err)
		}
	}
	return dir + "/node_modules/.bin"
}

// keySearch edits the workspace, and saves all that a shell can learn of keys.
const keySearch = `echo edited >a; { env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rahso 'dummy-[a-z-]*' ~ /tmp /etc /.sbx/*.*; } >found 2>&1; true`

// withModel points every agent at the mock.
func withModel(w *world, m *model, bin string) {
	w.Write("../ca.pem", m.ca)
	w.Env = append(w.Env, "PATH="+bin+":/usr/local/bin:/usr/bin:/bin", "SSL_CERT_FILE="+w.Path("../ca.pem"),
		"ANTHROPIC_BASE_URL=https://api.test", "OPENAI_BASE_URL=https://api.test/v1", "GOOGLE_GEMINI_BASE_URL=https://api.test")
}

func TestRealAgents(t *testing.T) {
	m, bin := startModel(t, "sh search.sh"), realAgents(t)
	for _, c := range []struct{ name, key, instructions, settings, withToken, args, resume string }{
		{
			"claude", "ANTHROPIC_API_KEY", ".claude/CLAUDE.md", ".claude/settings.json", `{"env": {"A": "dummy-in-settings"}, "sandbox": {"enabled": true}}`,
			"--dangerously-skip-permissions -p", "--continue",
		},
		{
			"codex", "OPENAI_API_KEY", ".codex/AGENTS.md", ".codex/config.toml", "model = 'mock'\n[mcp_servers.a]\ncommand = 'x'\nenv.A = 'dummy-in-settings'",
			"exec", "resume --last",
		},
		{
			"gemini", "GEMINI_API_KEY", ".gemini/GEMINI.md", ".gemini/settings.json", `{"mcpServers": {"a": {"env": {"A": "dummy-in-settings"}}}} // mine`,
			"--yolo --model gemini-2.5-flash", "--resume latest -p",
		},
		{
			"opencode", "ANTHROPIC_API_KEY", ".config/opencode/AGENTS.md", ".config/opencode/opencode.json", `{"provider": {"anthropic": {"options": {"apiKey": "dummy-in-settings"}}}}`,
			"run --model anthropic/claude-sonnet-4-5", "--continue",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			w, key := runtimetest.NewWorld(t, bed.Native(ordinaryUser)), "dummy-key-of-"+c.name
			w.Repository()
			withModel(w, m, bin)
			w.Setenv(c.key, key)
			w.Write("search.sh", keySearch)
			w.Write("~/"+c.instructions, "usual-instructions")
			w.Write("~/"+c.settings, c.withToken)

			w.Contains(w.Host("sbx agent "+c.name+" -- "+c.args+" first-prompt"), farewell)
			w.Equal("the workspace", w.Read("a"), "edited\n")
			w.Contains(m.heard(key), "first-prompt", "usual-instructions")
			w.Contains(w.Read("found"), "HOME=/.sbx/home")
			w.Lacks(w.Read("found"), key, "dummy-in-settings")

			w.Host("sbx gc; sbx agent " + c.name + " -- " + c.args + " " + c.resume + " second-prompt")
			w.Contains(m.heard(key), "first-prompt", "second-prompt")
			w.Equal("the user's settings", w.Read("~/"+c.settings), c.withToken)
		})
	}
	t.Run("in a terminal", func(t *testing.T) {
		t.Parallel()
		w := runtimetest.NewWorld(t, bed.Native(ordinaryUser))
		w.Repository()
		withModel(w, m, bin)
		w.Setenv("OPENAI_API_KEY", "dummy-key-of-terminal")
		w.Setenv("TERM", "xterm")
		w.Write("search.sh", "echo edited >a")
		cmd := w.Command("agent", "codex", "--fresh", "--", "--model", "mock")
		cmd.SysProcAttr.Setctty = true
		terminal, err := pty.StartWithAttrs(cmd, &pty.Winsize{Rows: 40, Cols: 120}, cmd.SysProcAttr)
		w.Must(err)
		defer terminal.Close()
		converse(w, terminal, "mock", "typed-prompt", "typed-prompt", "\r", farewell, "\x04")
		w.Must(cmd.Wait())
		w.Contains(m.heard("dummy-key-of-terminal")+w.Read("a"), "typed-prompt", "edited\n")
	})
}

// converse takes turns: it waits for a text on the screen, and types the next.
func converse(w *world, terminal *os.File, turns ...string) {
	w.Helper()
	defer time.AfterFunc(time.Minute, func() { terminal.Close() }).Stop()
	for screen, buffer := "", make([]byte, 4096); len(turns) > 0; {
		n, err := terminal.Read(buffer)
		if screen += string(buffer[:n]); err != nil {
			w.Fatalf("waiting for %q: %v\n%q", turns[0], err, screen[max(0, len(screen)-3000):])
		} else if strings.Contains(string(buffer[:n]), "\x1b[6n") { // where is the cursor?
			_, _ = terminal.WriteString("\x1b[1;1R")
		}
		if strings.Contains(screen, turns[0]) {
			time.Sleep(500 * time.Millisecond) // keys that come faster count as pasted
			_, _ = terminal.WriteString(turns[1])
			screen, turns = "", turns[2:]
		}
	}
}
