//go:build linux

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// answer is the documented form of every tool's.
type answer struct {
	Where, Outcome, Stdout, Stderr, Reason, Grant, Note, Patch string

	ExitCode *int `json:"exit_code"`
	Job      int
	Denied   []struct{ Host string }
	Passed   bool
	Gates    []struct{ Name, Verdict, Output string }
	Error    string `json:"-"`
}

type mcpClient struct {
	testing.TB
	*sdk.ClientSession
}

func connectMCP(t testing.TB, transport sdk.Transport) mcpClient {
	t.Helper()
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(context.Background(), transport, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { session.Close() })
	return mcpClient{t, session}
}

func startMCP(t testing.TB, server *exec.Cmd) mcpClient {
	t.Helper()
	return connectMCP(t, &sdk.CommandTransport{Command: server})
}

func (c mcpClient) call(tool string, arguments object) (a answer) {
	c.Helper()
	result, err := c.CallTool(context.Background(), &sdk.CallToolParams{Name: tool, Arguments: arguments})
	if err != nil {
		return answer{Error: err.Error()}
	} else if result.IsError {
		a.Error = encode(result.Content)
	}
	if err := json.Unmarshal([]byte(encode(result.StructuredContent)), &a); err != nil {
		c.Fatal(err)
	}
	return a
}

func (c mcpClient) run(command string) answer { return c.call("run", object{"command": command}) }

// until reads a job, after its first answer, until that has written text or has ended.
func (c mcpClient) until(a answer, text string) answer {
	for seen, tries := a.Stdout, 0; a.Outcome == "" && !strings.Contains(seen, text) && tries < 20; tries++ {
		a = c.call("read", object{"job": a.Job, "wait_seconds": 1})
		seen += a.Stdout
		a.Stdout = seen
	}
	return a
}

