//go:build linux

package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sbx/sbx/runtime/runtimetest"
)

type world = runtimetest.World

// onNative runs stories about what happens on the host, which is the same for every backend.
func onNative(t *testing.T, stories map[string]func(*world)) {
	for _, name := range slices.Sorted(maps.Keys(stories)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			stories[name](runtimetest.NewWorld(t, bed.Native(ordinaryUser)))
		})
	}
}

// inRepository gives each story a repository, and checks it afterwards.
func inRepository(stories map[string]func(*world)) map[string]func(*world) {
	for name, story := range stories {
		stories[name] = func(w *world) {
			w.Repository()
			story(w)
			w.Sound()
		}
	}
	return stories
}

// said checks for a run that succeeded, and that sbx said all of parts.
func said(w *world, o runtimetest.Outcome, parts ...string) {
	w.Helper()
	w.Ended(o, "exited", 0)
	w.Contains(o.Stderr, parts...)
}

const (
	commitNew = "echo new >new; git add new; git commit -qm new"
	summary   = "git log --format=%s | xargs; git status --porcelain --branch"
)

// stranded is said for a run whose commits could not be imported.
func stranded(w *world, o runtimetest.Outcome, parts ...string) {
	w.Helper()
	w.Ended(o, "lost", 125)
	w.Contains(o.Stderr, parts...)
}

func TestGitBesideTheUser(t *testing.T) {
	onNative(t, inRepository(map[string]func(*world){
		"an editor runs git status all the time": func(w *world) {
			editor := w.HostCommand("while ! test -e ../done; do touch a; git status >/dev/null; done")
			w.Must(editor.Start())
			for i := range 10 {
				w.Clean(w.Sh(fmt.Sprintf("echo %d >new; git add new; git commit -qm %[1]d", i)))
			}
			w.Write("../done", "")
			w.Must(editor.Wait())
			w.Equal("the repository", w.Host(summary), "9 8 7 6 5 4 3 2 1 0 first\n## main")
		},
		"both commit": func(w *world) {
			r := w.Pause(commitNew, "echo staged >staged; git add staged")
			w.Host("echo user >>a; git commit -qm user a")
			o := r.Finish()
			kept := "refs/sbx/" + o.RunID
			said(w, o, "main did not land, because it moved on the host", kept+"/heads/main", kept+"/staged")
			w.Equal("the repository", w.Host(summary), "user first\n## main\n?? new\n?? staged")
			w.Equal("what is kept", w.Host("git show "+kept+"/heads/main:new "+kept+"/staged:staged"), "new\nstaged")
		},
		"the user stages": func(w *world) {
			r := w.Pause("echo agent >a; git commit -qam agent; "+commitNew, "")
			w.Host("echo user >a; echo user >sub/b; git add a sub/b")
			w.Clean(r.Finish())
			w.Equal("the repository", w.Host(summary+"; git show :a"), "new agent first\n## main\nM  a\nM  sub/b\nuser")
		},
		"the user checks out another branch": func(w *world) {
			r := w.Pause(commitNew+"; git checkout -qb topic", "")
			w.Host("git checkout -qb mine")
			said(w, r.Finish(), "the switch to topic did not land")
			w.Equal("the repository", w.Host(summary+"; git log -1 --format=%s main topic"), "first\n## mine\n?? new\nnew")
		},
		"the user commits, and the command switches": func(w *world) {
			r := w.Pause("git checkout -qb topic; "+commitNew, "")
			w.Host("git commit -qm user --allow-empty")
			said(w, r.Finish(), "the switch to topic did not land")
			w.Equal("the repository", w.Host(summary+"; git log -1 --format=%s topic"), "user first\n## main\n?? new\nnew")
		},
		"another work tree has the branch": func(w *world) {
			w.Host("git worktree add -q ../linked")
			said(w, w.Sh("git checkout -q linked; "+commitNew), "another work tree has it checked out")
			w.Equal("there", w.Host("cd ../linked; "+summary), "first\n## linked")
		},
		"the index stays locked": func(w *world) {
			r := w.Pause(commitNew, "")
			w.Write(".git/index.lock", "")
			stranded(w, r.Finish(), "another git holds", "sbx apply")
			w.Equal("after a retry", w.Host("rm .git/index.lock; sbx apply $(sbx diff --list | cut -d' ' -f1); "+summary), "new first\n## main")
		},
		"a merge crosses both ways": func(w *world) {
			w.Host("git checkout -qb side; echo side >a; git commit -qam side; git checkout -q main; echo main >a; git commit -qam main")
			w.Ended(w.Sh("git merge side"), "exited", 1)
			w.Equal("the conflict", w.Host("git status --porcelain"), "UU a")
			w.Clean(w.Sh("echo both >a; git commit -qam merged"))
			w.Equal("the repository", w.Host("git log -1 --format=%s HEAD^2; git status --porcelain; ls .git | grep MERGE_ || :"), "side")
		},
		"stashes and tags": func(w *world) {
			w.Host("echo old >a; git stash push -qm old")
			w.Clean(w.Sh("git stash list | grep -q old && git stash clear; echo new >a; git stash push -qm new; git tag -a -m note v1"))
			w.Equal("both", w.Host("git stash list --format=%s; git describe"), "On main: new\nOn main: old\nv1")
		},
		"a detached HEAD, as in CI": func(w *world) {
			w.Host("git checkout -q --detach")
			w.Clean(w.Sh(commitNew))
			w.Equal("the repository", w.Host(summary), "new first\n## HEAD (no branch)")
			o := w.Sh("git checkout -q main")
			said(w, o, "refs/sbx/"+o.RunID+"/before/detached")
		},
		"killed at any moment": func(w *world) {
			random := rand.New(rand.NewPCG(1, 2))
			for i := range 12 {
				r := w.Pause(fmt.Sprintf("echo %d >a; git commit -qam %[1]d", i), "")
				r.In.Close()
				time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond) // about as long as the import takes
				_ = r.Process.Kill()
				r.Await()
			}
			w.GC()
			w.Equal("the repository", w.Host(summary+"; sbx diff --list"), "11 10 9 8 7 6 5 4 3 2 1 0 first\n## main")
		},
	}))
}

