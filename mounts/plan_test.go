package mounts

import (
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

// tree builds a host from "/file", "/folder/" and "/link -> target".
func tree(entries ...string) fstest.MapFS {
	files := fstest.MapFS{}
	for _, entry := range entries {
		path, target, isLink := strings.Cut(entry, " -> ")
		file := &fstest.MapFile{}
		if isLink {
			file.Mode, file.Data = fs.ModeSymlink, []byte(target)
		} else if strings.HasSuffix(path, "/") {
			file.Mode = fs.ModeDir
		}
		files[strings.Trim(path, "/")] = file
	}
	return files
}

func request(rules ...Rule) Request {
	return Request{Workspace: "/w", Scratch: "/scratch", Rules: append(rules, Rule{Path: "/w", Access: Write, Origin: "workspace"})}
}

// describe lists the mounts that are not in every sandbox.
func describe(layout *Layout) (lines []string) {
	for _, m := range layout.Mounts {
		mode := map[bool]string{true: "ro", false: "rw"}[m.ReadOnly]
		switch {
		case m.Origin == "sbx":
		case m.Source == m.Target:
			lines = append(lines, mode+" "+m.Target)
		default:
			lines = append(lines, fmt.Sprintf("%s %s <%s>", mode, m.Target, m.Source))
		}
	}
	return lines
}

func TestPlan(t *testing.T) {
	user := func(access Access, path string) Rule { return Rule{Path: path, Access: access, Origin: "flag"} }
	builtin := func(access Access, path string) Rule { return Rule{Path: path, Access: access, Optional: true} }
	host := tree("/w/a/b/file", "/w/link -> a", "/h/.ssh/key", "/h/.netrc", "/h/docs/", "/usr/bin/", "/usr/home/me/project/", "/alias -> h/docs")

	for name, c := range map[string]struct {
		rules    []Rule
		want     []string
		conflict string
	}{
		"folders above a protected path are pinned": {
			rules: []Rule{user(Protect, "/w/a/b/file")},
			want:  []string{"rw /w", "rw /w/a", "rw /w/a/b", "ro /w/a/b/file"},
		},
		"a store that no mount shows costs nothing": {
			rules: []Rule{StoreRule("/h/.ssh", ""), user(Read, "/h/.ssh")},
			want:  []string{"rw /w"},
		},
		"a file store is left out of a screen": {
			rules: []Rule{StoreRule("/h/.ssh", ""), StoreRule("/h/.netrc", ""), user(Write, "/h")},
			want:  []string{"ro /h </scratch/screen0>", "ro /h/.ssh <>", "rw /h/docs", "rw /w"},
		},
		"a default gives way to the user": {
			rules: []Rule{builtin(Read, "/h/docs"), builtin(Omit, "/h/.ssh"), user(Write, "/h")},
			want:  []string{"rw /h", "rw /w"},
		},
		"a home inside a system folder is left out, but not a project in it": {
			rules: []Rule{builtin(Read, "/usr"), builtin(Omit, "/usr/home/me"), user(Write, "/usr/home/me/project")},
			want:  []string{"ro /usr", "ro /usr/home/me <>", "rw /usr/home/me/project", "rw /w"},
		},
		"a path through a symlink is at both places": {
			rules: []Rule{user(Read, "/alias")},
			want:  []string{"ro /alias </h/docs>", "ro /h/docs", "rw /w"},
		},
		"an absent path":          {rules: []Rule{user(Write, "/absent")}, conflict: "name a path that exists"},
		"the root":                {rules: []Rule{user(Read, "/")}, conflict: "its own /;"},
		"a planted symlink":       {rules: []Rule{user(Read, "/w/link")}, conflict: "could have planted"},
		"a workspace in a store":  {rules: []Rule{StoreRule("/w", "store")}, conflict: "is hidden by store"},
		"a symlink to be held":    {rules: []Rule{user(Protect, "/w/link/b")}, conflict: "cannot be held in place"},
		"conflicts come together": {rules: []Rule{user(Read, "/x"), user(Read, "/y")}, conflict: "exists\nflag \"/y\""},
	} {
		t.Run(name, func(t *testing.T) {
			layout, err := Plan(&Facts{FS: host}, request(c.rules...))
			if err != nil || c.conflict != "" {
				if c.conflict == "" || !strings.Contains(fmt.Sprint(err), c.conflict) {
					t.Fatalf("got the error %v, want %q", err, c.conflict)
				}
				return
			}
			if diff := cmp.Diff(c.want, describe(layout)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestScreenHasALimit(t *testing.T) {
	host := tree("/w/")
	for i := range maxScreenEntries + 1 {
		host[fmt.Sprint("h/", i)] = &fstest.MapFile{}
	}
	_, err := Plan(&Facts{FS: host}, request(StoreRule("/h/.netrc", ""), Rule{Path: "/h", Access: Read}))
	if !strings.Contains(fmt.Sprint(err), "up to 1000 entries") {
		t.Fatalf("got %v", err)
	}
}

// foldingFS ignores case, as a Mac's disk does.
type foldingFS struct{ fstest.MapFS }

func (f foldingFS) Lstat(name string) (fs.FileInfo, error) {
	return f.MapFS.Lstat(strings.ToLower(name))
}

func TestAnotherSpellingIsTheSamePath(t *testing.T) {
	host := tree("/w/", "/h/", "/h/.ssh/")
	for i, name := range slices.Sorted(maps.Keys(host)) {
		host[name].Sys = &syscall.Stat_t{Ino: uint64(i + 1)}
	}
	layout, err := Plan(&Facts{FS: foldingFS{host}, FoldsNames: true}, request(StoreRule("/h/.ssh", ""), Rule{Path: "/H", Access: Read}))
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]string{"ro /h", "ro /h/.ssh <>", "rw /w"}, describe(layout)); diff != "" {
		t.Error(diff)
	}
}

func TestSymlinkLoop(t *testing.T) {
	if got := (&Facts{FS: tree("/a -> b", "/b -> a")}).Resolve("/a"); got.Exists() {
		t.Fatalf("resolved to %s", got.Real)
	}
}

var pathGenerator = rapid.Custom(func(t *rapid.T) string {
	top := rapid.SampledFrom([]string{"/w", "/h"}).Draw(t, "top")
	return filepath.Join(append([]string{top}, rapid.SliceOfN(rapid.SampledFrom([]string{"a", "a-b", "c"}), 0, 3).Draw(t, "names")...)...)
})

// randomHost returns a host and every path on it.
func randomHost(t *rapid.T) (*Facts, []string) {
	entries := map[string]string{"/w": "/w/", "/h": "/h/"}
	points := map[string]string{}
	for _, path := range rapid.SliceOfN(pathGenerator, 10, 40).Draw(t, "paths") {
		if _, taken := entries[path]; taken || !strings.HasSuffix(entries[filepath.Dir(path)], "/") {
			continue
		}
		switch entries[path] = path + "/"; rapid.IntRange(0, 7).Draw(t, "kind") {
		case 5:
			entries[path] = path
		case 6:
			target, _ := filepath.Rel(filepath.Dir(path), pathGenerator.Draw(t, "target"))
			entries[path] = path + " -> " + target
		case 7:
			points[path] = "ext4"
		}
	}
	return &Facts{FS: tree(slices.Collect(maps.Values(entries))...), MountPoints: points}, slices.Sorted(maps.Keys(entries))
}

// sight is one way in which a sandbox sees a host path.
type sight struct{ writable, movable, live bool }

// sights plays the kernel: it finds path through every mount that no other covers.
func sights(facts *Facts, layout *Layout, path string) (found []sight) {
	byTarget := map[string]Mount{}
	for _, m := range layout.Mounts {
		byTarget[m.Target] = m
	}
	for _, l := range layout.Layers {
		name, _ := Relative(path, l.Source)
		leftOut := slices.ContainsFunc(l.Hidden, func(hidden string) bool { return Within(name, hidden) }) ||
			slices.ContainsFunc(l.Points, func(point Entry) bool { return Within(name, point.Path) })
		if l.Copied && Within(path, l.Source) && !leftOut {
			found = append(found, sight{})
		}
	}
	for _, m := range layout.Mounts {
		if m.Source == "" || !Within(path, m.Source) {
			continue
		}
		inside := m.Target + strings.TrimPrefix(path, m.Source)
		if top, _ := nearest(byTarget, inside); top != m {
			continue
		}
		submount := false // which a read-only bind leaves writable
		for point := range facts.MountPoints {
			submount = submount || Within(path, point) && point != m.Source && Within(point, m.Source)
		}
		writable := m.LayerDir == "" && (!m.ReadOnly || submount)
		_, isPoint := facts.MountPoints[path]
		found = append(found, sight{writable, writable && inside != m.Target && !isPoint, true})
	}
	return found
}

func TestPlanInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		facts, paths := randomHost(t)
		given := request(rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Rule {
			rule := Rule{Path: rapid.SampledFrom(paths).Draw(t, "path"), Access: Access(rapid.IntRange(1, 7).Draw(t, "access"))}
			if rule.Access == Omit || rule.Access > Hide {
				return StoreRule(pathGenerator.Draw(t, "store"), "")
			}
			return rule
		}), 0, 6).Draw(t, "rules")...)
		given.Overlay = rapid.Bool().Draw(t, "overlay")
		given.Grafts = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Graft {
			target := filepath.Join(pathGenerator.Draw(t, "target"), rapid.SampledFrom([]string{"new", "../../../../../x", "a"}).Draw(t, "name"))
			return Graft{Kind: rapid.SampledFrom([]GraftKind{Shown, Copied, Private}).Draw(t, "kind"), Source: rapid.SampledFrom(paths).Draw(t, "source"), Target: target}
		}), 0, 2).Draw(t, "grafts")

		layout, err := Plan(facts, given)
		shuffled := given
		shuffled.Rules = rapid.Permutation(given.Rules).Draw(t, "order")
		shuffled.Grafts = rapid.Permutation(given.Grafts).Draw(t, "order of grafts")
		again, againErr := Plan(facts, shuffled)
		if diff := cmp.Diff([]any{layout, fmt.Sprint(err)}, []any{again, fmt.Sprint(againErr)}); diff != "" {
			t.Fatalf("the order of the rules matters:\n%s", diff)
		}
		if err == nil {
			t.Log(describe(layout))
			checkTargets(t, facts, layout)
			checkRestrictions(t, facts, layout, given, paths)
		}
	})
}

