package network

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/elazarl/goproxy"
)

// forward judges and sends one plain HTTP request. It always answers, so
// goproxy never makes a request of its own.
func (p *Proxy) forward(r *http.Request, ctx *goproxy.ProxyCtx) (*http.Request, *http.Response) {
	x := exchangeOf(r)
	if err := p.admit(r, x.hostHeader); err != nil {
		return r, p.failure(r, err)
	}
	goproxy.RemoveProxyHeaders(ctx, r)
	if _, ok := r.Header["User-Agent"]; !ok {
		r.Header.Set("User-Agent", "") // or net/http adds its own
	}
	resp, err := ctx.RoundTrip(r)
	if err != nil {
		return r, p.failure(r, err)
	}
	if resp.StatusCode != http.StatusSwitchingProtocols {
		resp.Body = originBody{resp.Body, x}
	}
	return r, resp
}

// admit judges r, even if a connection to its host is already open, and
// rewrites its URL and Host to the spelling that was judged.
func (p *Proxy) admit(r *http.Request, hostHeader string) error {
	target, err := parseRequested(r.URL.Host, schemePorts[r.URL.Scheme])
	if err != nil {
		return err
	}
	if decision := p.filter.Judge(target); !decision.Allowed {
		return decision
	}
	r.Host = target.String()
	if r.URL.Port() == "" {
		r.Host = r.Host[:strings.LastIndex(r.Host, ":")]
	}
	r.URL.Host = target.String()
	return checkClaim(target, "Host header", hostHeader)
}

func (p *Proxy) dialAddress(ctx context.Context, _, address string) (net.Conn, error) {
	target, err := parseRequested(address, 0)
	if err != nil {
		return nil, err
	}
	// The transport's dials outlive their requests, but must not outlive the proxy.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.ctx, cancel)()
	return p.dial(ctx, target)
}

type exchangeKey struct{}

func exchangeOf(r *http.Request) *exchange { return r.Context().Value(exchangeKey{}).(*exchange) }

// exchange is the client's side of one request. It passes an answer on as it
// arrives and as it ends, where goproxy would buffer it and hide a cut.
type exchange struct {
	http.ResponseWriter
	client     *clientConn
	done       context.Context
	hostHeader string
	hijacked   *bufio.Reader // holds what the client sent behind its request
	origin     net.Conn      // a tunnel's far end
	truncated  bool
}

func (x *exchange) WriteHeader(status int) {
	if _, ok := x.Header()["Content-Type"]; !ok {
		x.Header()["Content-Type"] = nil // or net/http guesses one
	}
	x.ResponseWriter.WriteHeader(status)
	if x.Header().Get("Content-Length") == "" {
		x.ResponseWriter.(http.Flusher).Flush()
	}
}

func (x *exchange) Write(p []byte) (int, error) {
	defer x.ResponseWriter.(http.Flusher).Flush()
	return x.ResponseWriter.Write(p)
}

func (x *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := x.ResponseWriter.(http.Hijacker).Hijack()
	if err == nil {
		x.hijacked = rw.Reader
		context.AfterFunc(x.done, func() { x.client.Conn.Close() })
	}
	return conn, rw, err
}

func (x *exchange) finish() {
	if x.origin != nil {
		x.origin.Close()
	}
	switch {
	case x.hijacked != nil:
		x.client.Close()
	case x.truncated:
		panic(http.ErrAbortHandler) // net/http's way to cut an answer short
	default:
		x.client.record(true)
	}
}

// originBody notes an answer that broke off.
type originBody struct {
	io.ReadCloser
	exchange *exchange
}

func (b originBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.exchange.truncated = err != nil && !errors.Is(err, io.EOF)
	return n, err
}
