package relay

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/sbx/sbx/network"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const secret = "hush-hush"

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

// start returns a relay to a real proxy, and the address of an allowed origin that echoes each request.
func start(t *testing.T) (Relay, string) {
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		dump, _ := httputil.DumpRequest(r, true)
		fmt.Fprintf(w, "echo %s", dump)
	}))
	t.Cleanup(origin.Close)
	host := origin.Listener.Addr().String()
	filter, err := network.Rules{Allow: []string{host}, AllowCIDR: []string{"127.0.0.1/32"}}.Compile()
	if err != nil {
		t.Fatal(err)
	}
	proxy, front := network.NewProxy(network.Config{Filter: filter, Secret: secret}), listen(t)
	proxy.Serve(front)
	t.Cleanup(func() { proxy.Close() })
	return Relay{Secret: secret, Dial: func(context.Context) (net.Conn, error) { return net.Dial("tcp", front.Addr().String()) }}, host
}

func ask(t *testing.T, r Relay, request string) string {
	ctx, cancel := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	defer serving.Wait()
	defer cancel()
	listener := listen(t)
	serving.Go(func() { r.Serve(ctx, listener) })
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, request)
	_ = conn.(*net.TCPConn).CloseWrite()
	answer, _ := io.ReadAll(conn)
	return string(answer)
}

func TestSecretIsAddedAndNeverEchoed(t *testing.T) {
	r, host := start(t)
	line, fields := "TRACE http://"+host+"/ HTTP/1.1\r\n", "Host: "+host+"\r\n\r\n"
	for request, echoes := range map[string]int{
		line + fields:                                    1,
		line + fields + line + fields:                    2,
		line + "Proxy-Authorization: mine\r\n" + fields:  1,
		line + " folded\r\n" + fields:                    0,
		"\r\n" + line + fields:                           0,
		"TRACE http://" + host + "/?\n HTTP/1.1\r\n\r\n": 0,
	} {
		if answer := ask(t, r, request); strings.Count(answer, "echo TRACE") != echoes || strings.Contains(answer, secret) {
			t.Errorf("%q got %q", request, answer)
		}
	}
}

func TestOnlyPeersAreServed(t *testing.T) {
	r, host := start(t)
	for peers, served := range map[string]bool{"127.0.0.0/29": true, "198.18.0.0/29": false} {
		r.Peers = netip.MustParsePrefix(peers)
		if answer := ask(t, r, "GET http://"+host+"/ HTTP/1.0\r\n\r\n"); strings.Contains(answer, "echo") != served {
			t.Errorf("for %s got %q", peers, answer)
		}
	}
}

func TestProbe(t *testing.T) {
	r, _ := start(t)
	if err := r.Probe(t.Context()); err != nil {
		t.Error(err)
	}
	if r.Secret = "another run's"; r.Probe(t.Context()) == nil {
		t.Error("the proxy took another run's secret")
	}
}