func checkTargets(t *rapid.T, facts *Facts, layout *Layout) {
	placed := map[string]Mount{}
	for _, m := range layout.Mounts {
		above, nested := nearest(placed, m.Target)
		if above.Target == m.Target {
			t.Fatalf("%s is mounted twice", m.Target)
		}
		placed[m.Target] = m
		point := above.Source + strings.TrimPrefix(m.Target, above.Target)
		switch found := facts.Resolve(point); {
		case !nested || above.Source == "":
		case slices.ContainsFunc(layout.Layers, func(l Layering) bool {
			return Within(m.Source, l.Dir) && m.Target != l.Target ||
				slices.ContainsFunc(l.Points, func(e Entry) bool { return filepath.Join(l.Target, e.Path) == m.Target })
		}):
		case Within(point, "/scratch"):
			if !slices.ContainsFunc(layout.Scratch, func(e Entry) bool { return "/scratch/"+e.Path == point && e.Type != fs.ModeSymlink }) {
				t.Fatalf("%s has no mount point", m.Target)
			}
		case !found.Exists() || len(found.Links) > 0:
			t.Fatalf("mounting %s would create or follow %s", m.Target, point)
		}
	}
}

func checkRestrictions(t *rapid.T, facts *Facts, layout *Layout, given Request, paths []string) {
	for _, path := range paths {
		seen := sights(facts, layout, path)
		writable := slices.ContainsFunc(seen, func(s sight) bool { return s.writable })
		movable := slices.ContainsFunc(seen, func(s sight) bool { return s.movable })
		granted, restricted := false, facts.Lstat(path).Link != ""
		for _, rule := range slices.Concat(given.Rules, graftRules(given.Grafts)) {
			found := facts.Resolve(rule.Path)
			covered := Within(path, found.Real)
			granted = granted || covered && rule.Access == Write
			restricted = restricted || covered && rule.Access != Write
			switch {
			case rule.Access == Hide && found.Exists() && covered && len(seen) > 0:
				t.Fatalf("%s is hidden and reachable", path)
			case rule.Access == Protect && covered && writable:
				t.Fatalf("%s is protected and writable", path)
			case rule.Access >= Protect && found.Exists() && Within(found.Real, path) && movable:
				t.Fatalf("%s can be renamed, with %s in it", path, found.Real)
			case (rule.Store || rule.Access == Protect || rule.Access == Hide && len(sights(facts, layout, found.Parent)) > 0) &&
				slices.Contains(found.Links, path) && movable:
				t.Fatalf("the symlink %s can be replaced", path)
			case rule.Store && !found.Exists() && found.Parent == path && slices.ContainsFunc(seen, func(s sight) bool { return s.live }):
				t.Fatalf("%s can appear in %s", found.Real, path)
			}
		}
		if writable && !granted {
			t.Fatalf("%s is writable, and no rule says so", path)
		}
		restricted = restricted || slices.ContainsFunc(given.Grafts, func(g Graft) bool { return Within(path, g.Target) })
		if !writable && granted && !restricted && !slices.Contains(layout.Screened, path) {
			t.Fatalf("%s should be writable", path)
		}
	}
}

// TestMain fixes the property test's seed. Flags such as -rapid.seed=0 still override it.
func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "3000")
	m.Run()
}
