//go:build linux

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sbx/sbx/runtime/runtimetest"
)

func TestEgress(t *testing.T) {
	s := startServices(t)
	stories := map[string]func(*world){
		"a secret's sources": func(w *world) {
			w.Write("token.txt", "\uFEFF"+token+"\r\n")
			w.Write("~/token", token)
			const use = `curl -sf -u me:$KEY https://api.test/hello; cat token.txt | wc -c`
			w.Equal("a file, which is hidden", w.Clean(w.Sh(use, "--secret", "KEY=file:token.txt@api.test")), "hello\n0")
			for _, source := range []string{"env:TOKEN", "cmd:cat token # me@home"} {
				w.Contains(w.Clean(w.Sh(use, "--secret", "KEY="+source+"@api.test")), "hello")
			}
			for flags, want := range map[string]string{
				"--secret ABSENT@api.test": "not set", "--secret KEY=cmd:false@api.test": "command failed", "--secret KEY=" + token + "@api.test": "never the value",
				"--secret TOKEN@api.test -e TOKEN": "--env", "--secret KEY=env:TOKEN@api.test -e TOKEN": "another name", "--secret TOKEN@http://api.test": "in the clear",
				"--secret KEY=file:/dev/zero@api.test": "bytes", "--secret TOKEN": "NAME@HOST",
			} {
				o := w.Run(append(strings.Fields(flags), "true")...)
				w.Refused(o, want)
				w.Lacks(o.Stderr, token)
			}
			w.Write("sbx.toml", `secret = ["KEY=cmd:touch owned@api.test"]`)
			w.Contains(fails(w, "sbx trust"), "a repository cannot")
		},
		"methods and paths": func(w *world) {
			const script = `t() { curl -s -o /dev/null -w '%{http_code} ' --path-as-is -u me:$TOKEN "$@"; }; u=https://api.test
				t $u/hello; t $u//x/../hello; t -I $u/hello; t $u/go/x; echo
				t -X POST $u/hello; t $u/events; t $u/go/../events; t $u/go/%2e%2e/events; t $u/go/..%2fevents; t $u/go/SECRET/x; t -H 'X-HTTP-Method-Override: DELETE' $u/hello; t http://api.test/hello`
			o := w.Sh(script, "--secret", "TOKEN@api.test", "--allow", "GET|HEAD api.test/hello", "--allow", "GET api.test/go/**", "--deny", "* api.test/go/secret/**")
			w.Equal("statuses", o.Stdout, "200 200 200 404 \n"+strings.Repeat("403 ", 8))
			w.Contains(o.Stderr, "--allow 'POST api.test/hello'")
			w.Refused(w.Run("--allow", "GET open.test/hello", "true"), "--secret")
		},
		"an origin that cannot be verified gets nothing": func(w *world) {
			w.Setenv("SSL_CERT_FILE", "")
			w.Contains(w.Clean(w.Sh("curl -s -X PUT -u me:$TOKEN https://api.test/unverified", "--secret", "TOKEN@api.test")), "certificate")
			_, asked := s.writes.Load("/unverified")
			w.Equal("the origin was asked", asked, false)
		},
		"learning": func(w *world) {
			const script = "curl -s https://open.test/hello; curl -s --noproxy '*' https://api.test; curl -s https://private.test; curl -s https://no.test; curl -s a.test:81 >/dev/null; :"
			o := w.Sh(script, "--learn", "--deny", "no.test", "--allow", "unused.test")
			w.Contains(o.Stderr, "may reach any public host", `allow = ["api.test", "open.test"]`, "private address")
			_, list, _ := strings.Cut(o.Stderr, "sbx: allow")
			w.Write("../policy", "allow"+list)
			w.Equal("with that list", w.Sh(script, "--policy", "../policy").Stdout, "hello\n")
		},
		"a run with no network can be given some, and the rule saved": func(w *world) {
			w.Write("sbx.toml", "# mine\r\ntimeout = 60\r\n")
			r := w.Pause("curl -s https://open.test/hello", "curl -sk https://open.test/hello")
			w.Equal("saved", w.Host("sbx allow --save open.test; sbx allow "+w.RunID()+" --save b.test:22; cat sbx.toml"), "# mine\r\ntimeout = 60\r\nallow = [\"b.test:22\", \"open.test\"]")
			w.Contains(fails(w, "sbx allow '*'"), "--learn")
			o := r.Finish()
			w.Equal("output", o.Stdout, "hello\n")
			w.Contains(o.Stderr, "denied open.test: no rule allows it")
			w.Equal("the next run", w.Clean(w.Sh("curl -s https://open.test/hello")), "hello")
			w.Contains(fails(w, "sbx allow "+o.RunID+" a.test"), "is live")
		},
		"--save trusts nothing that the command wrote": func(w *world) {
			r := w.Pause(`echo 'write = ["~"]' >sbx.toml`, "")
			w.Contains(fails(w, "sbx allow --save a.test"), "not saved")
			w.Clean(r.Finish())
			w.Refused(w.Run("true"), "not trusted")
		},
		"nothing inside can change a run": func(w *world) {
			w.Setenv("SBX_SCRATCH", w.Path("../elsewhere"))
			r := w.Pause("", "")
			w.Setenv("SBX_SCRATCH", "")
			// This sandbox is shown the other's socket, as no run with the same settings would be.
			folders, _ := filepath.Glob(w.Path("../elsewhere/*"))
			id := filepath.Base(folders[0])[len("sbx-"):][:10]
			o := w.Run("--read", "../elsewhere", "--read", w.Sbx, "-e", "SBX_SCRATCH="+w.Path("../elsewhere"), w.Sbx, "allow", id, "open.test")
			w.Contains(o.Stderr, "outside any sandbox")
			w.Equal("from the host", w.Host("SBX_SCRATCH=../elsewhere sbx allow "+id+" open.test"), "")
			w.Clean(r.Finish())
		},
		"the record": func(w *world) {
			r := w.Pause("", "curl -s https://open.test/hello; curl -s https://no.test; curl -s https://open.test:444; curl -sm 1.3 https://open.test/events; :", "--allow", "open.test,open.test:444")
			follow := w.Command("log", "--follow", "--json")
			out, err := follow.StdoutPipe()
			w.Must(err)
			w.Must(follow.Start())
			r.Finish()
			var got []string
			for lines := bufio.NewScanner(out); lines.Scan(); {
				var record struct {
					Version, Port, Bytes int
					Time                 time.Time
					Host, Verdict, Rule  string
					Open                 bool
				}
				w.Must(json.Unmarshal(lines.Bytes(), &record))
				got = append(got, fmt.Sprintln(record.Version, record.Host, record.Port, record.Verdict, record.Rule, record.Bytes > 500, record.Open, time.Since(record.Time) < time.Minute))
			}
			w.Must(follow.Wait())
			w.Equal("records", strings.Join(got, ""), "1 open.test 443 allowed open.test true false true\n1 no.test 443 denied  false false true\n"+
				"1 open.test 444 failed open.test:444 false false true\n1 open.test 443 allowed open.test true true true\n1 open.test 443 allowed open.test true false true\n")
			w.Equal("modes, and what gc keeps", w.Host("cd ~/.local/state/sbx/logs; touch 20200101T000000.000000Z-key-run.jsonl; sbx gc; stat -c %a . *"), "700\n600")
		},
		"published at the start": func(w *world) {
			taken := w.Serve(func(http.ResponseWriter, *http.Request) {})
			w.Refused(w.Run("--publish", taken, "true"), "HOSTPORT")
			r := w.Start("--publish", "18099:8000", "python3", "-u", "-m", "http.server", "--bind", "127.0.0.1", "8000")
			r.Line()
			w.Write("page", "page")
			w.Equal("the page", w.Fetch("http://127.0.0.1:18099/page"), "page")
			w.Must(r.Process.Signal(syscall.SIGTERM))
			r.Await()
		},
		"pip": func(w *world) {
			w.Write("~/.config/pip/pip.conf", "[global]\nindex-url = https://me:"+token+"@private.test/pip/simple\n")
			o := w.Sh("python3 -m pip index versions --disable-pip-version-check p 2>/dev/null; env; cat "+w.Home+"/.config/pip/pip.conf", "--allow", "@pip", "--read", "~/.config/pip")
			w.Contains(o.Stdout, "p (1.0)")
			w.Lacks(o.Stdout, token)
		},
		"apt": func(w *world) {
			w.Caller = syscall.Credential{}
			w.Env = append(w.Env, "XDG_STATE_HOME="+w.Path("../state"), "XDG_CACHE_HOME="+w.Path("../cache"))
			w.Write("../apt/sources.list.d/company.sources", "Types: deb\nURIs: https://private.test/apt\nSuites: ./\nTrusted: yes\n")
			w.Write("../apt/auth.conf", "machine private.test/apt login me password "+token)
			wrap(w, "--mount", "mount --bind "+w.Path("../apt")+` /etc/apt; exec "$@"`)
			w.Equal("found", w.Clean(w.Sh("apt-get -qq update; apt-cache pkgnames", "--allow", "@apt")), "company-tool")
		},
	}
	for name, story := range stories {
		stories[name] = func(w *world) {
			w.Write("~/ca.pem", s.ca)
			w.Env = append(w.Env, "TOKEN="+token, "SSL_CERT_FILE="+w.Path("~/ca.pem"))
			story(w)
		}
	}
	t.Run("native", func(t *testing.T) { onNative(t, stories) })
}

