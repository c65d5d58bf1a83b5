package gates

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/sbx/sbx/internal/tree"
	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/sandbox"
)

// Bounds of the artifacts in one bundle. Passing one is an error.
const (
	maxArtifact  = 256 << 20 // each
	maxEvidence  = 2 << 30   // all
	maxArtifacts = 10_000    // of one gate
)

// A gate's evidence, in its folder of the scratch and then of the bundle.
const (
	outputFile      = "output.log"
	egressFile      = "egress.jsonl"
	planFile        = "plan.json"
	artifactsFolder = "artifacts"
)

// private is how everything in a bundle is created.
func private(folder bool) tree.Info {
	if folder {
		return tree.Info{Mode: fs.ModeDir | 0o700, UID: os.Geteuid(), GID: os.Getegid()}
	}
	return tree.Info{Mode: 0o600, UID: os.Geteuid(), GID: os.Getegid()}
}

// takeArtifacts copies all of a gate's artifacts out of its sandbox, or none.
func (s *session) takeArtifacts(ctx context.Context, g Gate, box *sandbox.Sandbox) (err error) {
	if len(g.Artifacts) == 0 || s.Reports == nil {
		return nil
	}
	dir, err := tree.Open(s.path(g.Name))
	if err != nil {
		return err
	}
	defer dir.Close()
	globs := map[string]tree.Globs{} // by the folder that they start at
	for _, glob := range g.Artifacts {
		rest, absolute := strings.CutPrefix(glob, "/")
		root := map[bool]string{true: "/"}[absolute]
		globs[root] = append(globs[root], rest)
	}
	taker := &artifactTaker{session: s, dir: dir, redactor: box.Redactor()}
	for root, patterns := range globs {
		err = errors.Join(err, box.Fetch(ctx, root, patterns, func(archive io.Reader) error { return taker.take(archive, patterns) }))
	}
	if err != nil {
		s.evidenceRoom.Add(taker.size)
		return errors.Join(fmt.Errorf("cannot take its artifacts: %w", err), dir.RemoveAll(artifactsFolder))
	}
	return nil
}

type artifactTaker struct {
	*session
	dir      *tree.Tree
	redactor network.Redactor
	count    int
	size     int64
}

func (t *artifactTaker) take(archive io.Reader, patterns tree.Globs) error {
	return tree.ReadArchive(archive, func(header *tar.Header, content io.Reader) error {
		if header.Typeflag != tar.TypeReg || !patterns.Match(header.Name) {
			return nil
		}
		if header.Size > maxArtifact {
			return invalid("%.200q has %d bytes, and an artifact can have %d MiB; leave it out, or compress it", header.Name, header.Size, maxArtifact>>20)
		}
		if t.count, t.size = t.count+1, t.size+header.Size; t.evidenceRoom.Add(-header.Size) < 0 || t.count > maxArtifacts {
			return invalid("a gate can have %d of them, and all gates %d GiB; narrow the globs", maxArtifacts, maxEvidence>>30)
		}
		name := path.Join(artifactsFolder, t.redactor.Text(header.Name))
		if err := t.dir.MakeFolders(path.Dir(name), func(string) tree.Info { return private(true) }); err != nil {
			return err
		}
		return t.dir.Replace(name, ".sbx-draft", private(false), t.redactor.Reader(content))
	})
}

// describe saves the plan and the egress record of a sandbox that has been closed.
func (s *session) describe(g Gate, box *sandbox.Sandbox) error {
	if s.Reports == nil {
		return nil
	}
	dir, err := tree.Open(s.path(g.Name))
	if err != nil {
		return err
	}
	defer dir.Close()
	record, err := os.Open(box.Log().Path)
	if err != nil {
		return err
	}
	defer record.Close()
	plan, err := json.MarshalIndent(box.Explain(), "", "  ")
	return errors.Join(err,
		dir.Create(planFile, private(false), strings.NewReader(box.Redactor().Text(string(plan)+"\n"))),
		dir.Create(egressFile, private(false), box.Redactor().Reader(record)))
}

// redactResult is for what a command can put there, such as a token in the name of a host that was denied.
func redactResult(result sandbox.Result, redactor network.Redactor) (redacted sandbox.Result) {
	encoded, _ := json.Marshal(result)
	if json.Unmarshal([]byte(redactor.Text(string(encoded))), &redacted) != nil || redacted.Outcome != result.Outcome || redacted.ExitCode != result.ExitCode {
		// A secret that reads like a part of the Result itself is no secret from its readers.
		result.Denied, result.Notes = []network.Denial{}, nil
		return result
	}
	return redacted
}
