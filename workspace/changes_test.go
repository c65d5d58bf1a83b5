package workspace

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/sbx/sbx/internal/tree"
	"github.com/sbx/sbx/mounts"
)

// TestMain fixes the property tests' seed. Flags such as -rapid.seed=0 still override it.
func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "150")
	m.Run()
}

func must(t interface{ Fatal(...any) }, errs ...error) {
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// scribble makes random edits in dir. Those that the filesystem refuses do not matter.
func scribble(t *rapid.T, dir string) {
	name := rapid.Custom(func(t *rapid.T) string {
		return filepath.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "a.b", "c d", "\"ü\n"}), 1, 3).Draw(t, "parts")...)
	})
	content := rapid.SliceOfN(rapid.SampledFrom([]string{"one\n", "two\n", "-- x\n", "no end", "\r\n", "\x00", strings.Repeat("long", 40)}), 0, 8)
	root, err := os.OpenRoot(dir)
	must(t, err)
	defer root.Close()
	for range rapid.IntRange(0, 12).Draw(t, "edits") {
		path := name.Draw(t, "path")
		_ = root.MkdirAll(filepath.Dir(path), 0o755)
		switch rapid.IntRange(0, 6).Draw(t, "edit") {
		case 0, 1, 2:
			_ = root.RemoveAll(path)
			_ = root.WriteFile(path, []byte(strings.Join(content.Draw(t, "content"), "")), 0o644)
		case 3:
			_ = root.RemoveAll(path)
		case 4:
			_ = root.Rename(name.Draw(t, "from"), path)
		case 5:
			_ = root.RemoveAll(path)
			_ = root.Symlink("/"+name.Draw(t, "target"), path)
		case 6:
			_ = root.Chmod(path, 0o755)
		}
	}
}

// contents describes a folder. With asGit it has only what a patch can carry.
func contents(t *rapid.T, path string, asGit bool) map[string]Node {
	dir, err := tree.Open(path)
	must(t, err)
	defer dir.Close()
	all := map[string]Node{}
	must(t, dir.Walk(".", func(name string, info tree.Info) (err error) {
		if !asGit || !info.Mode.IsDir() {
			all[name], err = describe(dir, name, info, io.Discard)
		}
		return err
	}))
	return all
}

// trial is a random workspace and the stored changes of a random run in a copy of it.
type trial struct {
	*Changes
	before, after map[string]Node
	layer         mounts.Layering
}

func newTrial(t *rapid.T) trial {
	root, err := os.MkdirTemp("", "changes")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(root) })
	l := mounts.Layering{Source: root + "/work", Dir: root + "/scratch/copy", Copied: true}
	must(t, os.Mkdir(l.Source, 0o755))
	scribble(t, l.Source)
	must(t, makeLayer(t.Context(), l), saveSnapshot(l, root+"/scratch/"+snapshotFile))
	// Only real runs take longer than a tick of the clock that files are stamped by.
	snapshot, err := loadSnapshot(l, root+"/scratch")
	must(t, err)
	for name, info := range snapshot {
		if info.Changed--; !info.Mode.IsDir() {
			snapshot[name] = info
		}
	}
	must(t, writeSnapshot(snapshot, root+"/scratch/"+snapshotFile))
	run := Run{Version: formatVersion, RunID: "run", Workspace: l.Source, Began: time.Now(), Layer: &l, survey: &Survey{Request: Request{Scratch: root + "/scratch"}}}
	must(t, run.Save())
	scribble(t, l.Dir)

	store := Store{Dir: root + "/state"}
	_, err = store.Finish(t.Context(), root+"/scratch")
	must(t, err)
	changes, err := store.Last(l.Source)
	must(t, err)
	return trial{changes, contents(t, l.Source, false), contents(t, l.Dir, false), l}
}

func (tr trial) check(t *rapid.T, what string, want map[string]Node) {
	if diff := cmp.Diff(want, contents(t, tr.Workspace, false)); diff != "" {
		t.Fatalf("%s:\n%s", what, diff)
	}
}

func TestApplyGivesWhatTheCommandLeft(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tr := newTrial(t)
		_, err := tr.Apply(t.Context(), false)
		must(t, err)
		tr.check(t, "after apply", tr.after)
	})
}

