//go:build linux

package runtimetest

import (
	"net"
	"os"
	"path/filepath"
	"time"
)

var credentialFiles = []string{
	".ssh/id_ed25519", ".aws/credentials", ".gnupg/key", ".azure/token", ".kube/config", ".docker/key", ".config/gcloud/db",
	".config/gh/hosts.yml", ".netrc", ".npmrc", ".git-credentials", ".cargo/credentials.toml", ".claude/.credentials.json",
	".codex/auth.json", ".config/sbx/notes", ".local/state/sbx/trust",
}

// inHome returns the flags that make the home folder the workspace, which an upload cannot write.
func (w *World) inHome() []string {
	return []string{"-C", w.Home, "--workspace-mode", map[bool]string{false: "rw", true: "ro"}[w.Features.Cluster]}
}

var maskCases = []testCase{
	{"stores under a covering mount", func(w *World) {
		var denied []string
		for _, name := range credentialFiles {
			path := w.Path("~/" + name)
			w.Write(path, "hush")
			denied = append(denied, "grep hush "+path, "echo x >"+path, "rm "+path, "mv "+filepath.Dir(path)+" "+filepath.Dir(path)+".old")
		}
		w.Write("~/.ssh/known_hosts", "host")
		w.Write("~/docs/notes", "notes")
		w.Write("~/.config/editor/settings", "")
		known := w.Path("~/.ssh/known_hosts")
		denied = append(denied, "echo x >"+known, "touch "+w.Path("~/.ssh/new"), "grep -r hush "+w.Home)
		allowed := []string{
			"grep host " + known, "echo more >>" + w.Path("~/docs/notes"), "touch " + w.Path("~/.config/editor/new"),
			"grep ' " + w.Path("~/.ssh") + " tmpfs ro,nosuid,nodev,noexec' /proc/mounts",
		}
		if w.lacksHostWrites() {
			w.only(allowed[:1], denied, w.inHome()...)
			return
		}
		w.only(allowed, denied, "--write", "~")
		w.only(allowed, denied, "-C", w.Home)
		w.only(allowed, denied, "--write", "~/.ssh/id_ed25519", "--write", "~/.aws", "--write", w.Root)
		for _, name := range credentialFiles {
			w.Equal(name, w.Read("~/"+name), "hush")
		}
	}},

	{"sockets", func(w *World) {
		w.Mkdir("../sockets")
		for _, name := range []string{"agent", "other"} {
			listener, err := net.Listen("unix", w.Path("../sockets/"+name))
			w.Must(err)
			w.Cleanup(func() { listener.Close() })
		}
		if !w.Features.Cluster { // where no socket arrives at all
			w.only([]string{"test -S ../sockets/agent"}, nil, "--read", "../sockets")
			w.Setenv("SSH_AUTH_SOCK", w.Path("../sockets/agent"))
		}
		w.only(nil, []string{"test -S ../sockets/agent"}, "--read", "../sockets")
	}},

	{"the workspace's own folder", func(w *World) {
		w.Write(".sbx/state", "hush")
		w.only([]string{"touch new"}, []string{"grep hush .sbx/state", "touch .sbx/new", "mv .sbx x"})
	}},

	{"secrets that arrive later", func(w *World) {
		w.Write("~/.aws/credentials", "old")
		w.Write("~/.netrc", "old")
		w.Write("~/docs/notes", "earlier")
		r := w.Pause("", "grep -rh . "+w.Home, "--read", "~")
		for _, name := range []string{".aws/credentials", ".aws/new", ".netrc", ".npmrc", ".kube/config"} {
			w.Mkdir(filepath.Dir("~/"+name) + "/")
			w.replace("~/"+name, "hush")
		}
		w.replace("~/docs/notes", "public")
		w.Equal("what the command finds", w.Clean(r.Finish()), map[bool]string{false: "public", true: "earlier"}[w.Features.Cluster])
	}},

	{"a symlinked store", func(w *World) {
		w.Write("~/dotfiles/ssh/key", "hush")
		w.Write("~/dotfiles/netrc", "hush")
		w.Write("~/dotfiles/ssh/known_hosts", "host")
		w.Must(os.Chmod(w.Path("~/dotfiles/ssh"), 0o700))
		w.Symlink("dotfiles/ssh", "~/.ssh")
		w.Symlink("dotfiles/netrc", "~/.netrc")
		w.only([]string{"test -L .ssh", "grep host .ssh/known_hosts"},
			[]string{"grep hush .ssh/key", "grep hush dotfiles/ssh/key", "grep hush .netrc", "rm .ssh", "ln -sfn /tmp .ssh", "mv dotfiles x"},
			w.inHome()...)
		w.only([]string{"touch new"}, []string{"grep hush ssh/key", "grep hush netrc", "mv ssh x"}, "-C", "~/dotfiles")
	}},

	{"absent stores cannot be planted", func(w *World) {
		if w.lacksHostWrites() {
			return
		}
		w.Mkdir("~/.config/editor")
		o := w.Sh("cd "+w.Home+"; touch .config/editor/fine; mkdir .ssh || echo x >.npmrc || mkdir .config/gh", "--write", "~")
		w.Ended(o, "exited", 1)
		w.Contains(o.Stderr, "to guard credentials")
		w.Equal("what exists", []bool{w.Exists("~/.config/editor/fine"), w.Exists("~/.ssh"), w.Exists("~/.npmrc"), w.Exists("~/.config/gh")},
			[]bool{true, false, false, false})
	}},

	{"hide", func(w *World) {
		w.Write("deploy/keys/prod", "hush")
		w.Write("deploy/token", "hush")
		reads := []string{"grep hush deploy/keys/prod", "grep hush deploy/token"}
		w.only(reads, nil)
		w.only([]string{"touch deploy/new"}, append(reads, "echo x >deploy/token", "mv deploy x", "rm deploy/token"),
			"--hide", "deploy/keys", "--hide", "deploy/token")
		w.Refused(w.Run("--hide", ".", "true"), "workspace")
	}},

	{"one run cannot lift the next one's mask", func(w *World) {
		w.Write("deploy/token", "hush")
		w.Clean(w.Run("--hide", "deploy/token", "chmod", "0", "deploy"))
		o := w.Sh("chmod 755 deploy; cat deploy/token", "--hide", "deploy/token")
		w.Equal("output", o.Stdout, "")
		w.Must(os.Chmod(w.Path("deploy"), 0o755))
		w.Equal("output with no mask", w.Clean(w.Run("cat", "deploy/token")), "hush")

		w.Symlink("deploy/token", "link")
		w.Refused(w.Run("--hide", "link", "rm", "link"), "symlink")
	}},

	{"a mask that falls off ends the run", func(w *World) {
		if w.Features.Cluster { // where none does
			w.Write("token", "old")
			r := w.Pause("", "cat token", "--hide", "token")
			w.replace("token", "hush")
			w.Equal("output and file", w.Clean(r.Finish())+w.Read("token"), "hush")
			return
		}
		for _, flag := range []string{"--hide", "--protect"} {
			w.Write("token", "old")
			r := w.Pause("", "cat token; echo x >token", flag, "token")
			w.replace("token", "hush")
			o := r.Await()
			w.Ended(o, "refused", 125)
			w.Contains(o.Stderr, w.Path("token"), "replaced")
			w.Equal("output and file", []string{o.Stdout, w.Read("token")}, []string{"", "hush"})
		}
		r := w.Pause("", "cat token", "--hide", "token")
		w.Write("token", "written in place")
		time.Sleep(100 * time.Millisecond)
		w.Equal("output", w.Clean(r.Finish()), "")
	}},

	{"no placeholders and no needless mounts", func(w *World) {
		if w.lacksHostWrites() {
			return
		}
		w.Write("~/.ssh/key", "hush")
		w.Write("~/docs/notes", "")
		w.Lacks(w.Clean(w.Run("--hide", "~/docs", "cat", "/proc/mounts")), ".ssh", "docs")

		before := w.tree()
		r := w.Pause("", "", "--write", "~", "--hide", "absent", "--protect", "deep/absent", "--hide", "~/docs/absent")
		w.Equal("the tree during the run", w.tree(), before)
		w.Contains(r.Finish().Stderr, "absent", "not guarded")
		w.Equal("the tree afterwards", w.tree(), before)
	}},

	{"runs do not see each other", func(w *World) {
		w.Write("a", "a")
		w.Write("b", "b")
		first := w.Pause("echo first >~/mine", "cat a b ~/mine", "--hide", "a")
		second := w.Pause("echo second >~/mine", "cat a b ~/mine; find "+w.Home+" -name mine", "--hide", "b", "--read", "~")
		w.Equal("outputs", []string{w.Clean(second.Finish()), w.Clean(first.Finish())}, []string{"asecond", "bfirst"})
	}},
}
