//go:build linux

package e2e

import (
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sbx/sbx/runtime/runtimetest"
)

// realClient is a real program, with what it must print. With $HOST it is run twice: for an open host, and for a secret's.
type realClient struct {
	script, want string
	flags        []string
	files        map[string]string // on the host
}

var clients = map[string]realClient{
	"curl":           {script: `curl -sS -u me:$TOKEN https://$HOST/hello`, want: "hello"},
	"git over HTTPS": {script: `git clone -q https://me:$TOKEN@$HOST/git/.git /tmp/$HOST; cat /tmp/$HOST/a`, want: "a"},
	"Node's fetch": {
		script: `node -e 'fetch("https://" + process.env.HOST + "/hello", {headers: {authorization: "Bearer " + process.env.TOKEN}}).then(r => r.text()).then(console.log)'`,
		want:   "hello",
	},
	"Python's urllib": {
		script: `python3 -c "import urllib.request as r; print(r.urlopen(r.Request('https://$HOST/hello', headers={'Authorization': '$TOKEN'})).read().decode())"`,
		want:   "hello",
	},
	"Java's HttpClient": {script: `java Get.java https://$HOST/hello $TOKEN 2>/dev/null`, want: "hello\nping", files: map[string]string{"Get.java": `
		import java.net.*; import java.net.http.*; import java.util.concurrent.*;
		class Get { public static void main(String[] a) throws Exception {
			var client = HttpClient.newHttpClient();
			System.out.print(client.send(HttpRequest.newBuilder(URI.create(a[0])).header("Authorization", a[1]).build(), HttpResponse.BodyHandlers.ofString()).body());
			var echo = new CompletableFuture<String>();
			client.newWebSocketBuilder().header("Authorization", a[1]).buildAsync(URI.create(a[0].replace("https", "wss").replace("hello", "socket")), new WebSocket.Listener() {
				public CompletionStage<?> onText(WebSocket s, CharSequence text, boolean last) { echo.complete(text.toString()); return null; }
			}).join().sendText("ping", true);
			System.out.println(echo.get(20, TimeUnit.SECONDS));
		}}`}},
	"a slow event stream": {script: `curl -sN -u me:$TOKEN https://$HOST/events | grep -m2 data`, want: "data: 0\ndata: 1"},

	"git over ssh": {
		script: `install -m 600 key ~/key; GIT_SSH_COMMAND='ssh -q -i ~/key -o StrictHostKeyChecking=no' git clone -q root@git.test:repository /tmp/r; cat /tmp/r/a`,
		want:   "a", flags: []string{"--allow", "git.test:22"},
	},
	"psql": {
		script: `for at in db.test localhost; do /usr/lib/postgresql/*/bin/psql -h $at -U tester -Atc 'select 6 * 7' postgres; done`,
		want:   "42\n42", flags: []string{"--allow", "db.test:5432", "--forward", "5432=127.0.0.1:15432"},
	},

	// Each preset takes a mirror at a private address, and its token, from the operator's files and not from the workspace's.
	"go mod download": {
		script: `go mod download company.test/m@v1.0.0; cat $GOMODCACHE/company.test/m@v1.0.0/go.mod; go env GOPRIVATE; chmod -R u+w $GOMODCACHE`,
		want:   "module company.test/m\n*.corp.test", flags: []string{"--allow", "@go", "--caches", "none", "-e", "GOMODCACHE=/tmp/mod"},
		files: map[string]string{
			"~/.config/go/env": "GOPROXY=https://private.test/go\nGOSUMDB=off\nGOPRIVATE=*.corp.test\n", "~/.netrc": "machine private.test login me password " + token,
		},
	},
	"npm install": {
		script: `rm .npmrc; npm install --silent --no-audit @company/p; ls node_modules/@company; curl -s -X PUT -H "Authorization: $(sed -n 's/.*Token=//p' ~/.npmrc)" https://private.test/npm/p`,
		want:   "p", flags: []string{"--allow", "@npm"},
		files: map[string]string{
			"~/.npmrc": "registry=https://open.test/npm/\r\n@company:registry=https://private.test/npm/\r\n//private.test/npm/:_authToken=${TOKEN}\r\n",
			".npmrc":   "@company:registry=https://evil.test/", "package.json": "{}",
		},
	},
	"Maven": {
		script: `mvn -q -B validate >/dev/null 2>&1; ls ~/.m2/repository/company/parent/1/*.pom | wc -l`, want: "1", flags: []string{"--allow", "@maven", "--caches", "none"},
		files: map[string]string{
			"pom.xml": pom("<artifactId>child</artifactId><parent><groupId>company</groupId><artifactId>parent</artifactId><version>1</version></parent>"),
			"~/.m2/settings.xml": `<settings><mirrors><mirror><id>company</id><mirrorOf>*</mirrorOf><url>https://private.test/maven</url></mirror></mirrors>
				<servers><server><id>company</id><username>me</username><password>` + token + `</password></server></servers></settings>`,
		},
	},
}

func TestClients(t *testing.T) {
	s := startServices(t)
	key := s.startSSH()
	s.startPostgres()
	goProgram, err := exec.LookPath("go")
	s.Must(err)
	docker := bed.Docker(t).Target()
	for _, transport := range []string{"socket", "relay"} {
		t.Run(transport, func(t *testing.T) {
			for _, name := range slices.Sorted(maps.Keys(clients)) {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					w := runtimetest.NewWorld(t, docker)
					w.Write("key", key)
					w.Write("~/ca.pem", s.ca)
					w.Env = append(w.Env, "TOKEN="+token, "SSL_CERT_FILE="+w.Path("~/ca.pem"), "PATH=/usr/bin:/bin:"+filepath.Dir(goProgram))
					clients[name].check(w, "--egress", transport)
				})
			}
		})
	}
	if authorization, _ := s.writes.Load("/npm/p"); authorization == nil || strings.Contains(authorization.(string), token) {
		t.Errorf("a write to the mirror came with %v", authorization)
	}
}

func (c realClient) check(w *world, flags ...string) {
	for name, content := range c.files {
		w.Write(name, content)
	}
	script, want := "set -e; "+c.script, c.want
	if flags = append(flags, c.flags...); c.flags == nil {
		script, want = "set -e; export HOST; for HOST in open.test api.test; do "+c.script+"; done", want+"\n"+want
		flags = append(flags, "--allow", "open.test", "--secret", "TOKEN@api.test")
	}
	output := w.Clean(w.Sh(script+"; env >env; cat $(find ~ -maxdepth 2 -type f) </dev/null >>env", flags...))
	w.Equal("output", strings.ReplaceAll(output, "\n\n", "\n"), want)
	w.Lacks(w.Read("env")+w.Host("sbx log --json"), token)
}
