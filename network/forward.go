package network

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"

	"github.com/elazarl/goproxy"
)

// forward judges and sends one plain HTTP request. It always answers, so
// goproxy never makes a request of its own.
func (p *Proxy) forward(r *http.Request, ctx *goproxy.ProxyCtx) (*http.Request, *http.Response) {
	x := exchangeOf(r)
	target, err := parseRequested(r.URL.Host, schemePorts[r.URL.Scheme])
	if err != nil {
		return r, p.failure(r, p.refuse(err))
	}
	goproxy.RemoveProxyHeaders(ctx, r)
	resp, err := p.send(r, target, x.hostHeader, false)
	if err != nil {
		return r, p.failure(r, err)
	}
	x.reply = resp.Body
	if resp.StatusCode != http.StatusSwitchingProtocols {
		resp.Body = originBody{resp.Body, x}
	}
	return r, resp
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
	reply      io.Closer     // the origin's answer, or a tunnel's far end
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
	if x.reply != nil {
		x.reply.Close()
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