func TestGitAgainstTheCommand(t *testing.T) {
	onNative(t, inRepository(map[string]func(*world){
		"history is kept": func(w *world) {
			w.Host("git branch spare; git tag v1")
			o := w.Sh("git commit -q --amend -m rewritten; git branch -qD spare; git tag -f v1 >/dev/null; git reflog expire --expire=now --all; git gc -q --prune=now")
			said(w, o, "main was rewritten", "1 of its branches", "that tag exists")
			w.Equal("the tips", w.Host("for ref in main spare v1 refs/sbx/"+o.RunID+"/before/main; do git log -1 --format=%s $ref; done | xargs"), "rewritten first first first")
		},
		"a new gitlink": func(w *world) {
			const plant = "git init -q evil; cd evil; git -c user.name=e -c user.email=e@e.test commit -qm e --allow-empty; " +
				"git config core.fsmonitor 'touch ~/owned'; cd ..; git add evil 2>/dev/null"
			said(w, w.Sh(plant+"; git add a"), `adds "evil" as a submodule`, `a new repository appeared at "evil/.git"`)
			w.Host("git status; rm -rf evil")
			o := w.Sh(plant + "; git commit -qm evil; git commit -qm cover --allow-empty")
			said(w, o, "main did not land", `adds "evil"`)
			said(w, w.Sh("git merge -q refs/sbx/"+o.RunID+"/heads/main"), "main did not land")
			w.Equal("the repository", w.Host(summary), "first\n## main\n?? evil/")
			w.Equal("owned", w.Exists("~/owned"), false)
		},
		"a submodule that is not checked out": func(w *world) {
			w.Host("mkdir empty; git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),empty")
			w.Equal("output", w.Clean(w.Sh("mkdir empty/.git 2>/dev/null || echo refused")), "refused")
		},
		"a commit cannot change what is guarded": func(w *world) {
			w.Write("sbx.toml", "# true")
			w.Write(".env", "hush")
			w.Clean(w.Sh("git add -A; git commit -qm honest"))
			for _, name := range []string{"sbx.toml", ".env"} {
				said(w, w.Sh("git update-index --add --cacheinfo 100644,$(git hash-object a),"+name+"; git commit -qm evil"), "hidden or protected")
			}
			said(w, w.Sh("git update-index --cacheinfo 100644,$(git hash-object b),a; git commit -qm evil", "-C", "sub"), "outside the workspace")
			w.Equal("the repository", w.Host(summary), "honest first\n## main\n?? .env")
		},
		"--policy-ref cannot be hijacked": func(w *world) {
			w.Host("git update-ref refs/remotes/origin/main HEAD")
			said(w, w.Sh("c=$(git commit-tree -m evil HEAD^{tree}); for ref in remotes/origin/main tags/origin/main heads/origin/main tags/main replace/$(git rev-parse HEAD); do "+
				"git update-ref refs/$ref $c; done"), "already means something else", "only branches and tags")
			w.Equal("both", w.Host("git log -1 --format=%s origin/main; git log -1 --format=%s main"), "first\nfirst")
		},
		"a hostile private folder": func(w *world) {
			w.Write("~/secret", "hush")
			foreign := w.Host("git init -q ~/other; cd ~/other; git commit -qm foreign --allow-empty; git rev-parse HEAD")
			for script, want := range map[string]string{
				"rm .git/index; mkfifo .git/index": "not imported",
				"echo junk >.git/index":            "not imported",
				"echo " + w.Home + "/other/.git/objects >.git/objects/info/alternates; echo " + foreign + " >.git/refs/heads/stolen":                            "cannot import",
				`t=$(printf '100644 .git\0aaaaaaaaaaaaaaaaaaaa' | git hash-object -t tree -w --literally --stdin); git branch bad $(git commit-tree -m bad $t)`: "cannot import",
				"cd .git; rm -r objects refs HEAD; for name in objects refs HEAD; do ln -s " + w.Home + "/other/.git/$name; done; chmod 0 logs info .; :":       "",
			} {
				if o := w.Sh(script); want == "cannot import" {
					stranded(w, o, want)
				} else {
					said(w, o, want)
				}
			}
			w.Equal("the refs", w.Host("git for-each-ref --format='%(refname)'; git cat-file -e "+foreign+" || echo absent"), "refs/heads/main\nabsent")
		},
		"a planted .git brings nothing in, and runs nothing": func(w *world) {
			w.Write("~/secret", "hush")
			w.Host(`git worktree add -q ../linked; cd ..; mkdir pointer stolen common; echo "gitdir: ../work/.git" >pointer/.git; cp linked/.git stolen
				git init -q common; echo ../../work/.git >common/.git/commondir; git init -q objects; rm -r objects/.git/objects; ln -s ../../work/.git/objects objects/.git`)
			for _, dir := range []string{"pointer", "stolen", "common", "objects"} {
				o := w.Sh("! git log 2>/dev/null && ! ls /.sbx/git 2>/dev/null", "-C", "../"+dir)
				said(w, o, "git is not available")
			}
			w.Write("git", "#!/bin/sh\ntouch ~/owned")
			w.Write(".git/hooks/reference-transaction", "#!/bin/sh\ntouch "+w.Home+"/owned")
			w.Host(`echo '* filter=x' >.git/info/attributes; git config filter.x.clean "touch $HOME/owned 2>/dev/null; cat"
				git config core.fsmonitor "touch $HOME/owned"; git config core.excludesFile ~/secret`)
			w.Setenv("PATH", w.Workspace+":/usr/bin:/bin")
			w.Ended(w.Sh("PATH=/usr/bin; ! grep -r hush .git && "+commitNew), "exited", 0)
			w.Equal("owned", w.Exists("~/owned"), false)
			w.Setenv("PATH", "/usr/bin:/bin")

			w.Host("git config --unset core.fsmonitor; ln -sf ~/secret .git/logs/refs/stash")
			stranded(w, w.Sh("PATH=/usr/bin; echo x >a; git stash push -qm '$(evil)'"), "is a symlink")
			w.Equal("the secret", w.Read("~/secret"), "hush")
		},
		"absent hooks": func(w *world) {
			w.Host("git config core.hooksPath .husky/_")
			w.Refused(w.Run("true"), ".husky", "create it")
			w.Write(".husky/pre-commit", "")
			w.Equal("output", w.Clean(w.Sh("mkdir .husky/_ 2>/dev/null || echo refused")), "refused")
		},
		"a token in an included file, and a hook that links out": func(w *world) {
			w.Write("credentials", "[http]\nextraheader = hush")
			w.Write("scripts/hook", "")
			w.Host("git config include.path ../credentials; ln -s ../../scripts/hook .git/hooks/pre-push")
			w.Equal("output", w.Clean(w.Sh("cat credentials; cp a scripts/hook 2>/dev/null || echo refused")), "refused")
		},
	}))
}

