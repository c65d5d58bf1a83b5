//go:build linux

package runtimetest

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
)

// Serve runs a server on this machine's loopback for the rest of the test, and returns its port.
func (w *World) Serve(handler http.HandlerFunc) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	w.Must(err)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	w.Cleanup(func() { server.Close() })
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

// Fetch returns the body of a URL, from the host.
func (w *World) Fetch(url string) string {
	w.Helper()
	resp, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get(url)
	w.Must(err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	w.Must(err)
	return string(body)
}

// reachCases run on every transport.
var reachCases = []testCase{
	{"clients that ignore the proxy", func(w *World) {
		unasked := strings.ToLower(rand.Text()) + ".test"
		greeter := fmt.Sprint("a.test:", greeterPort)
		direct := func(requests ...string) (commands []string) {
			for _, command := range w.curl(requests...) {
				commands = append(commands, command+" --noproxy '*'")
			}
			return commands
		}
		w.only(
			append(direct("https://a.test", "http://x.wild.test", "http://b.test:8080"), "echo 12 | probe pipe "+greeter+" | xargs | grep -x 'hello got 3'",
				"curl -s --noproxy '*' b.test | grep -e '--allow b.test'"),
			append(direct("https://b.test", "http://a.test:8080", "http://"+unasked, "http://private.test", "-H 'Host: b.test' http://a.test",
				"--connect-to b.test:443:a.test:443 https://b.test"), "getent hosts "+unasked),
			w.withProbe("--allow", "a.test,*.wild.test,b.test:8080,private.test,"+greeter)...)
		w.Equal("looked up", w.Network.Asked(unasked), false)
		if w.Features.Images != nil {
			w.Contains(w.Sh("http_proxy= wget -qO- http://a.test", "--image", w.Features.Images.Busybox, "--allow", "a.test").Stdout, "origin a.test")
		}
	}},

	{"a secret", func(w *World) {
		value, path := "real-"+rand.Text(), "/"+rand.Text()
		w.Write("ca.pem", w.origin.certificate)
		w.Setenv("SSL_CERT_FILE", w.Path("ca.pem"))
		w.Setenv("TOKEN", value)
		r := w.Pause(`set -e; c() { curl -sSf -H "Authorization: Bearer $TOKEN" -H "Other: $TOKEN" "$@" >>replies; }
			c https://a.test`+path+`1; c --noproxy '*' --http1.1 https://a.test`+path+`2; c http://a.test`+path+`3; c https://b.test`+path+`4; c -i https://a.test/mirror
			echo $TOKEN >placeholder; cat /proc/*/environ /.sbx/*.pem >>replies 2>/dev/null || :`, "", "--secret", "TOKEN@a.test", "--allow", "a.test,b.test")
		metadata := w.Metadata(w.RunID())
		w.Clean(r.Finish())
		placeholder := strings.TrimSpace(w.Read("placeholder"))
		for i, want := range []string{value, value, placeholder, placeholder} {
			got := w.origin.header(fmt.Sprint(path, i+1))
			w.Equal("what the origin got", []string{got.Get("Authorization"), got.Get("Other")}, []string{"Bearer " + want, placeholder})
		}
		w.Contains(w.Read("replies"), "mirror: Bearer "+strings.Repeat("*", len(value)))
		w.Lacks(w.Read("replies")+metadata+w.Host("sbx log --json"), value, "PRIVATE KEY")
	}},

	{"forward, publish and a live change", func(w *World) {
		service := w.Serve(func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprintln(rw, "service") })
		r := w.Start(w.withProbe("--forward", "5432=127.0.0.1:"+service, "sh", "-c",
			`curl -s localhost:5432; curl -s http://b.test; probe loopback; curl -s http://b.test; curl -s --noproxy '*' http://b.test`)...)
		r.expect("service")
		w.Contains(r.Line(), "sbx allow "+w.RunID()+" b.test")
		w.Equal("published", w.Fetch("http://"+w.Host("sbx allow b.test; sbx publish 0:"+r.Line())), "inside")
		w.Equal("afterwards", strings.Count(r.Finish().Stdout, "origin b.test"), 2)
		w.Equal("the record", w.Host(`sbx log | awk 'NR > 1 {print $2, $3, $5}' | LC_ALL=C sort -u`),
			"allowed b.test:80 b.test\nallowed localhost:5432 --forward\ndenied b.test:80 no")
	}},
}
