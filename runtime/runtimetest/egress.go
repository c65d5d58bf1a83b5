//go:build linux

package runtimetest

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/net/websocket"
)

// curl returns commands that succeed if the origin answers. Each argument is the rest of a command line.
func (w *World) curl(requests ...string) (commands []string) {
	w.Write("ca.pem", w.origin.certificate)
	for _, request := range requests {
		commands = append(commands, "curl -sf -m 20 --cacert ca.pem "+request)
	}
	return commands
}

// speak starts a sandbox whose stdin and stdout are a connection to the proxy.
func (w *World) speak(flags ...string) *Running {
	return w.Start(append(flags, "probe", "pipe")...)
}

// answer reads one HTTP answer.
func (r *Running) answer(method string) string {
	r.world.Helper()
	resp, err := http.ReadResponse(r.Out, &http.Request{Method: method})
	r.world.Must(err)
	if method == http.MethodConnect && resp.StatusCode == http.StatusOK {
		return resp.Status
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	r.world.Must(err)
	return resp.Status + " " + string(body)
}

func (r *Running) connect(target string) {
	r.world.Helper()
	r.Send("CONNECT " + target + " HTTP/1.1\r\nHost: " + target + "\r\n\r\n")
	r.world.Contains(r.answer(http.MethodConnect), "200")
}

var egressCases = []testCase{
	{"no route around the proxy", func(w *World) { w.CheckNoRoute("--allow", "a.test") }},

	{"no route to another sandbox", func(w *World) {
		server := w.Start(w.withProbe("--allow", "a.test", "sh", "-c", "echo $(hostname -I) 127.0.0.1; echo ${http_proxy#http://}; exec probe loopback")...)
		hosts, proxy, port := server.Line(), server.Line(), server.Line()
		targets := []string{proxy}
		for host := range strings.FieldsSeq(hosts) {
			targets = append(targets, host+":"+port)
		}
		script := `probe dial $(printf '%s\n' ` + strings.Join(targets, " ") + ` | grep -vx "${http_proxy#http://}")`
		w.Equal("reached", w.Clean(w.Sh(script, w.withProbe("--allow", "a.test")...)), "")
		w.Clean(server.Finish())
	}},

	{"rules", func(w *World) {
		w.Setenv("LANG", "C.UTF-8") // for curl to read the international name
		unasked := strings.ToLower(rand.Text()) + ".test"
		w.only(
			w.curl("https://a.test", "http://a.test", "http://A.Test.", "http://x.y.wild.test", "http://bücher.test", "http://b.test:8080", "http://url.test"),
			w.curl("https://b.test", "http://b.test", "http://a.test:8080", "http://xa.test", "http://sub.a.test", "http://wild.test",
				"http://no.wild.test", "http://"+unasked, "http://"+w.Network.Far.String()),
			"--allow", "a.test", "--allow", "*.wild.test,xn--bcher-kva.test", "--allow", "b.test:8080", "--allow", "http://url.test/", "--deny", "no.wild.test")
		w.Equal("looked up", []bool{w.Network.Asked("x.y.wild.test"), w.Network.Asked(unasked)}, []bool{true, false})
	}},

	{"addresses", func(w *World) {
		local, err := net.Listen("tcp", ":0")
		w.Must(err)
		defer local.Close()
		go func() { _ = http.Serve(local, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})) }()
		port := fmt.Sprint(":", local.Addr().(*net.TCPAddr).Port)

		requests := w.curl("http://private.test", "http://mixed.test", "-p http://own.test"+port, "http://loopback.test"+port)
		allow := []string{"--allow", "*.test,*.test" + port}
		if w.only(w.curl("http://a.test"), requests, allow...); w.Features.Cluster && slices.Contains(w.flags, "relay") {
			requests = requests[:3] // a relay Pod's loopback is its own
		}
		w.only(requests, nil, append(allow,
			"--allow-cidr", w.Network.Private.String()+"/32", "--resolve", "own.test="+w.Network.Near.String(), "--resolve", "loopback.test=127.0.0.1")...)
	}},

	{"another host behind an allowed name", func(w *World) {
		path := "/" + rand.Text()
		w.only(
			w.curl("--connect-to a.test:443:a.test:443 https://a.test", "-p -d body http://a.test http://a.test", "-H 'Host: A.test:80' http://a.test"),
			w.curl("--connect-to b.test:443:a.test:443 https://b.test"+path, "-H 'Host: b.test' http://a.test"+path, "-p -H 'Host: b.test' http://a.test"+path,
				"-p http://a.test --next -f -p -H 'Host: b.test' http://a.test"+path),
			"--allow", "a.test")
		w.Equal("the origin was asked", w.origin.header(path) != nil, false)
	}},

	{"each request is judged", func(w *World) {
		path := "/" + rand.Text()
		r := w.speak("--allow", "a.test")
		for host, want := range map[string]string{"a.test": "200 OK origin a.test", "b.test": "403 Forbidden sbx: denied b.test:80", "A.TEST": "200"} {
			r.Send("GET http://" + host + path + " HTTP/1.1\r\nHost: " + host + "\r\n\r\n")
			w.Contains(r.answer(http.MethodGet), want)
		}
		o := r.Finish()
		w.Equal("headers that the origin got", w.origin.header(path), http.Header{})
		w.Equal("denials", fmt.Sprint(o.Denied), "[{b.test 80 1}]")
		w.Contains(o.Stderr, "--allow b.test")
	}},

	{"server first, then half-close", func(w *World) {
		target := fmt.Sprint("a.test:", greeterPort)
		r := w.speak("--allow", target)
		r.connect(target)
		r.expect("hello")
		r.Send(strings.Repeat("x", 3_000_000))
		w.Equal("the answer after the half-close", w.Clean(r.Finish()), "got 3000000")
	}},

	{"WebSocket", func(w *World) {
		for _, tunnelled := range []bool{true, false} {
			r := w.speak("--allow", "a.test")
			config, err := websocket.NewConfig("ws://a.test/echo", "http://a.test")
			w.Must(err)
			if tunnelled {
				r.connect("a.test:80")
			} else {
				config.Location.Opaque = "http://a.test/echo"
			}
			conn, err := websocket.NewClient(config, struct {
				io.Reader
				io.WriteCloser
			}{r.Out, r.In})
			w.Must(err)
			var echoed string
			w.Must(websocket.Message.Send(conn, "ping"))
			w.Must(websocket.Message.Receive(conn, &echoed))
			w.Equal("the echo", echoed, "ping")
			w.Ended(r.Finish(), "exited", 0)
		}
	}},

	{"HTTP/2, streams and the sandbox's own loopback", func(w *World) {
		r := w.Start(w.withProbe("--allow", "a.test", "sh", "-c", w.curl("--http2 https://a.test")[0]+`
			env | grep -i _proxy= | cut -d= -f1 | LC_ALL=C sort | xargs
			sleep 100 | probe loopback | { read port; curl -s localhost:$port 127.0.0.1:$port; echo; exec curl -sN http://a.test/pause/1h; }`)...)
		r.expect("origin a.test HTTP/2.0")
		r.expect("HTTPS_PROXY HTTP_PROXY NO_PROXY http_proxy https_proxy no_proxy")
		r.expect("insideinside")
		r.expect("before")
		w.Must(r.Process.Signal(syscall.SIGTERM))
		w.Ended(r.Await(), "signaled", 143)
	}},

	{"hostile requests", func(w *World) {
		r := w.speak("--allow", "a.test")
		r.Send("GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\nLong: " + strings.Repeat("x", 70_000) + "\r\n\r\n")
		w.Contains(r.Finish().Stdout, "431")

		r = w.speak("--allow", "a.test")
		r.Send("CONNECT evil\u009b31m\u202e.test:443 HTTP/1.1\r\n\r\n")
		o := r.Finish()
		w.Contains(o.Stderr, "denied evil")
		w.Lacks(o.Stderr+o.Stdout+fmt.Sprint(o.Denied), "\u009b", "\u202e")

		o = w.Run("--allow", "a.test", "probe", "flood", "500")
		w.Equal("denials listed, unlisted and printed", []int{len(o.Denied), o.DeniedUnlisted, len(lines(o.Stderr))}, []int{100, 400, 6})
	}},
}

// startPauses starts, on every transport, the cases that do nothing for minutes. finish collects them.
func startPauses(t *testing.T, target Target, origin *origin) (finish func()) {
	var wg sync.WaitGroup
	for _, transport := range target.Features.Transports {
		wg.Go(func() {
			t.Run("pauses/"+transport, func(t *testing.T) {
				w := NewWorld(t, target)
				w.origin, w.flags = origin, []string{"--egress", transport}
				streams := w.Start("--allow", "a.test", "sh", "-c", strings.Join(w.curl("-m 200 https://a.test/pause/125s", "-m 200 http://a.test/pause/125s"), " & ")+"; wait")
				stalled := w.speak("--allow", "a.test")
				stalled.Send("GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n")
				w.Lacks(w.Clean(stalled.Await()), "origin") // ends only because the proxy hangs up
				w.Equal("streams that resumed", strings.Count(w.Clean(streams.Finish()), "after"), 2)
			})
		})
	}
	return wg.Wait
}
