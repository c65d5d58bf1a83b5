//go:build linux

package e2e

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/sbx/sbx/e2e/testbed"
)

func BenchmarkAgents(b *testing.B) {
	d := bed.Docker(b)
	d.WithImages()
	t := newTrack(b, d.Env()...)
	t.env = append(t.env, "ANTHROPIC_API_KEY=dummy", "PATH="+realAgents(b)+":/usr/bin:/bin")
	t.sh(`mkdir -p ~/.claude/rules; echo {} >~/.claude/settings.json; touch ~/.claude/CLAUDE.md .mcp.json`)
	agent, own, plain := process("agent", bed.Bin("sbx"), "agent", "claude", "--", "--version"), process("own", realAgents(b)+"/claude", "--version"), sbxRun("sbx run", "true")
	medians := t.race(31, agent, own, plain)
	added := contestant{name: "what sbx agent adds to claude --version"}
	medians[added.name] = medians[agent.name] - medians[own.name]
	t.compare(medians, added, plain, 1/1.3)

	t.sh(`docker run --rm --detach --name box $1 sleep 600`, testbed.Images.Busybox)
	defer t.sh(`docker rm --force box`)
	server := exec.Command(bed.Bin("sbx"), "mcp", "--image", testbed.Images.Busybox)
	server.Dir, server.Env = t.dir, t.env
	client := startMCP(b, server)
	defer client.Close()
	call := contestant{name: "an MCP command", call: func() error {
		if a := client.run("true"); a.Outcome != "exited" {
			return errors.New(a.Error)
		}
		return nil
	}}
	peer := process("docker exec", strings.Fields("docker exec box sh -c true")...)
	t.compare(t.race(61, call, peer), call, peer, 10)
}
