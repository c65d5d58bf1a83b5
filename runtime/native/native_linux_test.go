package native

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/runtime"
	"github.com/sbx/sbx/runtime/oci"
)

// TestCgroupV2 uses plain files laid out as in a systemd user session.
func TestCgroupV2(t *testing.T) {
	root := t.TempDir()
	if err := os.CopyFS(root, fstest.MapFS{
		"app.slice/cgroup.subtree_control":             {Data: []byte("cpu memory pids\n")},
		"app.slice/cgroup.procs":                       {},
		"app.slice/shell.scope/cgroup.subtree_control": {},
		"app.slice/shell.scope/cgroup.procs":           {},
	}); err != nil {
		t.Fatal(err)
	}
	plan := &runtime.Plan{RunID: "aaaaaaaaaa", Owner: runtime.Owner{PID: 1}, Limits: runtime.Limits{Pids: 64, Memory: 1 << 30, CPUs: 1.5}}
	if _, err := makeCgroups(findCgroups(root, "0::/app.slice/shell.scope\n"), plan.FolderName(), oci.Spec(plan).Linux.Resources); err != nil {
		t.Fatal(err)
	}
	dir := root + "/app.slice/" + plan.FolderName()
	for file, want := range map[string]string{"pids.max": "64", "memory.max": "1073741824", "cpu.max": "150000 100000"} {
		if got, _ := os.ReadFile(dir + "/" + file); string(got) != want {
			t.Errorf("%s holds %q, want %q", file, got, want)
		}
	}
	if found, _ := listCgroups(t.Context(), root); len(found) != 1 || found[0].Name != dir {
		t.Errorf("gc would find %v", found)
	}
}

func TestAppArmorRemedyIsOneCommand(t *testing.T) {
	restricted := fstest.MapFS{"kernel/apparmor_restrict_unprivileged_userns": {Data: []byte("1\n")}}
	_, command, _ := strings.Cut(remedy(fmt.Errorf("cannot map the user: %w", unix.EPERM), restricted, `/home/o'b $(id)/*/sbx`), "\n")

	const fakeSudo = `sudo() { if [ "$1" = tee ]; then cat; fi; echo "$*"; }; `
	out, err := exec.Command("sh", "-c", fakeSudo+command).Output()
	name := strings.Fields(string(out))[3]
	want := "abi <abi/4.0>,\nprofile " + name + ` "/home/o\047b \044\050id\051/\052/sbx" flags=(unconfined) { userns, }` + "\n" +
		"tee /etc/apparmor.d/" + name + "\napparmor_parser -r /etc/apparmor.d/" + name + "\n"
	if diff := cmp.Diff(want, string(out)); err != nil || diff != "" {
		t.Fatal(err, diff)
	}
}
