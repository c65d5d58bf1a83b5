package network

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// TestMain fixes the property test's seed. Flags such as -rapid.seed=0 still override it.
func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "3000")
	goleak.VerifyTestMain(m)
}

// bench is a proxy whose upstream only records, and connects every dial to one local listener.
type bench struct {
	*testing.T
	proxy  *Proxy
	front  net.Listener
	origin net.Listener

	mu      sync.Mutex
	lookups int
	dialled []string
}

func listenLocal(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

// newBench resolves a name to each of answers in turn. The address 192.0.2.99 never answers.
func newBench(t *testing.T, config Config, answers ...string) *bench {
	b := &bench{T: t, front: listenLocal(t), origin: listenLocal(t)}
	config.Filter = compile(t, Rules{Allow: []string{"a.test"}})
	config.Upstream.Lookup = func(context.Context, string) (addrs []netip.Addr, _ error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		for text := range strings.FieldsSeq(append(answers, "192.0.2.1")[min(b.lookups, len(answers))]) {
			addrs = append(addrs, netip.MustParseAddr(text))
		}
		b.lookups++
		return addrs, nil
	}
	config.Upstream.Remember = time.Nanosecond
	config.Upstream.OwnAddresses = func() ([]netip.Addr, error) { return nil, nil }
	config.Upstream.Dial = func(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
		b.mu.Lock()
		b.dialled = append(b.dialled, addr.String())
		b.mu.Unlock()
		if addr.Addr().String() == "192.0.2.99" {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return net.Dial("tcp", b.origin.Addr().String())
	}
	b.proxy = NewProxy(config)
	b.proxy.Serve(b.front)
	t.Cleanup(func() { b.proxy.Close() })
	return b
}

type end struct {
	*net.TCPConn
	lines *bufio.Reader
}

func (b *bench) wrap(conn net.Conn, err error) end {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
	return end{conn.(*net.TCPConn), bufio.NewReader(conn)}
}

func (b *bench) send(text string) end {
	client := b.wrap(net.Dial("tcp", b.front.Addr().String()))
	fmt.Fprint(client, text)
	return client
}

func (b *bench) expectStatus(client end, want int) *http.Response {
	b.Helper()
	resp, err := http.ReadResponse(client.lines, nil)
	if err != nil || resp.StatusCode != want {
		b.Fatalf("got %v, %v; want status %d", resp, err, want)
	}
	return resp
}

const connectA = "CONNECT a.test:443 HTTP/1.1\r\n\r\n"

func TestDialsOnlyWhatItChecked(t *testing.T) {
	b := newBench(t, Config{}, "192.0.2.1", "169.254.169.254", "192.0.2.2 10.0.0.1", "192.0.2.99 192.0.2.3")
	for _, want := range []int{200, 403, 403, 200} {
		b.expectStatus(b.send(connectA), want)
	}
	b.expectStatus(b.send("CONNECT b.test:443 HTTP/1.1\r\n\r\n"), 403)
	b.proxy.Close()
	if want := []string{"192.0.2.1:443", "192.0.2.99:443", "192.0.2.3:443"}; b.lookups != 4 || !slices.Equal(b.dialled, want) {
		t.Fatalf("%d lookups, dialled %v", b.lookups, b.dialled)
	}
}

func TestProxyVariablesOfTheHostAreIgnored(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://other.test:1")
	t.Setenv("HTTP_PROXY", "http://other.test:1")
	b := newBench(t, Config{})
	b.expectStatus(b.send(connectA), 200)
}

func TestOriginsAreVerified(t *testing.T) {
	b := newBench(t, Config{})
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Listener.Close()
	server.Listener, server.Config.ErrorLog = b.origin, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	b.expectStatus(b.send("GET https://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n"), 502)
}

func TestSecret(t *testing.T) {
	b := newBench(t, Config{Secret: "mine"})
	for header, want := range map[string]int{"": 407, "Bearer another run's": 407, "Bearer mine": 200} {
		b.expectStatus(b.send("CONNECT a.test:443 HTTP/1.1\r\n"+AuthorizationHeader+": "+header+"\r\n\r\n"), want)
	}
}

func TestSlowHead(t *testing.T) {
	b := newBench(t, Config{HeadTimeout: 50 * time.Millisecond})
	if _, err := io.ReadAll(b.send("GET http://a.test/ HTTP/1.1\r\n")); err != nil {
		t.Fatal(err)
	}
}

func TestConnectionLimit(t *testing.T) {
	b := newBench(t, Config{})
	for range cap(b.proxy.slots) - 1 {
		b.proxy.slots <- struct{}{}
	}
	b.expectStatus(b.send(connectA), 200)
	b.expectStatus(b.send(""), 503)
}

func TestTruncatedAnswerStaysTruncated(t *testing.T) {
	b := newBench(t, Config{})
	client := b.send("GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n")
	_ = client.CloseWrite() // as some clients do, which must not cancel the request
	origin := b.wrap(b.origin.Accept())
	_, _ = http.ReadRequest(origin.lines)
	fmt.Fprint(origin, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n")
	origin.Close()
	resp := b.expectStatus(client, 200)
	if body, err := io.ReadAll(resp.Body); string(body) != "half" || !errors.Is(err, io.ErrUnexpectedEOF) || resp.Header["Content-Type"] != nil {
		t.Fatalf("got %q, %v, %v", body, err, resp.Header)
	}
}

func TestAbandonedTunnelIsFreed(t *testing.T) {
	b := newBench(t, Config{})
	client := b.send(connectA + "early")
	b.expectStatus(client, 200)
	_ = client.CloseWrite()
	if got, err := io.ReadAll(b.wrap(b.origin.Accept())); string(got) != "early" {
		t.Fatalf("got %q, %v", got, err)
	}
	// A reset now stands for the one that answers a keep-alive probe after a minute.
	_ = client.SetLinger(0)
	client.Close()
	b.proxy.clients.Wait()
	if held := len(b.proxy.slots); held != 0 {
		t.Fatalf("%d connections are held", held)
	}
}
