package network

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"regexp"
	"slices"
	"sync"

	"github.com/elazarl/goproxy"
)

// connect judges a CONNECT request and dials its target. It always returns an
// action, because goproxy accepts a CONNECT that no handler claims.
func (p *Proxy) connect(requested string, ctx *goproxy.ProxyCtx) (*goproxy.ConnectAction, string) {
	way, err := p.open(ctx.Req.Context(), requested)
	if err != nil {
		ctx.Resp = p.failure(ctx.Req, err)
		return goproxy.RejectConnect, requested
	}
	x := exchangeOf(ctx.Req)
	x.reply = way
	return &goproxy.ConnectAction{Action: goproxy.ConnectHijack, Hijack: func(*http.Request, net.Conn, *goproxy.ProxyCtx) {
		if _, err := io.WriteString(x.client.Conn, "HTTP/1.1 200 Connection established\r\n\r\n"); err == nil {
			way.carry(x.client.Conn, x.hijacked)
		}
	}}, requested
}

// passage is a tunnel that has been allowed. It must be closed.
type passage struct {
	*visit
	target Target
	origin net.Conn // nil if the proxy reads the requests in it
}

// open judges a tunnel and dials its target.
func (p *Proxy) open(ctx context.Context, requested string) (passage, error) {
	target, err := parseRequested(requested, 0)
	if err != nil {
		return passage{}, p.refuse(err)
	}
	filter := p.filter.Load()
	decision := filter.Judge(target)
	way := passage{visit: p.visit(decision, ""), target: target}
	if filter.ends(target) || target.Port == 80 && p.companyFor("http", target) != nil {
		if _, err = p.vet(ctx, target, p.Company.Exists()); err == nil {
			way.end(nil) // each request has a record of its own
		}
	} else {
		way.origin, err = p.dial(ctx, target)
	}
	if err != nil {
		way.end(err)
	}
	return way, err
}

func (way passage) Close() error {
	if way.end(nil); way.origin != nil {
		return way.origin.Close()
	}
	return nil
}

// carry returns when the tunnel has ended. reader has what the client sends.
func (way passage) carry(client net.Conn, reader *bufio.Reader) {
	p := way.proxy
	if way.origin == nil {
		cleartext := slices.ContainsFunc(p.Secrets, func(s Secret) bool { return s.Cleartext && s.Host.covers(way.target) })
		p.terminator().serve(client, reader, way.target, p.filter.Load().ends(way.target) && !cleartext)
		return
	}
	Join(p.ctx, client, way.origin, &way.received, func() error {
		t := tunnel{way.target, reader, counted{Writer: way.origin, total: &way.sent}}
		if way.record.Rule != byForward {
			if err := t.inspect(); errors.As(err, new(Decision)) {
				way.end(err)
				return err
			} else if err != nil {
				return err
			}
		}
		if _, err := io.CopyN(t.origin, reader, int64(reader.Buffered())); err != nil {
			return err
		}
		return Copy(way.origin, client, &way.sent)
	})
}

// tunnel checks that what a client sends is meant for the host it asked for,
// since one address often serves many.
type tunnel struct {
	target Target
	client *bufio.Reader
	origin io.Writer
}

// inspect forwards the client's bytes for as long as they can name a host: a
// TLS greeting, or any number of HTTP/1 requests. Other protocols never wait on it.
func (t tunnel) inspect() (err error) {
	for isHTTP := true; isHTTP && err == nil; {
		if t.atTLSRecord() {
			return t.forwardClientHello()
		}
		isHTTP, err = t.forwardRequest()
	}
	return err
}

// atTLSRecord also counts the two kinds of record that servers skip before a greeting.
func (t tunnel) atTLSRecord() bool {
	const changeCipherSpec, handshake = 0x14, 0x16
	if kind, err := t.client.Peek(1); err != nil || kind[0] < changeCipherSpec || kind[0] > handshake {
		return false
	}
	header, err := t.client.Peek(5) // kind, version, length
	return err == nil && header[1] < 0x10 && header[3]|header[4] != 0
}