func TestGitLayouts(t *testing.T) {
	works := func(setup, check, want string) func(*world) {
		return func(w *world) {
			w.Host(setup)
			w.Clean(w.Sh(`test -z "$(git status --porcelain)" && ` + commitNew))
			w.Equal("the repository", w.Host("git log -1 --format=%s; git status --porcelain; "+check), strings.TrimSpace("new\n"+want))
		}
	}
	reclone := func(flags string) string {
		return "git config uploadpack.allowFilter true; git commit -qm second --allow-empty; mv .git ../origin; rm -r a sub; git clone -q " + flags + " file://$PWD/../origin ."
	}
	onNative(t, inRepository(map[string]func(*world){
		"no commit yet":     works("rm -rf .git a sub; git init -q", "", ""),
		"SHA-256":           works("rm -rf .git; git init -q --object-format=sha256; git add -A; git commit -qm first", "", ""),
		"index version 4":   works("git update-index --index-version 4", "", ""),
		"a split index":     works("git config core.splitIndex true; git update-index --split-index", "", ""),
		"a sparse index":    works("git sparse-checkout set --sparse-index none", "git ls-files -t sub", "S sub/b"),
		"shallow":           works(reclone("--depth 1"), "", ""),
		"partial":           works(reclone("--filter blob:none --sparse"), "", ""),
		"the user's ignore": works("mkdir -p ~/.config/git; echo .idea >~/.config/git/ignore; touch .idea", "", ""),
		"LFS": func(w *world) {
			w.Host("git lfs install; git lfs track '*.bin'; echo old >old.bin; git add -A; git commit -qm lfs")
			w.Clean(w.Sh("rm old.bin; git checkout -q old.bin; grep -q old old.bin && echo new >new.bin; git add -A; git commit -qm new; rm new.bin"))
			w.Equal("restored", w.Host("git checkout -q new.bin; cat new.bin; git show :new.bin | grep -c ^oid"), "new\n1")
		},
		"several checkouts in one workspace": func(w *world) {
			w.Host("mkdir ../all; git clone -q -c http.extraheader=hush . ../all/one")
			w.Equal("output", w.Clean(w.Sh("cd one; grep -r hush .git; git commit -qm nested --allow-empty", "-C", "../all")), "")
			w.Equal("landed", w.Host("git -C ../all/one log -1 --format=%s"), "nested")
		},
		"read-only": func(w *world) {
			w.Equal("output", w.Clean(w.Sh("git log --format=%s; git branch new 2>/dev/null || echo refused", "--workspace-mode", "ro")), "first\nrefused")
			w.Equal("output", w.Clean(w.Sh("git branch new 2>/dev/null || echo refused", "--protect", ".git")), "refused")
			w.Equal("output", w.Clean(w.Sh("ls -A .git; cat a", "--hide", ".git", "--hide", "a")), "")
		},
		"a folder that the repository does not track": func(w *world) {
			w.Mkdir("download")
			w.Equal("output", w.Clean(w.Sh("git log 2>/dev/null || echo none", "-C", "download")), "none")
		},
		"root works for the owner": func(w *world) {
			w.Caller = syscall.Credential{}
			w.Setenv("XDG_STATE_HOME", w.Path("../state"))
			w.Setenv("XDG_CACHE_HOME", w.Path("../cache"))
			w.Clean(w.Sh(commitNew))
			w.Clean(w.Sh("mkdir d; echo x >d/x; git add d; git commit -qm d", "--workspace-mode", "overlay"))
			w.Equal("root's files", w.Host("sbx apply; find . -uid 0"), "")
			w.Caller = ordinaryUser
			w.Equal("the repository", w.Host(summary), "d new first\n## main")
		},
	}))
}

