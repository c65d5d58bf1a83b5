package git

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// indexes returns one index in each version, with git's own listing of it.
func indexes(t testing.TB) (files [][]byte, listing string) {
	dir := t.TempDir()
	script := exec.Command("sh", "-ec", `git init -q; mkdir a; touch a/b a/bc a.b "$(printf 'x%.0s' $(seq 200))" z; ln -s a link; chmod +x z; git add -A
		for stage in 1 2; do echo "100644 $(git hash-object z) $stage	conflict"; done | git update-index --index-info
		cp .git/index .git/2; git update-index --skip-worktree a.b; git ls-files --stage; touch intent; git add -N intent
		cp .git/index .git/3; git update-index --index-version 4; cp .git/index .git/4`)
	script.Dir, script.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
	out, err := script.Output()
	if err != nil {
		t.Fatal(err)
	}
	for version := 2; version <= 4; version++ {
		file, err := os.ReadFile(fmt.Sprint(dir, "/.git/", version))
		if err != nil || int(file[7]) != version {
			t.Fatalf("git wrote no index of version %d: %v", version, err)
		}
		files = append(files, file)
	}
	return files, string(out)
}

func TestIndexReadsAsGitListsIt(t *testing.T) {
	files, want := indexes(t)
	for _, file := range files {
		entries, err := parseIndex(bytes.NewReader(file), int64(len(file)), SHA1, everything)
		var got strings.Builder
		for _, e := range entries {
			fmt.Fprintf(&got, "%o %s %d\t%s\n", e.Mode, e.ID, e.Stage, e.Name)
		}
		if diff := cmp.Diff(want, got.String()); diff != "" || err != nil {
			t.Errorf("version %d: %v\n%s", file[7], err, diff)
		}
		entries, _ = parseIndex(bytes.NewReader(file), int64(len(file)), SHA1, within([]string{"z", "a", "a/b", "conf"}))
		if len(entries) != 3 || entries[0].Name != "a/b" || entries[2].Name != "z" {
			t.Errorf("version %d: chose %v", file[7], entries)
		}
	}
}

func FuzzIndex(f *testing.F) {
	files, _ := indexes(f)
	for _, file := range files {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		entries, err := parseIndex(bytes.NewReader(file), int64(len(file)), SHA1, everything)
		if err != nil {
			return
		}
		for _, entry := range entries {
			if strings.Contains("/"+entry.Name+"/", "/../") || strings.Contains(entry.Name, "\x00") || len(versionsAt(entries, entry.Name)) == 0 {
				t.Fatalf("accepted %+v", entry)
			}
		}
		if changes := diffIndexes(entries, entries); changes != nil {
			t.Fatalf("an index differs from itself: %v", changes)
		}
	})
}

func FuzzPointer(f *testing.F) {
	for _, text := range []string{"gitdir: ../a b\n", "gitdir: /a\r\n", "gitdir: a\nb", "gitdir: "} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if target, err := parsePointer(text); err == nil && (target == "" || strings.Trim(strings.TrimPrefix(text, "gitdir: "+target), "\r\n") != "") {
			t.Fatalf("read %q", target)
		}
	})
}

func TestWithoutCredentials(t *testing.T) {
	for given, want := range map[string]string{
		"https://user:hush@a.test/r.git":    "https://a.test/r.git",
		"https://hush@a.test/r.git":         "https://a.test/r.git",
		"https://a.test/r.git?token=hush":   "https://a.test/r.git",
		"https://user:hu/sh@a.test/r.git":   "",
		"https://user:12/hush@a.test/r.git": "",
		"helper::https://u:hush@a.test/r":   "",
		"ssh://git:hush@a.test/r.git":       "ssh://git@a.test/r.git",
		"git@a.test:team/r.git":             "git@a.test:team/r.git",
	} {
		if got := withoutCredentials(given); got != want {
			t.Errorf("%s gives %q, want %q", given, got, want)
		}
	}
}
