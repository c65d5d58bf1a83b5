// Package mcp serves one sandbox to an agent that runs outside it, over the Model Context Protocol.
package mcp

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sbx/sbx/config"
	"github.com/sbx/sbx/grants"
	"github.com/sbx/sbx/sandbox"
)

// Server is one client's. No tool changes any of its fields.
type Server struct {
	Runner  *sandbox.Runner
	Config  config.Config
	Caller  grants.Principal // as the transport knows it
	Broker  *grants.Broker   // nil for no grants
	Version string

	mu    sync.Mutex
	box   *sandbox.Sandbox
	base  string // the commit that was checked out at the start
	jobs  map[int]*job
	count int
	busy  sync.WaitGroup // the jobs
}

// Serve answers until the client leaves or ctx ends, and returns what closing the sandbox gave.
func (s *Server) Serve(ctx context.Context, transport sdk.Transport) (sandbox.Result, error) {
	s.jobs = map[int]*job{}
	if _, err := s.sandbox(ctx); err != nil {
		return sandbox.Failure(err), err
	}
	server := sdk.NewServer(&sdk.Implementation{Name: "sbx", Version: s.Version}, &sdk.ServerOptions{
		Instructions: "Run shell commands with the run tool. They share one sandbox, which can write " + s.Config.Policy.Workspace + " and reach only allowed hosts.",
	})
	server.AddReceivingMiddleware(withProgress)
	readOnly := &sdk.ToolAnnotations{ReadOnlyHint: true}
	run := &sdk.Tool{Name: "run", Description: "Run a shell command in the sandbox. Files last between commands; processes that a command leaves behind do not, so start a server with background."}
	if s.Broker == nil {
		sdk.AddTool(server, run, func(ctx context.Context, _ *sdk.CallToolRequest, in runInput) (*sdk.CallToolResult, runOutput, error) {
			return s.run(ctx, hostRunInput{runInput: in})
		})
	} else {
		sdk.AddTool(server, run, func(ctx context.Context, _ *sdk.CallToolRequest, in hostRunInput) (*sdk.CallToolResult, runOutput, error) {
			return s.run(ctx, in)
		})
	}
	sdk.AddTool(server, &sdk.Tool{Name: "read", Description: "Read what a job has written since the last read, and its status if it has ended."}, s.read)
	sdk.AddTool(server, &sdk.Tool{Name: "write", Description: "Send input to a job, and read its answer."}, s.write)
	sdk.AddTool(server, &sdk.Tool{Name: "stop", Description: "Stop a job and all that it started."}, s.stop)
	sdk.AddTool(server, &sdk.Tool{Name: "gates", Description: "Run the project's checks on the files as they are now, each in a fresh sandbox."}, s.gates)
	sdk.AddTool(server, &sdk.Tool{Name: "diff", Description: "Show what has changed in the workspace, as a patch.", Annotations: readOnly}, s.diff)
	sdk.AddTool(server, &sdk.Tool{Name: "denials", Description: "List the hosts that the sandbox was denied. Only the user can allow one.", Annotations: readOnly}, s.denials)

	err := server.Run(ctx, transport)
	if ctx.Err() != nil || errors.Is(err, sdk.ErrConnectionClosed) || err != nil && strings.HasSuffix(err.Error(), "EOF") {
		err = nil
	}
	s.mu.Lock()
	box := s.box
	s.mu.Unlock()
	result, closeErr := box.Close()
	s.busy.Wait()
	return result, errors.Join(err, closeErr)
}

// sandbox starts another with the same policy if the last has gone, as when the host saves over a masked file.
func (s *Server) sandbox(ctx context.Context) (*sandbox.Sandbox, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	policy := s.Config.Policy
	if s.box != nil {
		select {
		case <-s.box.Done():
		default:
			return s.box, nil
		}
		closed, err := s.box.Close()
		if err == nil { // the user's own doing
			return nil, errors.New("the sandbox was removed; have the user restart this server")
		} else if closed.Changes > 0 {
			policy.From = closed.RunID
		}
		fmt.Fprintln(s.Runner.Notices, "sbx: starting the sandbox again:", strings.Map(sandbox.Visible, strings.Join(append(closed.Notes, closed.Error), "; ")))
	}
	box, err := s.Runner.Create(ctx, policy, sandbox.Options{})
	if err != nil {
		return nil, err
	}
	if s.box == nil {
		var commit strings.Builder
		_, _ = box.Exec(ctx, sandbox.Command{Args: []string{"git", "rev-parse", "--verify", "--quiet", "HEAD"}, Stdout: &commit}) // with none, diff says so
		s.base = strings.TrimSpace(commit.String())
	}
	s.box = box
	return box, nil
}
