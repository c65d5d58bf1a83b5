package cli

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/sbx/sbx/gates"
	"github.com/sbx/sbx/sandbox"
)

// display shows gates as they go. Each one's output comes in one piece when it has ended, on
// stdout. On a terminal a line at the bottom shows those that run, and a gate that passes says nothing more.
type display struct {
	gates  gates.Set
	live   bool
	github bool

	mu      sync.Mutex
	running []string
	began   map[string]time.Time
	ticker  *time.Timer
}

func newDisplay(set gates.Set) *display {
	d := &display{gates: set, github: os.Getenv("GITHUB_ACTIONS") == "true", began: map[string]time.Time{}}
	d.live = term.IsTerminal(unix.Stdout) && term.IsTerminal(unix.Stderr) && !inCI() && !d.github && os.Getenv("TERM") != "dumb"
	return d
}

func (d *display) Started(name string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.running, d.began[name] = append(d.running, name), time.Now()
	if !d.live {
		say("%s started", name)
	}
	d.drawStatus()
}

const clearLine = "\r\x1b[K"

// drawStatus repeats itself while a gate runs.
func (d *display) drawStatus() {
	if d.ticker != nil {
		d.ticker.Stop()
	}
	if !d.live || len(d.running) == 0 {
		return
	}
	var parts []string
	for _, name := range d.running {
		parts = append(parts, fmt.Sprint(name, " ", time.Since(d.began[name]).Truncate(time.Second)))
	}
	width, _, _ := term.GetSize(unix.Stderr)
	fmt.Fprintf(os.Stderr, "%s%.*s", clearLine, max(width-1, 20), "running: "+strings.Join(parts, ", "))
	d.ticker = time.AfterFunc(time.Second/4, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.drawStatus()
	})
}

func (d *display) Finished(result gates.Result, output string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.running = slices.DeleteFunc(d.running, func(name string) bool { return name == result.Name })
	if d.live {
		fmt.Fprint(os.Stderr, clearLine)
	}
	heading := fmt.Sprintf("%s %s", result.Name, result.Verdict())
	if result.Outcome != gates.Skipped {
		heading += fmt.Sprintf(" (%s)", result.Duration())
	}
	policy := d.gates[slices.IndexFunc(d.gates, func(g gates.Gate) bool { return g.Name == result.Name })].Policy
	out := bufio.NewWriter(os.Stdout)
	if d.github {
		// All that a gate has a say in, sbx's words about it included, stays where the runner obeys no command.
		token := rand.Text()
		fmt.Fprintf(out, "::group::%s\n::stop-commands::%s\n", heading, token)
		writeOutput(out, "", output)
		sayTo(out, strings.Join(remarks(result.Result, policy), "\n"))
		fmt.Fprintf(out, "::%s::\n::endgroup::\n", token)
		if result.Failed() || result.SandboxFailed() {
			fmt.Fprintf(out, "::error title=Gate %s::%s\n", result.Name, heading)
		}
		out.Flush()
		return
	}
	if !d.live || !result.Passed() {
		writeOutput(out, result.Name+" | ", output)
		out.Flush()
	}
	say("%s\n%s", heading, strings.Join(remarks(result.Result, policy), "\n"))
	d.drawStatus()
}

// writeOutput keeps text and colours. With its prefix, no line can pose as sbx's or another gate's.
func writeOutput(out io.Writer, prefix, path string) {
	content, _ := os.ReadFile(path)
	var colour *regexp.Regexp
	for line := range bytes.Lines(content) {
		line = bytes.TrimRight(line, "\r\n")
		line = line[bytes.LastIndexByte(line, '\r')+1:] // what a progress bar came to
		text, reset := string(line), ""
		if strings.Contains(text, "\x1b") {
			if reset = "\x1b[0m"; colour == nil {
				colour = regexp.MustCompile(`\x1b\[[0-9;]*m|\x1b`)
			}
			text = colour.ReplaceAllStringFunc(text, func(match string) string { return strings.TrimSuffix(match, "\x1b") })
		}
		fmt.Fprintf(out, "%s%s%s\n", prefix, strings.Map(func(r rune) rune {
			if r == '\t' || r == '\x1b' {
				return r
			}
			return sandbox.Visible(r)
		}, text), reset)
	}
}

// close sums a report up.
func (d *display) close(report gates.Report) error {
	if len(report.Gates) == 0 {
		return nil
	}
	passed := len(slices.DeleteFunc(slices.Clone(report.Gates), func(g gates.Result) bool { return !g.Passed() }))
	summary := fmt.Sprintf("%d of %s passed", passed, count(len(report.Gates), "gate"))
	say("%s", summary)
	path := os.Getenv("GITHUB_STEP_SUMMARY")
	if !d.github || path == "" {
		return nil
	}
	table := "### sbx: " + summary + "\n\n| gate | verdict | time | denied requests |\n| --- | --- | --- | --- |\n"
	for _, g := range report.Gates {
		denied := g.DeniedUnlisted
		for _, denial := range g.Denied {
			denied += denial.Count
		}
		table += fmt.Sprintf("| `%s` | %s | %s | %d |\n", g.Name, g.Verdict(), g.Duration(), denied)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		_, err = fmt.Fprintln(file, table)
		err = errors.Join(err, file.Close())
	}
	return err
}
