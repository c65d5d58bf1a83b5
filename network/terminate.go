package network

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"sync"
)

// terminator reads the requests in a tunnel, where the proxy must change them: to swap a
// secret, or because a company proxy takes cleartext only as requests.
type terminator struct {
	*Proxy
	server *http.Server
	tls    *tls.Config
	conns  chan net.Conn
}

// terminated is a tunnel's near end.
type terminated struct {
	net.Conn
	reader io.Reader
	target Target
	secure bool
	closed context.CancelFunc
}

func (c *terminated) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c *terminated) Close() error {
	defer c.closed()
	return c.Conn.Close()
}

type terminatedKey struct{}

func (p *Proxy) newTerminator() *terminator {
	t := &terminator{Proxy: p, conns: make(chan net.Conn)}
	t.tls = &tls.Config{NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		target := hello.Conn.(*terminated).target
		if err := p.checkClaim(target, "TLS server name", hello.ServerName); err != nil {
			return nil, p.refuse(err)
		}
		return p.Authority.leaf(target.Host)
	}}
	forward := &httputil.ReverseProxy{
		Rewrite:    func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery },
		Transport:  t,
		BufferPool: pooledBuffers{},
		ErrorLog:   p.server.ErrorLog,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			status, text := p.explain(err)
			http.Error(w, text, status)
		},
	}
	t.server = p.newServer(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		forward.ServeHTTP(finalOnly{w}, r)
	})
	t.server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		if secure, ok := conn.(*tls.Conn); ok {
			conn = secure.NetConn()
		}
		return context.WithValue(ctx, terminatedKey{}, conn)
	}
	t.server.BaseContext = func(net.Listener) context.Context { return p.ctx }
	p.clients.Go(func() { _ = t.server.Serve(t) }) // a client is calling, so Close still waits for those
	return t
}

// RoundTrip sends a request to its tunnel's target, whatever it says itself.
func (t *terminator) RoundTrip(r *http.Request) (*http.Response, error) {
	conn := r.Context().Value(terminatedKey{}).(*terminated)
	if r.URL.Scheme, r.URL.Opaque, r.URL.User = "http", "", nil; conn.secure {
		r.URL.Scheme = "https"
	}
	return t.send(r, conn.target, r.Host, conn.secure)
}

// finalOnly drops early hints, whose headers would go by unscrubbed.
type finalOnly struct{ http.ResponseWriter }

func (w finalOnly) WriteHeader(status int) {
	if status >= http.StatusOK {
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w finalOnly) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// serve returns when the client's connection has ended. reader has what the client sends.
func (t *terminator) serve(client net.Conn, reader io.Reader, target Target, secure bool) {
	ctx, closed := context.WithCancel(t.ctx)
	defer closed()
	var conn net.Conn = &terminated{client, reader, target, secure, closed}
	if secure {
		conn = tls.Server(conn, t.tls)
	}
	select {
	case t.conns <- conn:
		<-ctx.Done()
	case <-ctx.Done():
	}
}

// Accept, Close and Addr make t its server's listener.
func (t *terminator) Accept() (net.Conn, error) {
	select {
	case conn := <-t.conns:
		return conn, nil
	case <-t.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (*terminator) Close() error   { return nil }
func (*terminator) Addr() net.Addr { return new(net.TCPAddr) }

const bufferSize = 32 << 10

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

type pooledBuffers struct{}

func (pooledBuffers) Get() []byte  { return buffers.Get().(*[bufferSize]byte)[:] }
func (pooledBuffers) Put(b []byte) { buffers.Put((*[bufferSize]byte)(b)) }
