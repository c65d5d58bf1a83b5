//go:build linux

package runtimetest

import (
	"os"
	"strings"
)

var fileCases = []testCase{
	{"writable is exactly what was declared", func(w *World) {
		w.Mkdir("../out", "../in/island")
		w.Write("../in/data", "data")
		w.Write("../beside", "beside")
		w.Write("../single", "")
		readable, denied := []string{"touch new", "grep data ../in/data", "touch /dev/shm/x"},
			[]string{"touch ../in/new", "echo x >../in/data", "cat ../beside", "touch /new", "touch /usr/new", "touch /etc/new", "touch /.sbx/new"}
		if w.lacksHostWrites() {
			w.only(readable, denied, "--read", "../in")
			return
		}
		w.only(append(readable, "touch ../out/new", "touch ../in/island/new", "echo x >../single"), denied,
			"--write", "../out", "--read", "../in", "--write", "../in/island", "--write", "../single")
		w.Equal("the single file", w.Read("../single"), "x\n")
	}},

	{"read-only workspace", func(w *World) {
		w.Mkdir("build")
		w.only([]string{"touch build/new"}, []string{"touch new"}, "--workspace-mode", "ro", w.island(), "build")
	}},

	{"submounts", func(w *World) {
		w.mount("tmpfs", "../in/sub")
		w.mount("tmpfs", "kept/sub")
		w.mount("tmpfs", "sub")
		w.mount("proc", "chroot/proc")
		w.Write("../in/sub/data", "data")
		w.only(
			[]string{"grep data ../in/sub/data", "touch sub/new"},
			[]string{"touch ../in/sub/new", "touch kept/sub/new", "ls chroot/proc/1"},
			"--read", "../in", "--protect", "kept")
		w.Equal("written through", w.Exists("sub/new"), true)
	}},

	{"host image", func(w *World) {
		if w.lacksHostImage() {
			return
		}
		w.Write("~/notes", "notes")
		w.Write("~/bin/neighbour", "#!/bin/sh\n")
		w.Write("~/bin/tool", "#!/bin/sh\nls "+w.Home+"/bin")
		w.Setenv("PATH", w.Path("~/bin")+":/usr/bin:/bin")
		w.Equal("what comes with an unknown tool", w.Clean(w.Run("tool")), "tool")
		w.only(
			[]string{"ls /usr/bin/env", "test -s /etc/os-release", "ls /etc/ssl/certs", "getent hosts localhost", "awk 'BEGIN {}'"},
			[]string{"cat " + w.Path("~/notes"), "ls /etc/shadow", "ls /etc/machine-id", "ls /root/.", "ls /var/lib", "ls /run/netns"})
	}},

	{"toolchains", func(w *World) {
		if w.lacksHostImage() {
			return
		}
		// Each tool works only if the rest of its layout came with it.
		tool := func(path, needs string) {
			w.Write(path, "#!/bin/sh\ncat "+needs)
		}
		tool("~/sdk/go/bin/go", w.Path("~/sdk/go/pkg/tool/x"))
		tool("~/.cargo/bin/cargo", "$RUSTUP_HOME/x")
		tool("~/.nvm/versions/node/v1/bin/node", "$COREPACK_HOME/x")
		tool("~/.nvm/versions/node/v1/lib/node_modules/npm/npx.js", w.Path("~/.nvm/versions/node/v1/include/x"))
		w.Symlink("../lib/node_modules/npm/npx.js", "~/.nvm/versions/node/v1/bin/npx")
		tool("~/.pyenv/shims/python", "$PYENV_ROOT/versions/x")
		tool("~/.asdf/shims/ruby", "$ASDF_DATA_DIR/installs/x ~/.tool-versions")
		tool("~/.local/share/mise/installs/zig/1/bin/zig", w.Path("~/.local/share/mise/installs/zig/1/x"))
		tool("~/.local/share/pnpm/pnpm", w.Path("~/.local/share/pnpm/global/x"))
		tool("../toolcache/tool/1/x64/bin/cached", w.Path("../toolcache/tool/1/x64/x"))
		w.Symlink(w.Path("~/sdk/go/bin/go"), "~/links/go")
		secrets := []string{"~/.cargo/credentials.toml", "~/.nvm/versions/node/v1/etc/npmrc", "~/.local/share/pnpm/store/x", "~/links/other", "~/sdk/x"}
		for _, path := range append([]string{
			"~/sdk/go/pkg/tool/x", "~/.cargo/bin/rustup", "~/.rustup/x", "~/.cache/node/corepack/x", "~/.nvm/versions/node/v1/include/x",
			"~/.pyenv/versions/x", "~/.asdf/installs/x", "~/.tool-versions", "~/.local/share/mise/installs/zig/1/x", "~/.local/share/mise/shims/x",
			"~/.local/share/pnpm/global/x", "../toolcache/tool/1/x64/x", "../toolcache/tool/1/x64.complete",
		}, secrets...) {
			w.Write(path, "x")
		}
		var path, denied []string
		for _, dir := range []string{
			"~/links", "~/.cargo/bin", "~/.nvm/versions/node/v1/bin", "~/.pyenv/shims", "~/.asdf/shims",
			"~/.local/share/mise/installs/zig/1/bin", "~/.local/share/pnpm", "../toolcache/tool/1/x64/bin", "/usr/bin", "/bin",
		} {
			path = append(path, w.Path(dir))
		}
		for _, secret := range secrets {
			denied = append(denied, "grep x "+w.Path(secret))
		}
		w.Setenv("PATH", strings.Join(path, ":"))
		w.only([]string{"go", "cargo", "node", "npx", "python", "ruby", "zig", "pnpm", "cached"}, append(denied, "touch "+w.Path("~/.rustup/new")))
	}},

	{"a planted symlink brings nothing in", func(w *World) {
		if w.lacksHostImage() {
			return
		}
		w.Write("~/private/node", "#!/bin/sh\n")
		w.Symlink(w.Path("~/private/node"), "bin/node")
		w.Symlink(w.Path("~/private"), "build")
		w.Setenv("PATH", w.Path("bin")+":"+w.Path("build")+":/usr/bin:/bin")
		w.only(nil, []string{"cat bin/node"})
		w.only([]string{"cat bin/node"}, nil, "--read", "~/private")
		w.Refused(w.Run("--write", "build", "true"), "symlink", w.Path("~/private"))
	}},

	{"protect", func(w *World) {
		for _, name := range []string{"a/b/kept", "dir/file", "sbx.toml", "a/b/free"} {
			w.Write(name, "# true content")
		}
		allowed := []string{"grep true a/b/kept", "grep true sbx.toml", "echo x >a/b/free", "mv a/b/free a/b/moved && mv a/b/moved a/b/free"}
		denied := []string{
			"echo x >a/b/kept", "rm a/b/kept", "mv a/b/kept a/b/x", "chmod 0 a/b/kept", "ln a/b/kept a/b/link", "mv a/b a/c", "mv a z",
			"touch dir/new", "echo x >dir/file", "mv dir other", "echo x >sbx.toml", "rm sbx.toml",
		}
		w.only(allowed, denied, "--protect", "a/b/kept", "--protect", "dir", "--write", "dir", "--write", "dir/file")
		w.only(allowed, denied, "--write", "dir/file", "--write", "dir", "--protect", "dir", "--protect", "a/b/kept")
		w.only([]string{"echo x >a/b/kept", "mv a z"}, nil)

		w.Symlink("dir/file", "link")
		w.Refused(w.Run("--protect", "link", "true"), "symlink")
	}},

	{"paths through symlinks", func(w *World) {
		w.Write("../real/data", "data")
		w.Write("../real/secret", "secret")
		w.Symlink("real", "../alias")
		w.Symlink("work", "../work-link")
		w.only(
			[]string{"grep data ../alias/data", "grep data ../real/data", `test "$(pwd -P)" = ` + w.Workspace},
			[]string{"grep secret ../alias/secret", "grep secret ../real/secret", "touch ../alias/new"},
			"-C", "../work-link", "--read", "../alias", "--hide", "../alias/secret")
	}},

	{"odd paths", func(w *World) {
		odd := `a b,c:d"e'f=ü世\`
		if w.Features.PlainPaths {
			w.Mkdir(odd)
			w.Refused(w.Run("-C", odd, "true"), "comma")
			odd = strings.NewReplacer(",", "", ":", "", `"`, "").Replace(odd)
		}
		w.Home = w.Root + "/" + strings.Repeat("h", 150) + odd
		w.Workspace = w.Root + "/" + odd
		w.Write(odd+"/secret", "secret")
		w.Write("~/"+odd+"/data", "data")
		w.Mkdir("~/tmp")
		w.Setenv("HOME", w.Home)
		w.Setenv("TMPDIR", w.Path("~/tmp"))
		o := w.Run("--allow", "a.test", "--hide", odd, "--read", "~/"+odd, "sh", "-c", `touch new; ls "$0"; cat "$1"`, odd, w.Path("~/"+odd+"/data"))
		w.Equal("output", w.Clean(o), "data")
		w.Equal("transport", o.Egress, w.Features.Transports[0])
		w.Equal("written", w.Exists("new"), true)
	}},

	{"the result cannot be redirected or forged", func(w *World) {
		w.Write("~/victim", "intact")
		w.Mkdir("out")
		w.Must(w.Command("run", "--result", "out/result.json", "ln", "-s", w.Path("~/victim"), "out/result.json").Run())
		w.Contains(w.Read("out/result.json"), `"outcome":"exited"`)
		out, _ := w.Command("run", "--result", "out/victim", "sh", "-c", "rm -r out; ln -s "+w.Home+" out").CombinedOutput()
		w.Contains(string(out), "cannot write the result")
		w.Equal("the victim", w.Read("~/victim"), "intact")
		w.Must(os.Remove(w.Path("out")))
	}},
}
