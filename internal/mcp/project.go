package mcp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sbx/sbx/gates"
	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/sandbox"
	"github.com/sbx/sbx/workspace"
)

// withChanges calls use with an overlay's changes as they are now, or with nil if the workspace has no overlay.
func (s *Server) withChanges(ctx context.Context, use func(*sandbox.Sandbox, *workspace.Changes) error) error {
	box, err := s.sandbox(ctx)
	if err != nil {
		return err
	}
	scratch, err := s.Runner.NewScratch()
	if err != nil {
		return err
	}
	changes, err := box.Peek(filepath.Join(scratch.Dir, "changes"))
	if err == nil {
		err = use(box, changes)
	}
	return errors.Join(err, scratch.Remove())
}

type diffOutput struct {
	Patch string `json:"patch"`
}

// gitDiff takes new files in through an index of its own.
const gitDiff = `index=$(mktemp); trap 'rm -f "$index"' EXIT; cp -p "$(git rev-parse --git-path index)" "$index"
	export GIT_INDEX_FILE="$index"; git add --intent-to-add .; git diff --no-ext-diff "$0" -- .`

func (s *Server) diff(ctx context.Context, _ *sdk.CallToolRequest, _ struct{}) (_ *sdk.CallToolResult, out diffOutput, _ error) {
	var patch, complaint buffer
	err := s.withChanges(ctx, func(box *sandbox.Sandbox, changes *workspace.Changes) error {
		if changes != nil {
			return changes.WritePatch(&patch)
		} else if s.base == "" {
			return errors.New("there is no commit to compare with, or no git; have the user start this server with --workspace-mode overlay")
		}
		result, err := box.Exec(ctx, sandbox.Command{Args: []string{"sh", "-ec", gitDiff, s.base}, Stdout: &patch, Stderr: &complaint})
		if err == nil && !result.Passed() {
			err = fmt.Errorf("git diff failed: %s", complaint.take())
		}
		return err
	})
	return nil, diffOutput{patch.take()}, err
}

type denialsOutput struct {
	Denied []network.Denial `json:"denied,omitempty"`
	Note   string           `json:"note"`
}

func (s *Server) denials(ctx context.Context, _ *sdk.CallToolRequest, _ struct{}) (_ *sdk.CallToolResult, out denialsOutput, _ error) {
	box, err := s.sandbox(ctx)
	if err != nil {
		return nil, out, err
	}
	return nil, denialsOutput{box.Denials(), "The user can allow a host with: sbx allow " + box.RunID() + " HOST"}, nil
}

type gatesInput struct {
	Names []string `json:"names,omitempty" jsonschema:"by default all"`
}

type gatesOutput struct {
	Passed bool         `json:"passed"`
	Gates  []gateOutput `json:"gates,omitempty"`
}

type gateOutput struct {
	Name    string `json:"name"`
	Verdict string `json:"verdict"`
	Output  string `json:"output,omitempty" jsonschema:"only if it did not pass"`
}

// maxOutputs is how many gates' output one answer has.
const maxOutputs = 3

// gateLog collects the first failures' output.
type gateLog map[string]string

func (gateLog) Started(string) {}

func (l gateLog) Finished(result gates.Result, output string) {
	if result.Passed() || len(l) == maxOutputs || result.Outcome == gates.Skipped {
		return
	}
	var text buffer
	if file, err := os.Open(output); err == nil {
		_, _ = io.Copy(&text, file)
		file.Close()
	}
	l[result.Name] = strings.TrimSpace(text.take() + "\n" + result.Error)
}

func (s *Server) gates(ctx context.Context, _ *sdk.CallToolRequest, in gatesInput) (_ *sdk.CallToolResult, out gatesOutput, _ error) {
	err := s.withChanges(ctx, func(_ *sandbox.Sandbox, changes *workspace.Changes) error {
		log := gateLog{}
		report, err := gates.Runner{Sandboxes: *s.Runner, Base: s.Config.Base, From: changes, Progress: log}.Run(ctx, s.Config.Gates, in.Names...)
		out.Passed = report.ExitCode() == 0
		for _, g := range report.Gates {
			// The agent's own code could print an oracle.
			if log[g.Name] != "" && slices.ContainsFunc(s.Config.Gates, func(gate gates.Gate) bool { return gate.Name == g.Name && len(gate.Oracles) > 0 }) {
				log[g.Name] = "[sbx: the output of a gate with an oracle is not shown]"
			}
			out.Gates = append(out.Gates, gateOutput{g.Name, g.Verdict(), log[g.Name]})
		}
		return err
	})
	return nil, out, err
}
