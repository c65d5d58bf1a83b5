//go:build linux

package e2e

import (
	"errors"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestScripts runs the stories in testdata as a user would type them.
func TestScripts(t *testing.T) {
	engine := bed.Docker(t).Env()
	t.Run("docker", func(t *testing.T) {
		testscript.Run(t, testscript.Params{
			Dir:         "testdata",
			WorkdirRoot: bed.Dir,
			Setup: func(env *testscript.Env) error {
				env.Vars = append(env.Vars, engine...)
				env.Setenv("SBX", bed.Bin("sbx"))
				env.Setenv("HOME", env.WorkDir+"-home")
				env.Setenv("PATH", strings.Join([]string{filepath.Dir(bed.Bin("sbx")), "/usr/bin", "/bin"}, ":"))
				return nil
			},
			Cmds: map[string]func(*testscript.TestScript, bool, []string){"refused": refused},
		})
	})
}

// refused runs a command and checks for status 125, no output, and one line that matches a pattern.
func refused(ts *testscript.TestScript, _ bool, args []string) {
	pattern, command := args[0], args[1:]
	exit, _ := errors.AsType[*exec.ExitError](ts.Exec(command[0], command[1:]...))
	said := regexp.MustCompile(`^sbx: .*` + pattern + `.*\n$`).MatchString(ts.ReadFile("stderr"))
	if exit == nil || exit.ExitCode() != 125 || ts.ReadFile("stdout") != "" || !said {
		ts.Fatalf("want status 125 and one message that matches %q, got %v", pattern, exit)
	}
}
