package gates

import (
	"bytes"
	"cmp"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sbx/sbx/internal/tree"
	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/sandbox"
)

// ReportVersion is the version of a Report's JSON form.
const ReportVersion = 1

// Skipped is the outcome of a gate that did not run to its end, because of another or an interrupt.
const Skipped sandbox.Outcome = "skipped"

// Result is one gate's.
type Result struct {
	Name string `json:"name"`
	sandbox.Result
	Retries int `json:"retries,omitempty"` // after disruptions
}

// SandboxFailed reports whether the gate has no verdict through no fault of its command's status.
func (r Result) SandboxFailed() bool {
	return r.Outcome == sandbox.Refused || r.Outcome == sandbox.Unavailable || r.Outcome == sandbox.Lost
}

// Failed reports whether the gate ran and did not pass.
func (r Result) Failed() bool { return !r.Passed() && !r.SandboxFailed() && r.Outcome != Skipped }

// Verdict says how the gate ended in a few words, none of which come from the gate.
func (r Result) Verdict() string {
	switch {
	case r.Passed():
		return "passed"
	case r.Outcome == sandbox.Exited:
		return fmt.Sprint("failed with status ", r.ExitCode)
	case r.Outcome == sandbox.Signaled:
		return fmt.Sprint("was ended by signal ", r.Signal)
	case r.SandboxFailed():
		return fmt.Sprintf("could not be judged (%s)", r.Outcome)
	}
	return map[sandbox.Outcome]string{sandbox.TimedOut: "timed out", sandbox.OutOfMemory: "ran out of memory", Skipped: "was skipped"}[r.Outcome]
}

// Duration is how long the gate took, rounded for people.
func (r Result) Duration() time.Duration {
	return (time.Duration(r.DurationMS) * time.Millisecond).Round(100 * time.Millisecond)
}

// Report is a run of gates.
type Report struct {
	Version int      `json:"version"`
	Gates   []Result `json:"gates"`
}

// ExitCode is 0 if all passed, 1 if one failed, and otherwise 125: a retry may then succeed.
func (r Report) ExitCode() int {
	switch {
	case slices.ContainsFunc(r.Gates, Result.Failed):
		return 1
	case len(r.Gates) == 0 || slices.ContainsFunc(r.Gates, func(g Result) bool { return !g.Passed() }):
		return sandbox.ExitFailed
	}
	return 0
}

// Entries of a Dir.
const (
	reportFile     = "report.json"
	junitFile      = "junit.xml"
	evidenceFolder = "evidence"
	evidenceMarker = ".sbx-evidence" // in it, so that no folder of the user's is taken for one
	partialFolder  = ".sbx-partial"
)

// Dir is where a report goes. The code under test may have prepared it, if it is in the workspace.
type Dir struct{ files *tree.Tree }

// OpenDir creates the folder if need be, and removes an earlier report, so that none is there unless this run writes it. The caller closes it.
func OpenDir(dir, workspace string) (*Dir, error) {
	facts := mounts.NewFacts()
	if cwd, _ := os.Getwd(); !filepath.IsAbs(dir) {
		dir = facts.Resolve(cwd).Real + "/" + dir
	}
	found := facts.Resolve(dir)
	if i := slices.IndexFunc(found.Links, func(link string) bool { return mounts.Within(link, workspace) }); i >= 0 {
		return nil, invalid("--report-dir leads through %q, a symlink in the workspace; name a folder outside it", found.Links[i])
	}
	err := os.MkdirAll(found.Real, 0o700)
	d := new(Dir)
	if err == nil {
		d.files, err = tree.Open(found.Real)
	}
	if err != nil {
		return nil, invalid("--report-dir: %w; name a folder that you can write", err)
	}
	entries, _ := d.files.List(evidenceFolder)
	if marker, _ := d.files.Lstat(path.Join(evidenceFolder, evidenceMarker)); len(entries) > 0 && !marker.Exists() {
		err = fmt.Errorf("%q is not one of sbx's; move it, or name another folder", filepath.Join(found.Real, evidenceFolder))
	} else {
		err = errors.Join(d.files.RemoveAll(evidenceFolder), d.files.RemoveAll(partialFolder))
	}
	if err := errors.Join(d.files.Remove(reportFile), d.files.Remove(junitFile), err); err != nil {
		d.Close()
		return nil, invalid("--report-dir: %w", err)
	}
	return d, nil
}