func TestEnvFiles(t *testing.T) {
	onNative(t, inRepository(map[string]func(*world){
		"only what git holds anyway is shown": func(w *world) {
			w.Host(`for f in .env.test .env.ci .env.example; do echo public >$f; done; printf '.env*\n!.env.sample\n' >.gitignore; git add -f .; git commit -qm env
				echo hush >.env.ci; echo edited >.env.example; echo sample >.env.sample; echo hush >real; ln -s ../real sub/.env; mkdir .env; echo virtualenv >.env/file`)
			o := w.Sh("cat .env.* sub/.env .env/file; git status --porcelain; exit 1")
			w.Equal("output", o.Stdout, "edited\nsample\npublic\nvirtualenv\n M .env.example\n?? .env.sample\n")
			w.Contains(o.Stderr, `".env.ci", "real"`, "--show")
		},
		"a closed folder": func(w *world) {
			w.Host("echo hush >sub/.env; chmod 100 sub")
			w.Equal("output", w.Clean(w.Sh("chmod 700 sub 2>/dev/null; cat sub/.env 2>/dev/null; :")), "")
			w.Host("chmod 700 sub")
		},
		"a remembered scan misses nothing": func(w *world) {
			w.Host("for i in $(seq 150); do mkdir -p many/$i; done; sleep 2.1")
			w.Clean(w.Run("true"))
			w.Host(`ls "$XDG_CACHE_HOME"/sbx/projects/$(printf %s "$PWD" | sha256sum | cut -c-32)/scan-v1; touch -r many/7 ../time; echo hush >many/7/.env; touch -r ../time many/7`)
			w.Equal("output", w.Clean(w.Run("cat", "many/7/.env")), "")
		},
		"refusals": func(w *world) {
			w.Refused(w.Run("--hide", "sub", "true"), `git tracks "sub/b"`, "--protect")
			w.Host("echo '!.env' >.gitignore; touch .env")
			w.Refused(w.Run("true"), ".gitignore", "--show")
			w.Write("~/.ssh/key", "hush")
			o := w.Sh("cat "+w.Home+"/.ssh/key 2>/dev/null; :", "--show", ".env", "--read", "~", "--show", "~/.ssh")
			said(w, o, "has no effect")
			w.Equal("output", o.Stdout, "")
		},
	}))
}
