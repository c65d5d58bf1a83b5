//go:build linux

package e2e

import (
	"os"
	"strings"

	"github.com/sbx/sbx/e2e/testbed"
	"github.com/sbx/sbx/runtime/runtimetest"
)

// fixtureServices brings docker-compose.test.yml up, reaches its origin and pulls from its registry.
func fixtureServices(w *runtimetest.World, d *testbed.Docker) {
	writePair(w, "context", "origin.test", "localhost")
	w.Write("context/fixtures", w.Read(bed.Bin("fixtures")))
	dockerfile, err := os.ReadFile("fixtures/Dockerfile")
	w.Must(err)
	w.Write("context/Dockerfile", string(dockerfile))
	compose := func(args ...string) {
		args = append([]string{"--project-name", "fixtures", "--file", "../docker-compose.test.yml"}, args...)
		cmd := d.Command("docker-compose", args...)
		if d.Command("docker", "compose", "version").Run() == nil {
			cmd = d.Command("docker", append([]string{"compose"}, args...)...)
		}
		cmd.Env = append(cmd.Env, "SBX_FIXTURES="+w.Path("context"))
		if out, err := cmd.CombinedOutput(); err != nil {
			w.Fatalf("compose %q: %v\n%s", args, err, out)
		}
	}
	defer compose("down", "--timeout", "0")
	compose("up", "--build", "--detach")

	const fetch = "curl -sSf --retry 5 --retry-all-errors --cacert context/ca.pem http://origin.test:18080 https://origin.test:18443"
	for _, transport := range w.Features.Transports {
		o := w.Sh(fetch, "--egress", transport, "--allow", "origin.test:18080,origin.test:18443", "--resolve", "origin.test=127.0.0.1")
		w.Equal(transport, o.Stdout, "origin origin.test:18080 tls=false\norigin origin.test:18443 tls=true\n")
	}

	companyProxy(w)

	const registry = "127.0.0.1:15000"
	const image = registry + "/private:1"
	config := w.Path("~/.docker")
	d.CLI("--config", config, "login", "--username", "tester", "--password", "dummy-password", registry)
	d.CLI("tag", testbed.Images.Busybox, image)
	d.CLI("--config", config, "push", image)
	checkPulls(w, image, func() { _ = d.Command("docker", "rmi", image).Run() })

	c := bed.StartContainerd(w, testbed.Options{})
	other := runtimetest.NewWorld(w.TB, c.Target())
	d.CLI("--config", other.Path("~/.docker"), "login", "--username", "tester", "--password", "dummy-password", registry)
	checkPulls(other, image, func() { _ = c.Command("images", "remove", image).Run() })
}

// checkPulls starts from a world that is logged in to image's registry.
func checkPulls(w *runtimetest.World, image string, remove func()) {
	pull := func() runtimetest.Outcome {
		remove()
		return w.Run("--image", image, "echo", "pulled")
	}
	o := pull()
	w.Equal("output", o.Stdout, "pulled\n")
	w.Contains(o.Stderr, "sbx: pulling "+image, "sbx: pulled")
	w.Clean(w.Run("--image", image, "true"))
	o = w.Run("--image", image+"-absent", "true")
	w.Ended(o, "sandbox_unavailable", 125)
	w.Contains(o.Stderr, "check its name")
	w.Equal("lines, with the one that announces the pull", strings.Count(o.Stderr, "\n"), 2)

	w.Write("~/.docker/config.json", "{}")
	w.Contains(pull().Stderr, "docker login")

	w.Write("~/.docker/config.json", `{"credsStore": "dummy"}`)
	w.Write("~/bin/docker-credential-dummy", "#!/bin/sh\n"+`echo '{"Username": "tester", "Secret": "dummy-password"}'`)
	w.Setenv("PATH", w.Path("~/bin")+":/usr/bin:/bin")
	w.Equal("output with a credential helper", pull().Stdout, "pulled\n")
}
