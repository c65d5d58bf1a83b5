package network

import (
	"bufio"
	"cmp"
	"context"
	"crypto/subtle"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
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
	Secrets     []Secret
	Authority   *Authority            // needed if the Filter has secrets' hosts
	Roots       func() *x509.CertPool // that origins are verified against; nil for the system's
	Company     Company
	Log         io.Writer // gets a Record for each decision
	RunID       string    // for a denial to say how it can be lifted
	Upstream    Upstream
	HeadTimeout time.Duration // 0 means HeadTimeout
}

// Proxy is an HTTP proxy that forwards only what its Filter allows.
type Proxy struct {
	Config
	filter      atomic.Pointer[Filter] // Config's, with what was allowed since
	secretTexts scrubber
	denials     denialTally
	learned     learned
	log         recorder

	server     *http.Server
	engine     *goproxy.ProxyHttpServer
	sending    func() transports          // made on first use
	terminator func() *terminator         // the same
	transports atomic.Pointer[transports] // once they are made
	ctx        context.Context            // ends with Close
	cancel     context.CancelFunc
	serving    sync.WaitGroup // accept loops
	clients    sync.WaitGroup // open client connections
	slots      chan struct{}

	mu      sync.Mutex
	lookups map[string]lookup
}

// NewProxy returns a proxy that serves nothing yet. The caller must Close it.
func NewProxy(config Config) *Proxy {
	p := &Proxy{Config: config, slots: make(chan struct{}, connectionLimit()), lookups: map[string]lookup{}}
	p.Upstream = p.Upstream.withDefaults()
	p.filter.Store(config.Filter)
	if p.Roots == nil {
		p.Roots = func() *x509.CertPool { return nil }
	}
	if config.Log != nil {
		p.log.out = bufio.NewWriterSize(config.Log, 32<<10)
	}
	for _, secret := range p.Secrets {
		p.secretTexts = p.secretTexts.with(spellings(secret.Value)...)
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.terminator = sync.OnceValue(p.newTerminator)
	p.sending = sync.OnceValue(p.newTransports)

	p.server = p.newServer(p.serveHTTP)
	p.server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, clientKey{}, conn)
	}
	// Not NewProxyHttpServer: its transport skips TLS verification, and its dialers obey HTTPS_PROXY.
	p.engine = &goproxy.ProxyHttpServer{Logger: p.server.ErrorLog, KeepAcceptEncoding: true, NonproxyHandler: http.HandlerFunc(p.serveDirect)}
	p.engine.Tr = &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported }} // it only reads the settings
	p.engine.OnRequest().HandleConnectFunc(p.connect)
	p.engine.OnRequest().DoFunc(p.forward)
	return p
}

func (p *Proxy) newServer(handler http.HandlerFunc) *http.Server {
	return &http.Server{
		Handler:           handler,
		MaxHeaderBytes:    MaxHeadBytes,
		ReadHeaderTimeout: cmp.Or(p.HeadTimeout, HeadTimeout),
		IdleTimeout:       idleTimeout,
		ErrorLog:          log.New(io.Discard, "", 0),
	}
}

// connectionLimit is MaxConnections, unless this process may not open two files for each.
func connectionLimit() int {
	const others = 256
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) != nil || files.Cur >= 2*MaxConnections+others {
		return MaxConnections
	}
	return max(int(files.Cur)-others, 2) / 2
}

// Allow adds a rule, for the connections that come after.
func (p *Proxy) Allow(rule string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	wider, err := p.filter.Load().withAllow(rule)
	if err == nil {
		p.filter.Store(wider)
	}
	return err
}

// Serve accepts connections from l in the background until Close, which closes l.
func (p *Proxy) Serve(l net.Listener) {
	p.serving.Go(func() { _ = p.server.Serve(clientListener{l, p}) })
}

// Close ends every connection and waits for them. An error means that the log is incomplete.
func (p *Proxy) Close() error {
	p.cancel()
	p.server.Close()
	p.serving.Wait()
	p.clients.Wait()
	if made := p.transports.Load(); made != nil {
		for _, transport := range []*http.Transport{made.plain, made.company, made.secret} {
			transport.CloseIdleConnections()
		}
	}
	return p.log.close()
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
		client.authorized = p.Secret == "" || subtle.ConstantTimeCompare([]byte(presented), []byte("Bearer "+p.Secret)) == 1
	}
	r.Header.Del(AuthorizationHeader)
	return client.authorized
}

// explain turns a denial or an upstream error into the client's answer.
func (p *Proxy) explain(err error) (status int, text string) {
	decision, denied := errors.AsType[Decision](err)
	if !denied {
		return http.StatusBadGateway, "sbx: " + err.Error()
	}
	text = "sbx: " + decision.Error()
	if rule, ok := strings.CutPrefix(decision.Remedy, "--allow "); ok && p.RunID != "" {
		text += ", or run on the host: sbx allow " + p.RunID + " " + rule
	}
	return http.StatusForbidden, text
}

func (p *Proxy) failure(r *http.Request, err error) *http.Response {
	status, body := p.explain(err)
	body += "\n"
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
	target, err := parseTarget(text, defaultPort)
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
func (p *Proxy) checkClaim(target Target, what, claimed string) error {
	if p.filter.Load().forwardOf(target) != "" {
		return nil
	}
	return checkClaim(target, what, claimed)
}

func checkClaim(target Target, what, claimed string) error {
	if parsed, err := parseTarget(claimed, target.Port); claimed == "" || err == nil && parsed.Host == target.Host {
		return nil
	}
	return Decision{Target: target, Reason: "the " + what + " names another host, " + printable(claimed)}
}
