package gates

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sbx/sbx/internal/tree"
	"github.com/sbx/sbx/sandbox"
	"github.com/sbx/sbx/workspace"
	"github.com/sbx/sbx/workspace/git"
)

// Entries of a gate's folder in the scratch.
const (
	outputsFolder = "outputs"
	cachesFolder  = "caches"
	baseFolder    = "base"
	seedFolder    = "seed"
)

// session is one call of Run.
type session struct {
	Runner
	gates        Set
	dir          string
	sheets       []workspace.Sheet // for every gate
	evidenceRoom atomic.Int64
}

// program guesses which of the host's programs a gate runs first.
func (g Gate) program() string {
	if len(g.Args) == 3 && g.Args[0] == "sh" {
		return append(strings.Fields(g.Args[2]), "")[0]
	}
	return g.Args[0]
}

// prepare gathers what a gate is given: its needs' outputs and cache writes, and then the base commit's files.
func (s *session) prepare(ctx context.Context, g Gate) (*sandbox.Step, error) {
	step := &sandbox.Step{Caches: s.path(g.Name, cachesFolder)}
	folders, err := sandbox.FindFolders(s.Sandboxes.Environ)
	dir, dirErr := folders.Workspace(g.Policy.Workspace)
	if err := errors.Join(err, dirErr, os.Mkdir(step.Caches, 0o700)); err != nil {
		return nil, err
	}
	sheets := slices.Clone(s.sheets)
	for _, need := range g.Needs {
		if err := inherit(step.Caches, s.path(need, cachesFolder)); err != nil {
			return nil, fmt.Errorf("cannot copy the caches of %s: %w", need, err)
		}
		if len(s.gates[s.gates.index(need)].Outputs) > 0 {
			sheets = append(sheets, workspace.Sheet{Dir: s.path(need, outputsFolder)})
		}
	}
	if len(g.FromBase) > 0 && s.Base != "" {
		base := workspace.Sheet{Dir: s.path(g.Name, baseFolder), Exact: g.FromBase}
		if err := errors.Join(os.Mkdir(base.Dir, 0o700), git.Find(s.Sandboxes.Environ, []string{dir}).Export(ctx, dir, s.Base, g.FromBase, base.Dir)); err != nil {
			return nil, invalid("from_base: %w", err)
		}
		sheets = append(sheets, base)
	}
	if len(sheets) > 0 && g.Policy.WorkspaceMode == sandbox.ReadWrite {
		return nil, invalid("it writes to the checkout, which does not have the changes to judge; apply them first")
	} else if len(sheets) > 0 {
		step.Seed, err = workspace.Compose(s.path(g.Name, seedFolder), dir, sheets...)
	}
	return step, err
}

// inherit copies what one folder of caches lacks of another. Links would let a gate change what its siblings read.
func inherit(target, source string) error {
	to, err := tree.Open(target)
	if err != nil {
		return err
	}
	defer to.Close()
	from, err := tree.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	return from.Walk(".", func(name string, info tree.Info) error {
		present, err := to.Lstat(name)
		if err == nil && !present.Exists() && info.Mode.Type() != fs.ModeIrregular {
			present, err = info, to.Copy(name, from, name, info)
		}
		if errors.Is(err, fs.ErrPermission) || err == nil && (!present.Mode.IsDir() || !from.Readable(name)) {
			return fs.SkipDir
		}
		return err
	})
}

// takeOutputs copies those of a gate that passed out of its sandbox, if another needs them.
func (s *session) takeOutputs(ctx context.Context, g Gate, box *sandbox.Sandbox, result sandbox.Result) error {
	if len(g.Outputs) == 0 || !result.Passed() || !slices.ContainsFunc(s.gates, func(other Gate) bool { return slices.Contains(other.Needs, g.Name) }) {
		return nil
	}
	if err := os.Mkdir(s.path(g.Name, outputsFolder), 0o700); err != nil {
		return err
	}
	dir, err := tree.Open(s.path(g.Name, outputsFolder))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := box.Fetch(ctx, "", g.Outputs, func(archive io.Reader) error {
		return dir.Extract(archive, workspace.MaxChangeSize, func(name string) string {
			if !tree.Globs(g.Outputs).Match(name) { // the gate has a say in what is sent
				return ""
			}
			return name
		})
	}); err != nil {
		return fmt.Errorf("cannot take its outputs: %w", err)
	}
	return nil
}
