//go:build linux && packages

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	goruntime "runtime"
	"testing"

	"github.com/sbx/sbx/runtime/runtimetest"
)

// build runs a script as the tests' own user, with the caches that Go has and no network. $0 is the checkout.
func build(w *world, script string) string {
	w.Helper()
	checkout, _ := filepath.Abs("..")
	cmd := exec.Command("sh", "-ec", script, checkout)
	cmd.Dir, cmd.Env = w.Root, append(os.Environ(), "GOPROXY=off", "GOBIN="+w.Root+"/bin")
	out, err := cmd.CombinedOutput()
	if err != nil {
		w.Fatalf("%v from\n%s\n%s", err, script, out)
	}
	return string(out)
}

// mainJob is a first day's use.
const mainJob = `sbx version; sbx doctor --backend native >/dev/null; echo 'gates.test.run = "touch made; test ! -e ~/key"' >sbx.toml; touch ~/key
	sbx gate; test ! -e made; sbx run touch made; test -e made`

func TestPackages(t *testing.T) {
	story := func(name string, tell func(*world)) {
		t.Run(name, func(t *testing.T) { tell(runtimetest.NewWorld(t, bed.Native(ordinaryUser))) })
	}
	story("archives", func(w *world) {
		for _, arch := range []string{"amd64", "arm64"} {
			w.Contains(build(w, `mkdir `+arch+`; cd `+arch+`; tar -xzf "$0"/dist/sbx_*_darwin_`+arch+`.tar.gz; tar -xzOf "$0"/dist/sbx_*_linux_`+arch+`.tar.gz sbx | cmp - sbx-linux-`+arch+`
				test -x sbx-linux-`+arch+`; ls man completions; go version -m sbx`), "sbx-run.1", "sbx.zsh", "GOOS=darwin", "GOARCH="+arch)
		}
	})
	story("deb", func(w *world) {
		w.Write("../job", mainJob+"; man -w sbx-gate 2>/dev/null || ls /usr/share/man/man1/sbx-gate.1")
		// In a mount namespace whose system folders are overlays, so the machine stays as it is.
		w.Write("../install", `for dir in /usr /etc /var; do mkdir -p up$dir work$dir; mount -t overlay -o lowerdir=$dir,upperdir=up$dir,workdir=work$dir overlay $dir; done
			mkdir -p /etc/apparmor.d/abi; touch /etc/apparmor.d/abi/4.0; rm -f /usr/bin/aa-enabled /etc/dpkg/dpkg.cfg.d/*
			dpkg --no-triggers --install "$1"/dist/sbx_*_`+goruntime.GOARCH+`.deb; cat /etc/apparmor.d/sbx /usr/share/bash-completion/completions/sbx
			(cd `+w.Workspace+`; exec setpriv --reuid 61234 --regid 61234 --clear-groups env -i HOME=`+w.Home+` PATH=/usr/bin:/bin sh -e ../job)
			dpkg --no-triggers --remove sbx; test ! -L /etc/apparmor.d/sbx; test ! -e /usr/bin/sbx`)
		w.Contains(build(w, `mkdir layers; cd layers; unshare --mount sh -e ../install "$0"`), "userns,", "__start_sbx", "test passed", "sbx-gate.1")
	})
	story("go install", func(w *world) {
		build(w, `git clone --quiet "file://$0" clone; cd clone; go install ./cmd/sbx; cd ..; rm -rf clone`)
		w.Sbx = w.Root + "/bin/sbx"
		w.Contains(w.Host(mainJob), "test passed")
	})
	story("a module of its own", func(w *world) {
		page, err := os.ReadFile("../docs/library.md")
		w.Must(err)
		program := regexp.MustCompile("(?s)```go\n(package main.*?)```").FindSubmatch(page)[1]
		w.Write("../module/main.go", string(program))
		build(w, `cd module; go mod init example.test/mine; go mod edit -require `+module[:len(module)-1]+`@v0.0.0 -replace `+module[:len(module)-1]+`="$0"
			cp "$0/go.sum" .; go install -mod=mod`)
		w.Env = append(w.Env, bed.Docker(w).Env()...)
		w.Write("Makefile", "test:\n\t@echo tested in $$(hostname)")
		w.Equal("its output", w.Host("../bin/mine"), "tested in sbx\ntrue <nil>")
	})
}
