package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sbx/sbx/grants"
	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/sandbox"
)

const (
	// defaultTimeout is for a command in the foreground, unless the policy has one.
	defaultTimeout = 10 * time.Minute
	shell          = "/bin/sh"
)

type runInput struct {
	Command        string            `json:"command" jsonschema:"a line or a script for sh"`
	Dir            string            `json:"dir,omitempty" jsonschema:"where it starts; by default the workspace"`
	Env            map[string]string `json:"env,omitempty" jsonschema:"variables to add"`
	Input          string            `json:"input,omitempty" jsonschema:"its standard input"`
	TimeoutSeconds float64           `json:"timeout_seconds,omitempty" jsonschema:"600 by default, and none for a job; never more than the policy's"`
	Background     bool              `json:"background,omitempty" jsonschema:"return a job at once"`
	Terminal       bool              `json:"terminal,omitempty" jsonschema:"the same, with a terminal, for a program that asks questions"`
}

type hostRunInput struct {
	runInput
	Host  bool   `json:"host,omitempty" jsonschema:"ask the user to let this one command run outside the sandbox"`
	Grant string `json:"grant,omitempty" jsonschema:"what that returned; give it with the very same command once the user has approved"`
}

type runOutput struct {
	Where    grants.Place     `json:"where,omitempty" jsonschema:"sandboxed, granted (on the host) or refused"`
	Outcome  sandbox.Outcome  `json:"outcome,omitempty" jsonschema:"absent while a job runs"`
	ExitCode *int             `json:"exit_code,omitempty"`
	Stdout   string           `json:"stdout"`
	Stderr   string           `json:"stderr,omitempty"`
	Job      int              `json:"job,omitempty"`
	Denied   []network.Denial `json:"denied,omitempty"`
	Reason   grants.Reason    `json:"reason,omitempty"`
	Grant    string           `json:"grant,omitempty"`
	Note     string           `json:"note,omitempty"`
}

func (o *runOutput) ended(result sandbox.Result) {
	o.Outcome, o.ExitCode, o.Denied = result.Outcome, &result.ExitCode, result.Denied[:min(len(result.Denied), 10)]
	o.Note = strings.TrimSpace(strings.Join(append(result.Hints, result.Error), "\n"))
}

// timeout never goes past the policy's.
func (s *Server) timeout(in runInput) time.Duration {
	const longest = 1 << 30 // seconds
	asked, limit := time.Duration(min(max(in.TimeoutSeconds, 0), longest)*float64(time.Second)), s.Config.Policy.Timeout
	if asked == 0 && !in.Background && !in.Terminal {
		asked = cmp.Or(limit, defaultTimeout)
	}
	return min(cmp.Or(asked, limit), cmp.Or(limit, asked))
}

func (s *Server) run(ctx context.Context, in hostRunInput) (_ *sdk.CallToolResult, out runOutput, _ error) {
	var own []string // always with a value, since a bare name would fetch the host's
	for _, name := range slices.Sorted(maps.Keys(in.Env)) {
		own = append(own, name+"="+in.Env[name])
	}
	wish := grants.Wish{Host: in.Host, Grant: in.Grant}
	onHost, err := s.hostCommand(in, own, wish)
	if err != nil {
		return nil, out, err
	}
	decision, err := s.Broker.Decide(s.Caller, onHost, wish)
	switch out.Where = decision.Place; {
	case err != nil:
		return nil, out, err
	case decision.Place == grants.Granted:
		return nil, out, s.runOnHost(ctx, onHost, in.runInput, &out)
	case decision.Place != grants.Sandboxed:
		if out.Reason, out.Grant = decision.Reason, decision.Grant; decision.Reason == grants.Pending {
			out.Note = "Nothing has run. Ask the user to run `sbx approve`, then repeat this call with the grant within two minutes."
		}
		return &sdk.CallToolResult{IsError: decision.Reason != grants.Pending}, out, nil
	}

	box, err := s.sandbox(ctx)
	if err != nil {
		return nil, out, err
	}
	command := sandbox.Command{Args: []string{"sh", "-c", in.Command}, Dir: in.Dir, Env: own, Timeout: s.timeout(in.runInput)}
	if in.Background || in.Terminal {
		out.Job, err = s.start(box, command, in.runInput)
		return nil, out, err
	}
	var stdout, stderr buffer
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(in.Input), &stdout, &stderr
	result, err := box.Exec(ctx, command)
	out.Stdout, out.Stderr = stdout.take(), stderr.take()
	out.ended(result)
	return &sdk.CallToolResult{IsError: err != nil}, out, nil
}

// hostCommand is what would run outside the sandbox. Nothing that the operator is not shown may reach it.
func (s *Server) hostCommand(in hostRunInput, own []string, wish grants.Wish) (c grants.Command, err error) {
	if wish == (grants.Wish{}) {
		return c, nil
	} else if in.Background || in.Terminal || in.Input != "" {
		return c, errors.New("a command on the host runs in the foreground, with no input; leave those out")
	}
	c = grants.Command{Line: in.Command, Root: s.Config.Policy.Workspace, Dir: in.Dir, Shell: shell, Env: slices.Concat(s.Runner.Environ, own), Own: own}
	if !filepath.IsAbs(c.Dir) {
		c.Dir = filepath.Join(c.Root, c.Dir)
	}
	if c.Dir, err = filepath.EvalSymlinks(c.Dir); err != nil {
		return c, fmt.Errorf("the folder %q cannot be used on the host; name another", in.Dir)
	}
	return c, nil
}

func (s *Server) runOnHost(ctx context.Context, c grants.Command, in runInput, out *runOutput) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout(in))
	defer cancel()
	var stdout, stderr buffer
	status, err := grants.Run(ctx, c, &stdout, &stderr)
	if out.Stdout, out.Stderr, out.Outcome, out.ExitCode = stdout.take(), stderr.take(), sandbox.Exited, &status; ctx.Err() != nil {
		out.Outcome, status = sandbox.TimedOut, sandbox.ExitTimeout
	}
	return err
}