func (t tunnel) forwardClientHello() error {
	var raw bytes.Buffer
	var hello *tls.ClientHelloInfo
	_ = tls.Server(eavesdropper{source: io.TeeReader(t.client, &raw)}, &tls.Config{
		GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
			hello = info
			return nil, io.EOF // the greeting is all that is needed
		},
	}).Handshake()
	if hello == nil {
		return Decision{Target: t.target, Reason: "its TLS greeting is malformed"}
	}
	if err := checkClaim(t.target, "TLS server name", hello.ServerName); err != nil {
		return err
	}
	_, err := raw.WriteTo(t.origin)
	return err
}

// eavesdropper lets crypto/tls parse a greeting without answering it.
type eavesdropper struct {
	net.Conn
	source io.Reader
}

func (e eavesdropper) Read(p []byte) (int, error) { return e.source.Read(p) }
func (eavesdropper) Write(p []byte) (int, error)  { return len(p), nil }

// requestStart matches the beginning of anything that a web server may take for a request.
var requestStart = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[\w!#$%&'*+.^|~-]+[ \t]+(/|\*|[A-Za-z]+://)`)
})

// forwardRequest forwards one HTTP/1 request, or the first bytes of something else.
func (t tunnel) forwardRequest() (isHTTP bool, err error) {
	head, isHTTP, err := t.readRequestLine()
	if err != nil || !isHTTP {
		return false, err
	}
	sent := len(head) - 1
	if head, err = t.readFields(head); err != nil {
		return false, err
	}
	r, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(head)))
	if err != nil {
		return false, Decision{Target: t.target, Reason: "a request in its tunnel is malformed"}
	}
	// With an absolute URL, r.Host is the URL's host and the header is separate.
	for _, claimed := range []string{r.Host, hostField(head)} {
		if err := checkClaim(t.target, "Host header", claimed); err != nil {
			return false, err
		}
	}
	if _, err := t.origin.Write(head[sent:]); err != nil {
		return false, err
	}
	return true, t.forwardBody(r)
}

// readRequestLine forwards the first line as it arrives, since a client of
// another protocol may wait for an answer before it ends the line. Of an HTTP/1
// request line it holds back the final newline.
func (t tunnel) readRequestLine() (line []byte, isHTTP bool, err error) {
	for len(line) <= MaxHeadBytes {
		if _, err := t.client.Peek(1); errors.Is(err, io.EOF) {
			return nil, false, nil
		} else if err != nil {
			return nil, false, err
		}
		piece, _ := t.client.Peek(t.client.Buffered())
		end := bytes.IndexByte(piece, '\n')
		if end >= 0 {
			piece = piece[:end+1]
		}
		_, _ = t.client.Discard(len(piece))
		line = bytes.TrimLeft(append(line, piece...), "\r\n") // servers skip empty lines
		complete := end >= 0 && len(line) > 0
		if isHTTP = complete && bytes.Contains(line, []byte("HTTP/1.")) && requestStart().Match(line); isHTTP {
			piece = piece[:end]
		}
		if _, err := t.origin.Write(piece); err != nil || complete {
			return line, isHTTP, err
		}
	}
	if requestStart().Match(line) {
		return nil, false, t.headTooLong()
	}
	return nil, false, nil
}

// readFields appends lines to head up to and including an empty one.
func (t tunnel) readFields(head []byte) ([]byte, error) {
	for len(head) <= MaxHeadBytes {
		piece, err := t.client.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return nil, err
		}
		if head = append(head, piece...); bytes.HasSuffix(head, []byte("\n\r\n")) || bytes.HasSuffix(head, []byte("\n\n")) {
			return head, nil
		}
	}
	return nil, t.headTooLong()
}

func (t tunnel) headTooLong() error {
	return Decision{Target: t.target, Reason: "a request in its tunnel has too long a head"}
}

func (t tunnel) forwardBody(r *http.Request) error {
	if r.ContentLength >= 0 {
		_, err := io.CopyN(t.origin, t.client, r.ContentLength)
		return err
	}
	chunks := httputil.NewChunkedWriter(t.origin)
	if _, err := io.Copy(chunks, httputil.NewChunkedReader(t.client)); err != nil {
		return err
	}
	trailer, err := t.readFields([]byte("0\r\n"))
	if err == nil {
		_, err = t.origin.Write(trailer)
	}
	return err
}