func TestGitAppliesThePatch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tr := newTrial(t)
		var patch bytes.Buffer
		must(t, tr.WritePatch(&patch))
		// Git cannot put a file where a folder stays behind for the empty ones in it.
		must(t, exec.Command("find", tr.Workspace, "-mindepth", "1", "-type", "d", "-empty", "-delete").Run())
		apply := exec.Command("git", "apply", "--allow-empty", "--whitespace=nowarn")
		apply.Dir, apply.Stdin, apply.Env = tr.Workspace, bytes.NewReader(patch.Bytes()), []string{"GIT_CONFIG_NOSYSTEM=1"}
		if out, err := apply.CombinedOutput(); err != nil {
			t.Fatalf("%s\n%s", out, &patch)
		}
		if diff := cmp.Diff(contents(t, tr.layer.Dir, true), contents(t, tr.Workspace, true)); diff != "" {
			t.Fatalf("%s\n%s", diff, &patch)
		}
	})
}

// failing is content of which only the first reads succeed.
type failing struct {
	contentReader
	reads int
}

func (f *failing) ReadAt(p []byte, offset int64) (int, error) {
	if f.reads--; f.reads < 0 {
		return 0, fs.ErrClosed
	}
	return f.contentReader.ReadAt(p, offset)
}

func TestAnApplyThatStoppedFinishesOrRollsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tr := newTrial(t)
		a, err := tr.openApplier(tr.Workspace)
		must(t, err)
		defer a.close()
		due, err := a.check(tr.Files, false)
		must(t, err, tr.store.writeJournal(tr.RunID, journalOf(due)))
		a.content = &failing{a.content, rapid.IntRange(0, 3).Draw(t, "reads")}
		_ = a.write(due)
		if rapid.Bool().Draw(t, "discard") {
			must(t, tr.Discard())
			tr.check(t, "after discard", tr.before)
			return
		}
		_, err = tr.store.Resume(t.Context())
		must(t, err)
		tr.check(t, "after resuming", tr.after)
	})
}

// version1 is a manifest as that format has it. Every later sbx must read it.
const version1 = `{"version":1,"run_id":"aaaaaaaaaa","workspace":"/w","began":"2027-01-02T00:00:00Z","writable":["/w"],
	"files":[{"name":"d","new":{"kind":"folder","perm":493}},
		{"name":"d/\\xff","old":{"kind":"file","perm":420,"id":"2e65efe2a145dda7ee51d1741299f848e5bf752e","size":1},"stale":true}],
	"git":[{"top":"/w","format":"sha1","base":{"branch":"refs/heads/main"},"head":{"commit":"c"},"refs":[{"name":"refs/heads/x","old":"","new":"c"}]}]}`

func TestVersion1(t *testing.T) {
	c, err := decode([]byte(version1), 1)
	must(t, err)
	var given, again any
	encoded, err := json.Marshal(c)
	must(t, err, json.Unmarshal([]byte(version1), &given), json.Unmarshal(encoded, &again))
	if diff := cmp.Diff(given, again); diff != "" || c.Files[1].Name != "d/\xff" {
		t.Errorf("%q\n%s", c.Files[1].Name, diff)
	}
	if _, err := decode([]byte(`{"version":2,"files":7}`), 0); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a later format gives %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(version1)
	f.Add(strings.Replace(version1, `"d/`, `"d/../../`, 1))
	f.Add(strings.Replace(version1, `"d/`, `"d/.GIT/`, 1))
	f.Fuzz(func(t *testing.T, manifest string) {
		c, err := decode([]byte(manifest), 1)
		if err != nil {
			return
		}
		for _, change := range c.Files {
			name := string(change.Name)
			if !filepath.IsLocal(name) || strings.Contains(strings.ToLower("/"+name+"/"), "/.git/") || max(change.Old.Offset+change.Old.Size, change.New.Offset+change.New.Size) > 1 {
				t.Fatalf("accepted %+v", change)
			}
		}
		for _, d := range c.deltas() {
			if strings.ContainsAny(Quote(d.to), "\n\x1b") {
				t.Fatalf("%q is not quoted", d.to)
			}
		}
	})
}