// companyProxy uses that of docker-compose.test.yml, which alone can reach the origin by its own ports.
func companyProxy(w *runtimetest.World) {
	const password = "dummy-password"
	saved := w.Env
	defer func() { w.Env = saved }()
	w.Env = append(w.Env, "TOKEN="+token, "SSL_CERT_FILE="+w.Path("context/ca.pem"), "NO_PROXY=.direct.test")
	const script = `curl -sS https://origin.test http://origin.test; curl -sS --noproxy '*' https://origin.test http://origin.test; curl -s http://absent.invalid
		for host in denied.test private.test x.direct.test; do curl -s -m 5 http://$host; done; env`
	for proxy, transport := range map[string]string{"http://tester:" + password + "@127.0.0.1:13128": "relay", "https://tester:" + password + "@localhost:13129": "socket"} {
		w.Env = append(w.Env, "HTTPS_PROXY="+proxy, "HTTP_PROXY="+proxy)
		o := w.Sh(script, "--egress", transport, "--allow", "origin.test,absent.invalid,private.test,x.direct.test")
		w.Contains(o.Stdout, strings.Repeat("origin origin.test tls=true\norigin origin.test tls=false\n", 2), "Proxy-Authorization: Basic ****",
			"denied denied.test", "is a private address", "connection refused")
		w.Lacks(o.Stdout+o.Stderr+w.Host("sbx log --json"), password, "dGVzdGVyOmR1bW15")
	}
	w.Equal("with a secret", w.Clean(w.Sh("curl -sS https://origin.test", "--secret", "TOKEN@origin.test")), "origin origin.test tls=true")
	w.Env = append(w.Env, "HTTPS_PROXY=tester:wrong@127.0.0.1:13128")
	w.Sh("curl -s https://origin.test", "--allow", "origin.test")
	w.Contains(w.Host("sbx log"), "wants another password")
}
