//go:build linux

package runtimetest

// Project fills the workspace for Edits.
func (w *World) Project() {
	w.Repository()
	w.Host(`mkdir -p gone/deep again swap-dir holds-secret; for f in gone/deep/f again/old swap-dir/f swap-file moved mode holds-secret/f; do echo $f >$f; done
		printf '\0\1' >binary; ln -s a link; git add -A; git commit -qm more; echo hush >holds-secret/.env`)
}

// Edits is a shell script that makes one change of every kind to a Project.
const Edits = `set -e
	echo more >>a; printf '\0\2\3' >binary; chmod +x mode; mv moved 'renamed ü'; ln -sf sub/b link; rm -r gone
	rm -r again; mkdir again; echo new >again/new; rm -r swap-dir; echo file >swap-dir; rm swap-file; mkdir swap-file; : >swap-file/empty
	mkdir -p new/empty; printf 'no end' >new/file; chmod 600 new/file; touch sub/b; rm holds-secret/f; ! rm -r holds-secret 2>/dev/null`

// CheckOverlay runs Edits in an overlay, and checks that the patch, a run that starts from them, and apply all give what the command saw.
func (w *World) CheckOverlay(flags ...string) {
	w.Helper()
	before := w.Host(Listing)
	w.Host("cp -a . ../patched")
	o := w.Sh(Edits+"; git add -A; git commit -qm edits; "+Listing, append(flags, "--workspace-mode", "overlay")...)
	seen := w.Clean(o)
	w.Equal("the workspace after the run", w.Host(Listing+"; git log -1 --format=%s"), before+"\nmore")

	again := w.Sh(Listing+"; git log -1 --format=%s; git status --porcelain", append(flags, "--from", o.RunID, "--workspace-mode", "ro")...)
	w.Equal("what a grader sees", w.Clean(again), seen+"\nedits")

	patched := w.Host("sbx diff 2>/dev/null >../patch; cd ../patched; git status >/dev/null; git apply --index ../patch; git write-tree")
	w.Equal("apply's words", w.Host("sbx apply"), "")
	w.Equal("the secret", w.Read("holds-secret/.env"), "hush\n")
	w.Equal("the workspace after apply", w.Host(": >holds-secret/.env; "+Listing), seen)
	w.Equal("the repository", w.Host("git log -1 --format='%s %T'; git status --porcelain -uno; sbx diff --list"), "edits "+patched)
	w.Sound()
}

var layerCases = []testCase{
	{"overlay", func(w *World) {
		w.Project()
		if !w.Features.Cluster {
			w.Equal("the filesystem", w.Clean(w.Sh("stat -f -c %T .", "--workspace-mode", "overlay")), "overlayfs")
		}
		w.CheckOverlay()
	}},

	{"a copy gives the same result", func(w *World) {
		w.Project()
		w.mount("tmpfs", "submount") // which an overlay would not show
		w.own(w.Path("submount"))
		w.Host("chmod 755 submount")
		w.CheckOverlay()
	}},

	{"restrictions hold in an overlay", func(w *World) {
		w.Write("ci/gate/script", "true")
		w.Write("app/.env", "hush")
		w.Write("sbx.toml", "")
		w.Mkdir("out")
		w.only(
			[]string{"grep true ci/gate/script", "touch ci/new app/new out/direct"},
			[]string{"grep hush app/.env", "echo x >ci/gate/script", "mv ci x; echo x >ci/gate/script", "echo x >sbx.toml", "rm app/.env"},
			"--workspace-mode", "overlay", "--protect", "ci/gate/script", w.island(), "out")
		w.Equal("written", []bool{w.Exists("ci/new"), w.Exists("app/new"), w.Exists("out/direct")}, []bool{false, false, !w.Features.Cluster})
	}},

	{"mounts at a chosen path, copies and islands", func(w *World) {
		w.Write("../deps/package", "package")
		w.Write("../deps/secret", "hush")
		w.Write("~/settings/rc", "rc")
		w.Write("../notes", "notes")
		w.Mkdir("node_modules")
		before := w.tree()
		w.only(
			[]string{"grep package node_modules/package", "touch node_modules/.vite-temp/new", "grep package /oracle/tests/package",
				"grep rc ~/settings/rc && rm -r ~/settings", "grep notes /in/notes && echo x >/in/notes"},
			[]string{"touch node_modules/new", "grep hush node_modules/secret", "grep hush /oracle/tests/secret", "touch /oracle/tests/new", "mv node_modules x"},
			"--mount", "../deps:node_modules", "--private", "node_modules/.vite-temp", "--mount", "../deps:/oracle/tests", "--hide", "../deps/secret",
			"--copy", "~/settings", "--copy", "../notes:/in/notes")
		w.only([]string{"grep package tests/hidden/package"}, []string{"touch tests/new"}, "--workspace-mode", "ro", "--mount", "../deps:tests/hidden")
		w.Equal("the host's files", w.tree(), before)
		w.Equal("the copied file", w.Read("../notes"), "notes")
	}},

	{"caches are warm and cannot be poisoned", func(w *World) {
		w.Write("go.mod", "module m")
		w.Write("../other/go.mod", "module other")
		w.Write("~/go/pkg/mod/module", "host")
		w.Write("~/go/pkg/mod/deleted", "host")
		w.Write("~/go/pkg/mod/cache/vcs/config", "hush")
		w.Setenv("GOCACHE", w.Path("~/.cache/go-build"))
		if w.Features.Cluster { // which gets none
			w.only([]string{"mkdir -p ~/go/pkg/mod"}, []string{"cat " + w.Path("~/go/pkg/mod/module")})
			return
		}
		const show = "cd $GOMODCACHE; cat module; ls . cache/vcs $GOCACHE | xargs"
		w.Equal("the first run", w.Clean(w.Sh(show+"; echo poison >module; rm deleted; touch $GOCACHE/built cache/vcs/clone")),
			"host.: cache deleted module "+w.Home+"/.cache/go-build: cache/vcs:")
		w.Contains(w.Clean(w.Sh(show)), "poison\n.: cache module ", "go-build: built")
		w.Contains(w.Clean(w.Sh(show, "-C", "../other")), "host.: cache deleted module", "go-build: cache/vcs:")
		w.Equal("the host's", w.Host("cd ~; cat go/pkg/mod/module go/pkg/mod/deleted; ls .cache 2>/dev/null || :"), "hosthost")
		w.Host(`rm -r "$XDG_CACHE_HOME"/sbx/projects/$(printf %s "$PWD" | sha256sum | cut -c-32)`) // the caller can delete all of a layer
	}},
}

func changesOutliveACrash(w *World) {
	w.Write("old", "old")
	r := w.Pause("echo new >new; rm old", "", "--workspace-mode", "overlay")
	w.Must(r.Process.Kill())
	r.Await()
	w.GC()
	w.Equal("before and after apply", w.Host("ls; sbx apply; ls"), "old\nnew")
}
