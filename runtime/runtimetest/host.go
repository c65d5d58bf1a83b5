//go:build linux

package runtimetest

import (
	"os/exec"
	"strings"
)

// Host runs a shell script outside any sandbox, as the caller, in the workspace. It must succeed.
func (w *World) Host(script string) string {
	w.Helper()
	out, err := w.HostCommand(script).CombinedOutput()
	if err != nil {
		w.Fatalf("%v from\n%s\n%s", err, script, out)
	}
	return strings.TrimSpace(string(out))
}

// HostCommand returns the command that Host runs. In it, sbx is the binary under test.
func (w *World) HostCommand(script string) *exec.Cmd {
	cmd := w.Command()
	cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-ec", `sbx() { "$0" "$@"; }` + "\n" + script, w.Sbx}
	return cmd
}

// Repository makes the workspace a clone with one commit on main, which has the files a and sub/b.
func (w *World) Repository() {
	w.Helper()
	w.Write("~/.gitconfig", "[user]\nname = Tester\nemail = tester@example.test\n[init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n")
	w.Host("git init -q; mkdir sub; echo a >a; echo b >sub/b; git add -A; git commit -qm first")
}

// Sound checks that the workspace's repository is whole and unlocked.
func (w *World) Sound() {
	w.Helper()
	w.Equal("git fsck", w.Host(`git fsck --full --no-dangling 2>&1; find "$(git rev-parse --git-common-dir)" -name '*.lock' -o -name 'sbx-*'`), "")
}

// Listing is a shell command that describes all below the current folder but .git: names, kinds, modes and content.
const Listing = `find . -name .git -prune -o -path . -o -exec stat -c '%n %f' {} + -type l -exec readlink {} \; | LC_ALL=C sort; ` +
	`find . -name .git -prune -o -type f -exec cksum {} + | LC_ALL=C sort`
