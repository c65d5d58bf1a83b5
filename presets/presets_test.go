package presets

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// operator has a home folder with these files, and a workspace in it.
func operator(t *testing.T, files map[string]string, env ...string) Operator {
	home, err := filepath.EvalSymlinks(t.TempDir())
	for name, content := range files {
		path := filepath.Join(home, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(strings.ReplaceAll(content, "~", home)), 0o755))
	}
	if err != nil {
		t.Fatal(err)
	}
	for i := range env {
		env[i] = strings.ReplaceAll(env[i], "~", home)
	}
	return Operator{Environ: env, Home: home, Writable: []string{home + "/work"}, Cache: home + "/cache", Etc: home + "/etc"}
}

func TestPresets(t *testing.T) {
	for _, c := range []struct {
		name          string
		files         map[string]string
		env           []string
		hosts, secret string // with ! after a mirror
		inside        string
	}{
		{name: "@go", env: []string{"GOPROXY=https://me:hush@a.test/go|b.test,direct", "GOSUMDB=sum.test+key", "GOPRIVATE=git.test/team,*.c.test"},
			files: map[string]string{".netrc": "# note\nmachine other.test password wrong\nmachine git.test\n login me\n password hush\ndefault password wrong"},
			hosts: "a.test:443! b.test:443! sum.test:443! git.test:443!", secret: "a.test:443/go git.test:443", inside: "/go|https://b.test,direct"},
		{name: "@npm", files: map[string]string{".npmrc": "\uFEFF; note\nregistry = \"https://a.test:8443/x/y\"\n//a.test:8443/x/:_auth=bWU6aHVzaA==\n//other.test/:_authToken=wrong"},
			hosts: "a.test:8443!", secret: "a.test:8443/x/", inside: "//a.test:8443/x/:_auth="},
		{name: "@npm", files: map[string]string{".npmrc": "registry=http://a.test\n//a.test/:_authToken=hush"},
			env: []string{"npm_execpath=npm", "npm_config_registry=https://project.test"}, hosts: "a.test:80!", inside: "registry=http://a.test"},
		{name: "@pip", hosts: "pypi.org:443 files.pythonhosted.org:443", env: []string{"PIP_CONFIG_FILE=~/work/pip.conf"},
			files: map[string]string{"work/pip.conf": "[global]\nindex-url=https://project.test"}},
		{name: "@pip", files: map[string]string{"etc/pip.conf": "[global]\nindex_url = https://hush@a.test/simple\nextra-index-url =\n  https://b.test\n  https://c.test\n"},
			hosts: "a.test:443! b.test:443! c.test:443!", secret: "a.test:443", inside: "PIP_EXTRA_INDEX_URL=https://b.test https://c.test"},
		{name: "@cargo", hosts: "index.crates.io:443 static.crates.io:443",
			files: map[string]string{".cargo/config.toml": "[source.crates-io]\nreplace-with = 'v'\n[source.v]\ndirectory = '/vendor'"}},
		{name: "@cargo", files: map[string]string{
			".cargo/config.toml":                         "[source.crates-io]\nreplace-with = 'our-own'\n[registries.our-own]\nindex = 'sparse+https://a.test/index/'",
			".cargo/credentials.toml":                    "[registry]\ntoken = 'wrong'\n[registries.our-own]\ntoken = 'hush'",
			".cargo/registry/index/a.test-1/config.json": `{"dl": "https://dl.test/{crate}"}`,
		}, hosts: "a.test:443! dl.test:443", secret: "a.test:443", inside: "replace-with = 'our-own'"},
		{name: "@maven", env: []string{"PASSWORD=hush"}, files: map[string]string{".m2/settings.xml": `<?xml version="1.0" encoding="ISO-8859-1"?>
			<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0"><activeProfiles><activeProfile>on</activeProfile></activeProfiles>
			<servers><server><id>a</id><username>me</username><password>${env.PASSWORD}</password></server><server><id>deploy</id><password>wrong</password></server></servers>
			<profiles><profile><id>on</id><repositories><repository><id>a</id><url>https://a.test/m</url></repository></repositories></profile>
			<profile><id>off</id><repositories><repository><id>b</id><url>https://b.test</url></repository></repositories></profile></profiles></settings>`},
			hosts: "a.test:443! repo.maven.apache.org:443 repo1.maven.org:443", secret: "a.test:443/m", inside: "<activeProfile>on<"},
		{name: "@apt", files: map[string]string{
			"etc/apt/sources.list":             "# deb http://off.test x main\ndeb [arch=amd64] https://me:hush@a.test/debian stable main",
			"etc/apt/sources.list.d/b.sources": "URIs: mirror+file:~/etc/apt/mirrors.txt", "etc/apt/mirrors.txt": "http://b.test/ubuntu\tpriority:1",
		}, hosts: "a.test:443! b.test:80!", secret: "a.test:443", inside: "https://a.test/debian stable main"},
	} {
		preset, err := operator(t, c.files, c.env...).Load(t.Context(), c.name)
		if err != nil {
			t.Fatal(err)
		}
		var hosts, secrets []string
		for _, host := range preset.Hosts {
			hosts = append(hosts, host.String()+map[bool]string{true: "!"}[host.Mirror])
		}
		for _, secret := range preset.Secrets {
			if secrets = append(secrets, secret.Host.String()+secret.Path); secret.Value != "hush" || !secret.ReadOnly {
				t.Errorf("%s has the secret %+v", c.name, secret)
			}
		}
		inside := fmt.Sprint(preset.Setup, preset.HostImage, preset.Notices)
		if strings.Join(hosts, " ") != c.hosts || strings.Join(secrets, " ") != c.secret ||
			!strings.Contains(inside, c.inside) || strings.Contains(inside, "hush") || strings.Contains(inside, "wrong") {
			t.Errorf("%s: hosts %q, secrets %q, and inside:\n%s", c.name, hosts, secrets, inside)
		}
	}
}

func TestAToolIsAskedOnceAndNeverTheWorkspaces(t *testing.T) {
	o := operator(t, map[string]string{
		"work/go": "#!/bin/sh\necho https://project.test", "bin/go": "#!/bin/sh\necho >>~/asked; echo https://public.test,direct; echo sum.test",
	}, "PATH=~/work:~/bin")
	for range 2 {
		if preset, err := o.Load(t.Context(), "@go"); err != nil || fmt.Sprint(preset.Hosts) != "[public.test:443 sum.test:443]" || preset.Hosts[0].Mirror {
			t.Fatalf("got %+v, %v", preset, err)
		}
	}
	if asked, _ := os.ReadFile(o.Home + "/asked"); len(asked) != 1 {
		t.Errorf("asked %d times", len(asked))
	}
	if _, err := o.Load(t.Context(), "@npm"); !errors.Is(err, errNoTool) {
		t.Errorf("with no npm: %v", err)
	}
}
