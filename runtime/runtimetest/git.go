//go:build linux

package runtimetest

// everydayGit is what an agent does. It leaves the branch topic checked out, with one commit more than it began with.
const everydayGit = `set -e
	test -z "$(git status --porcelain)"
	start=$(git branch --show-current)
	git checkout -qb topic; echo new >new; git add -A; git commit -qm new
	git checkout -q "$start"; echo other >other; git add other; git commit -qm other
	git checkout -q topic; echo draft >>new; git stash -q; git rebase -q "$start"; git stash pop -q; git checkout -q new`

func (w *World) everydayGitLanded(dir string) {
	w.Helper()
	w.Equal("the repository in "+dir, w.Host("cd "+dir+"; git branch --show-current; git log -2 --format='%s %an %ae'; git status --porcelain -uno"),
		"topic\nnew Tester tester@example.test\nother Tester tester@example.test")
}

var gitCases = []testCase{
	{"works in a clone, with masks that it does not see", func(w *World) {
		w.Repository()
		w.Write(".env", "hush")
		w.Write("sub/c/d/e/.env.local", "hush")
		w.Write("keys/key", "hush")
		w.Equal("output", w.Clean(w.Sh("cat .env sub/c/d/e/.env.local; "+everydayGit+"; git ls-files", "--hide", "keys")), "a\nnew\nother\nsub/b")
		w.everydayGitLanded(".")
		w.Equal("shown", w.Clean(w.Sh("cat .env sub/c/d/e/.env.local", "--show", ".env")), "hush")
		w.Sound()
	}},

	{"works in a linked worktree, a subfolder and a submodule", func(w *World) {
		w.Repository()
		w.Host("git worktree add -q ../linked; git clone -q . ../clone; git clone -q . ../super; cd ../super; git submodule -q add $PWD/../work inner; git commit -qm inner")
		for _, dir := range []string{"../linked", "../clone/sub", "../super/inner"} {
			w.Clean(w.Sh(everydayGit, "-C", dir))
			w.everydayGitLanded(dir)
		}
		w.Clean(w.Sh("cd inner && git commit -qm deeper --allow-empty && cd .. && git commit -qam bump", "-C", "../super"))
		w.Equal("the superproject", w.Host("cd ../super; git status --porcelain; git log -1 --format=%s; git -C inner log -1 --format=%s"), "bump\ndeeper")
		w.only(nil, []string{"echo x >.git", "rm .git", "cat " + w.Path(".git/config")}, "-C", "../linked")
		w.Sound()
	}},

	{"cannot be turned on the host", func(w *World) {
		w.Repository()
		w.Write("hooks/pre-commit", "#!/bin/sh\n")
		w.Write("shared.config", "[alias]\nst = status\n")
		w.Host(`git add -A; git commit -qm more; git branch spare; git tag v1
			git config core.hooksPath hooks; git config include.path ../shared.config
			git config http.https://example.test/.extraheader 'AUTHORIZATION: basic hush'
			git remote add origin https://user:hush@example.test/r.git; git remote add other https://hush@example.test/r.git`)
		const checksums = "cd .git; find . -type f ! -name index -exec cksum {} + | sort"
		before := w.Host(checksums)
		w.only(
			[]string{"git remote get-url origin | grep -x https://example.test/r.git", "git config core.fsmonitor evil", "git branch -D spare", "git tag -d v1",
				"mkdir .git/hooks && echo evil >.git/hooks/pre-commit", "echo /tmp >.git/commondir; echo x >.git/config.worktree; echo x >.git/info/attributes", "rm -rf .git/*"},
			[]string{"grep -r hush .git /.sbx/git /.sbx/home", "git config --list | grep hush", "echo x >hooks/pre-commit", "touch hooks/new", "mv hooks x",
				"echo x >shared.config", "mv .git x", "rm -rf /.sbx/git/0/objects/*"})
		w.Equal("the git folder", w.Host(checksums), before)
		w.Sound()
	}},
}

func commitsOutliveACrash(w *World) {
	w.Repository()
	r := w.Pause("echo new >new; git add new; git commit -qm saved", "")
	w.Must(r.Process.Kill())
	r.Await()
	w.GC()
	if w.Features.Cluster { // where the files come back with them, and so wait too
		w.Host("sbx apply")
	}
	w.Equal("the repository", w.Host("git log -1 --format=%s; git status --porcelain"), "saved")
	w.Sound()
}