func TestMCP(t *testing.T) {
	onNative(t, map[string]func(*world){
		"commands": func(w *world) {
			w.Mkdir("sub")
			c := startMCP(w, w.Command("mcp"))
			a := c.call("run", object{"command": "cat; echo $A ${PWD##*/}; echo err >&2; touch /tmp/kept; exit 3", "input": "in ", "dir": "sub", "env": object{"A": "a"}})
			w.Equal("the answer", []any{a.Where, a.Outcome, a.ExitCode, a.Stdout, a.Stderr, a.Error}, []any{"sandboxed", "exited", new(3), "in a sub\n", "err\n", ""})
			w.Equal("state", c.run("ls /tmp/kept").Stdout, "/tmp/kept\n")
			w.Equal("a timeout", c.call("run", object{"command": "sleep 60", "timeout_seconds": 0.1}).Outcome, "timeout")
			flood := c.run(`printf 'first\377'; head -c 200000000 /dev/zero | tr '\0' x; echo last`).Stdout
			w.Contains(flood, "first\uFFFDxx", "bytes are left out", "xxlast")
			w.Equal("bounded", len(flood) < 33<<10, true)

			ctx, cancel := context.WithTimeout(w.Context(), 300*time.Millisecond)
			defer cancel()
			_, _ = c.CallTool(ctx, &sdk.CallToolParams{Name: "run", Arguments: object{"command": "sleep 60"}})
			w.Eventually(10*time.Second, "a cancelled command to end", func() bool { return strings.Contains(w.Host("sbx ls --json"), `"commands":0`) })
			w.Must(c.Close())
		},
		"jobs": func(w *world) {
			c := startMCP(w, w.Command("mcp"))
			server := c.until(c.call("run", object{"command": "echo up; sleep 60", "background": true}), "up")
			w.Equal("running", []string{server.Stdout, server.Outcome}, []string{"up\n", ""})
			prompt := c.until(c.call("run", object{"command": "stty size; read name; echo hello $name", "terminal": true}), "40 120")
			prompt = c.until(c.call("write", object{"job": prompt.Job, "input": "you\n"}), "the end")
			w.Equal("on a terminal", []any{prompt.Stdout, prompt.ExitCode}, []any{"you\r\nhello you\r\n", new(0)})
			w.Equal("stopped", c.call("stop", object{"job": server.Job}).Outcome, "signaled")
			w.Contains(c.call("read", object{"job": server.Job}).Error, "no job")
			c.call("run", object{"command": "sleep 60", "background": true}) // which ends with the server
		},
		"diff and gates": func(w *world) {
			w.Repository()
			w.Write("../policy.toml", "gates.check.run = 'echo a is $(cat a); grep -q good a'")
			for _, mode := range []string{"overlay", "rw"} {
				c := startMCP(w, w.Command("mcp", "--workspace-mode", mode, "--policy", "../policy.toml"))
				w.Equal("before", fmt.Sprint(c.call("gates", nil).Gates), "[{check failed with status 1 a is a}]")
				c.run("echo good >a; echo fresh >new")
				w.Contains(c.call("diff", nil).Patch, "-a\n+good\n", "+fresh\n")
				w.Equal("after", []bool{c.call("gates", object{"names": []string{"check"}}).Passed, w.Exists("new")}, []bool{true, mode == "rw"})
				w.Contains(c.call("gates", object{"names": []string{"other"}}).Error, "no gate")
				w.Must(c.Close())
			}
		},
		"a long call shows progress": func(w *world) {
			ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
			defer cancel()
			client := sdk.NewClient(&sdk.Implementation{Name: "test"}, &sdk.ClientOptions{
				ProgressNotificationHandler: func(context.Context, *sdk.ProgressNotificationClientRequest) { w.Write("heard", "") },
			})
			session, err := client.Connect(ctx, &sdk.CommandTransport{Command: w.Command("mcp")}, nil)
			w.Must(err)
			defer session.Close()
			params := &sdk.CallToolParams{Name: "run", Arguments: object{"command": "until test -e heard; do sleep 0.2; done"}}
			params.SetProgressToken(1)
			result, err := session.CallTool(ctx, params)
			w.Must(err)
			w.Contains(encode(result.StructuredContent), `"exit_code":0`)
		},
		"an oracle stays unread": func(w *world) {
			w.Write("../oracle/answer", "hush")
			w.Write("../policy.toml", "[gates.verify]\nrun = 'grep hush /oracle/answer && exit 7'\noracle = ['../oracle:/oracle']")
			w.Equal("the answer", fmt.Sprint(startMCP(w, w.Command("mcp", "--policy", "../policy.toml")).call("gates", nil).Gates),
				"[{verify failed with status 7 [sbx: the output of a gate with an oracle is not shown]}]")
		},
		"nothing widens the policy": func(w *world) {
			w.Setenv("HUSH", "hush")
			w.Write("~/file", "hush")
			c := startMCP(w, w.Command("mcp", "--allow", "a.test", "--timeout", "1s"))
			c.run(`echo 'allow = ["b.test"]
				gates.x.run = "true"' >sbx.toml`)
			w.Contains(c.run("curl -s b.test").Stdout, "denied b.test")
			w.Equal("denials", fmt.Sprint(c.call("denials", nil).Denied), "[{b.test}]")
			w.Contains(c.call("gates", nil).Error, "no gate")
			w.Contains(c.call("run", object{"command": "true", "host": true}).Error, "host")
			w.Equal("the host's", c.call("run", object{"command": "echo $HUSH; cat " + w.Path("~/file"), "env": object{"HUSH": ""}}).Stdout, "\n")
			w.Equal("a longer timeout", c.call("run", object{"command": "sleep 60", "timeout_seconds": 100}).Outcome, "timeout")
		},
		"grants": func(w *world) {
			w.Setenv("OUTER", "outer")
			c := startMCP(w, w.Command("mcp", "--host-grants", "--write", "~", "--read", w.Sbx))
			const line = "echo $OUTER $A | tee ../outside #\x1b[2K"
			request := func(command, grant string) answer {
				return c.call("run", object{"command": command, "env": object{"A": "a"}, "host": true, "grant": grant})
			}
			grant := request(line, "").Grant
			w.Contains(w.Host("sbx approve"), grant, `-c "echo $OUTER $A | tee ../outside #\x1b[2K"`, `variable "A=a"`)
			inside := c.run("HOME=" + w.Home + " " + w.Sbx + " approve --yes " + grant)
			w.Equal("approved from inside", []any{inside.ExitCode, request(line, grant).Reason, w.Exists("../outside")}, []any{new(125), "pending", false})

			w.Host("sbx approve --yes " + grant)
			used := request(line, grant)
			w.Equal("used", []string{used.Where, used.Stdout, w.Read("../outside"), request(line, grant).Reason}, []string{"granted", "outer a\n", "outer a\n", "consumed"})

			grant = request(line, "").Grant
			w.Host("sbx approve --yes " + grant)
			w.Equal("another command", request("id", grant).Reason, "digest_mismatch")
			grant = request(line, "").Grant
			w.Host("sbx approve --yes " + grant)
			c = startMCP(w, w.Command("mcp", "--host-grants"))
			w.Equal("another caller", request(line, grant).Reason, "wrong_principal")
		},
		"a caller over a network gets no grant": func(w *world) {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			w.Must(err)
			defer listener.Close()
			near, err := net.Dial("tcp", listener.Addr().String())
			w.Must(err)
			far, err := listener.Accept()
			w.Must(err)
			socket, err := far.(*net.TCPConn).File()
			w.Must(err)
			server := w.Command("mcp", "--host-grants")
			server.Stdin, server.Stdout = socket, socket
			w.Must(server.Start())
			socket.Close()
			far.Close()
			c := connectMCP(w, &sdk.IOTransport{Reader: near, Writer: near})
			a := c.call("run", object{"command": "hostname", "host": true})
			w.Equal("the answer", []string{a.Where, a.Stdout, a.Grant}, []string{"sandboxed", "sbx\n", ""})
			near.Close()
			w.Must(server.Wait())
		},
	})
}