// Close releases the folder.
func (d *Dir) Close() error {
	if d == nil {
		return nil
	}
	return d.files.Close()
}

// write puts the bundle in place in one step, and report.json last.
func (d *Dir) write(report Report, s *session) error {
	if d == nil {
		return nil
	}
	encoded, _ := json.MarshalIndent(report, "", "  ")
	err := errors.Join(d.files.RemoveAll(partialFolder), d.files.RemoveAll(evidenceFolder))
	for _, step := range []func() error{
		func() error { return d.copyEvidence(report, s.dir) },
		func() error { return d.files.Rename(partialFolder, evidenceFolder) },
		func() error {
			return d.files.Replace(junitFile, partialFolder, private(false), bytes.NewReader(junit(report, s)))
		},
		func() error {
			return d.files.Replace(reportFile, partialFolder, private(false), bytes.NewReader(append(encoded, '\n')))
		},
	} {
		if err == nil {
			err = step()
		}
	}
	if err != nil {
		_ = d.files.RemoveAll(partialFolder)
		return fmt.Errorf("cannot write the report: %w", err)
	}
	return nil
}

func (d *Dir) copyEvidence(report Report, scratch string) error {
	from, err := tree.Open(scratch)
	if err != nil {
		return err
	}
	defer from.Close()
	if err := errors.Join(d.files.Create(partialFolder, private(true), nil), d.files.Create(path.Join(partialFolder, evidenceMarker), private(false), nil)); err != nil {
		return err
	}
	var wanted tree.Globs
	for _, g := range report.Gates {
		wanted = append(wanted, fmt.Sprintf("%s/{%s,%s,%s,%s}", g.Name, outputFile, egressFile, planFile, artifactsFolder))
	}
	return from.Glob(wanted, func(name string, info tree.Info) error {
		target := path.Join(partialFolder, name)
		if err := d.files.MakeFolders(path.Dir(target), func(string) tree.Info { return private(true) }); err != nil || !info.IsFile() {
			return err
		}
		return d.files.Copy(target, from, name, private(false))
	})
}

// junitTail is how much of a gate's output goes into junit.xml.
const junitTail = 64 << 10

// junit relies on encoding/xml, which replaces whatever XML cannot hold.
func junit(report Report, s *session) []byte {
	type problem struct {
		Message string `xml:"message,attr"`
		Text    string `xml:",chardata"`
	}
	type testCase struct {
		Name    string   `xml:"name,attr"`
		Class   string   `xml:"classname,attr"`
		Time    float64  `xml:"time,attr"`
		Failure *problem `xml:"failure"`
		Error   *problem `xml:"error"`
		Skipped *problem `xml:"skipped"`
		Output  string   `xml:"system-out,omitempty"`
	}
	suite := struct {
		XMLName  xml.Name   `xml:"testsuite"`
		Name     string     `xml:"name,attr"`
		Tests    int        `xml:"tests,attr"`
		Failures int        `xml:"failures,attr"`
		Errors   int        `xml:"errors,attr"`
		Skipped  int        `xml:"skipped,attr"`
		Cases    []testCase `xml:"testcase"`
	}{Name: "sbx", Tests: len(report.Gates)}
	for _, g := range report.Gates {
		c := testCase{Name: g.Name, Class: "sbx.gates", Time: float64(g.DurationMS) / 1000, Output: tail(s.path(g.Name, outputFile), junitTail)}
		switch p := (&problem{g.Verdict(), cmp.Or(g.Error, g.Verdict())}); {
		case g.Failed():
			c.Failure, suite.Failures = p, suite.Failures+1
		case g.SandboxFailed():
			c.Error, suite.Errors = p, suite.Errors+1
		case !g.Passed():
			c.Skipped, suite.Skipped = p, suite.Skipped+1
		}
		suite.Cases = append(suite.Cases, c)
	}
	encoded, _ := xml.MarshalIndent(suite, "  ", "  ")
	return fmt.Appendf(nil, "%s<testsuites>\n%s\n</testsuites>\n", xml.Header, encoded)
}

// tail returns a file's last bytes.
func tail(path string, size int64) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	var text strings.Builder
	if _, err := file.Seek(-size, io.SeekEnd); err == nil {
		text.WriteString("[sbx: the rest is in the evidence]\n")
	}
	_, _ = io.Copy(&text, file)
	return text.String()
}
