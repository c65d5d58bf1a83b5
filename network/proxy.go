package network

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/elazarl/goproxy"
)

// Limits on what a sandbox can make the proxy hold.
const (
	MaxHeadBytes   = 64 << 10
	HeadTimeout    = 15 * time.Second
	MaxConnections = 8192
	idleTimeout    = 2 * time.Minute
)

// AuthorizationHeader carries "Bearer SECRET" on a connection's first request.
const AuthorizationHeader = "Proxy-Authorization"

// Config describes a Proxy.
type Config struct {
	Filter      *Filter
	Secret      string // when set, a connection must present it
	Upstream    Upstream
	HeadTimeout time.Duration // 0 means HeadTimeout
}

// Proxy is an HTTP proxy that forwards only what its Filter allows.
type Proxy struct {
	filter   *Filter
	secret   string
	upstream Upstream
	denials  denialTally

	server  *http.Server
	engine  *goproxy.ProxyHttpServer
	ctx     context.Context // ends with Close
	cancel  context.CancelFunc
	serving sync.WaitGroup // accept loops
	clients sync.WaitGroup // open client connections
	slots   chan struct{}
}

// NewProxy returns a proxy that serves nothing yet. The caller must Close it.
func NewProxy(config Config) *Proxy {
	p := &Proxy{
		filter:   config.Filter,
		secret:   config.Secret,
		upstream: config.Upstream.withDefaults(),
		slots:    make(chan struct{}, MaxConnections),
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	quiet := log.New(io.Discard, "", 0)

	// Not NewProxyHttpServer: its transport skips TLS verification, and its dialers obey HTTPS_PROXY.
	p.engine = &goproxy.ProxyHttpServer{
		Logger:             quiet,
		KeepAcceptEncoding: true,
		NonproxyHandler:    http.HandlerFunc(serveDirect),
		Tr: &http.Transport{
			DialContext:         p.dialAddress,
			DisableCompression:  true,
			MaxIdleConns:        256,
			MaxIdleConnsPerHost: 64,
			IdleConnTimeout:     idleTimeout,
			TLSHandshakeTimeout: dialTimeout,
		},
	}
	p.engine.OnRequest().HandleConnectFunc(p.connect)
	p.engine.OnRequest().DoFunc(p.forward)

	p.server = &http.Server{
		Handler:           http.HandlerFunc(p.serveHTTP),
		MaxHeaderBytes:    MaxHeadBytes,
		ReadHeaderTimeout: cmp.Or(config.HeadTimeout, HeadTimeout),
		IdleTimeout:       idleTimeout,
		ErrorLog:          quiet,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, clientKey{}, conn)
		},
	}
	return p
}

// Serve accepts connections from l in the background until Close, which closes l.
func (p *Proxy) Serve(l net.Listener) {
	p.serving.Go(func() { _ = p.server.Serve(clientListener{l, p}) })
}

// Close ends every connection and waits for them.
func (p *Proxy) Close() error {
	p.cancel()
	p.server.Close()
	p.serving.Wait()
	p.clients.Wait()
	p.engine.Tr.CloseIdleConnections()
	return nil
}

func (p *Proxy) serveHTTP(w http.ResponseWriter, r *http.Request) {
	client := r.Context().Value(clientKey{}).(*clientConn)
	if !p.authorize(client, r) {
		w.Header().Set("Connection", "close")
		w.Header().Set("Proxy-Authenticate", "Bearer")
		http.Error(w, "sbx: this proxy serves only its own sandbox", http.StatusProxyAuthRequired)
		return
	}

	// net/http cancels a request when its client half-closes; only a client that is gone should.
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	defer context.AfterFunc(r.Context(), func() {
		awaitDeath(ctx, client.Conn)
		cancel()
	})()

	x := &exchange{ResponseWriter: w, client: client, done: ctx, hostHeader: client.takeHostHeader(r)}
	p.engine.ServeHTTP(x, r.WithContext(context.WithValue(ctx, exchangeKey{}, x)))
	x.finish()
}

func (p *Proxy) authorize(client *clientConn, r *http.Request) bool {
	if !client.authorized {
		presented := r.Header.Get(AuthorizationHeader)
		client.authorized = p.secret == "" || subtle.ConstantTimeCompare([]byte(presented), []byte("Bearer "+p.secret)) == 1
	}
	r.Header.Del(AuthorizationHeader)
	return client.authorized
}

// serveDirect answers a request that is addressed to the proxy itself, as the relay's probe is.
func serveDirect(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodOptions {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	http.Error(w, "sbx: this is a proxy; send CONNECT or an absolute URL", http.StatusBadRequest)
}

// failure turns a denial or an upstream error into the client's answer.
func (p *Proxy) failure(r *http.Request, err error) *http.Response {
	status := http.StatusBadGateway
	if decision, denied := errors.AsType[Decision](err); denied {
		p.denials.add(decision)
		status, err = http.StatusForbidden, decision
	}
	body := "sbx: " + err.Error() + "\n"
	return &http.Response{
		StatusCode:    status,
		ProtoMajor:    1,
		ProtoMinor:    1,
		Request:       r,
		Close:         r.Method == http.MethodConnect,
		Header:        http.Header{"Content-Type": {"text/plain; charset=utf-8"}},
		ContentLength: int64(len(body)),
		Body:          io.NopCloser(strings.NewReader(body)),
	}
}

// parseRequested reads the target that a client asked for. A malformed one is denied.
func parseRequested(text string, defaultPort uint16) (Target, error) {
	target, err := ParseTarget(text, defaultPort)
	if err != nil {
		host, port, splitErr := splitPort(text)
		if splitErr != nil {
			host = text
		}
		return Target{}, Decision{Target: Target{printable(host), cmp.Or(port, defaultPort)}, Reason: err.Error()}
	}
	return target, nil
}

// checkClaim denies a Host header or TLS server name that names another host than target.
func checkClaim(target Target, what, claimed string) error {
	if parsed, err := ParseTarget(claimed, target.Port); claimed == "" || err == nil && parsed.Host == target.Host {
		return nil
	}
	return Decision{Target: target, Reason: "the " + what + " names another host, " + printable(claimed)}
}
