package network

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"
)

// transports send the requests that the proxy can read.
type transports struct {
	plain   *http.Transport // passes them on as they are
	company *http.Transport // the same for cleartext ones, through a company proxy
	secret  *http.Transport // unpacks replies, so that they can be scrubbed
}

func (p *Proxy) newTransports() transports {
	base := func(dial func(ctx context.Context, _, address string) (net.Conn, error)) *http.Transport {
		return &http.Transport{
			DialContext: p.whileOpen(dial), DisableCompression: true, MaxIdleConns: 256, MaxIdleConnsPerHost: 64,
			IdleConnTimeout: idleTimeout, TLSHandshakeTimeout: dialTimeout, MaxResponseHeaderBytes: 1 << 20,
			TLSClientConfig: &tls.Config{RootCAs: p.Roots()},
		}
	}
	t := transports{base(p.dialAddress), base(p.dialCompany), base(p.dialAddress)}
	t.company.Proxy = func(r *http.Request) (*url.URL, error) { return r.Context().Value(companyKey{}).(*url.URL), nil }
	t.secret.DisableCompression, t.secret.ForceAttemptHTTP2 = false, true
	p.transports.Store(&t)
	return t
}

type companyKey struct{}

// whileOpen bounds a transport's dials, which outlive their requests, by the proxy's life.
func (p *Proxy) whileOpen(dial func(context.Context, string, string) (net.Conn, error)) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		defer context.AfterFunc(p.ctx, cancel)()
		return dial(ctx, network, address)
	}
}

func (p *Proxy) dialAddress(ctx context.Context, _, address string) (net.Conn, error) {
	target, err := parseRequested(address, 0)
	if err != nil {
		return nil, err
	}
	return p.dial(ctx, target)
}

// send judges, sends and records one request, even if a connection to its host is already
// open. claimed is the Host header that it came with. Only inside the proxy's own TLS does it get secrets.
func (p *Proxy) send(r *http.Request, target Target, claimed string, ownTLS bool) (*http.Response, error) {
	decision := p.filter.Load().judgeRequest(target, r)
	v := p.visit(decision, r.Method+" "+r.URL.EscapedPath())
	var err error = decision
	if decision.Allowed {
		err = p.checkClaim(target, "Host header", claimed)
	}
	if err != nil {
		v.end(err)
		return nil, err
	}
	r.URL.Host, r.Host = target.String(), target.authority(r.URL.Scheme)
	if _, ok := r.Header["User-Agent"]; !ok {
		r.Header.Set("User-Agent", "") // or net/http adds its own
	}
	if r.Body != nil && r.Body != http.NoBody {
		r.Body = struct {
			io.Reader
			io.Closer
		}{counted{Reader: r.Body, total: &v.sent}, r.Body}
	}

	transport, hidden := p.sending().plain, scrubber(nil)
	if proxy := p.companyFor("http", target); proxy != nil && r.URL.Scheme == "http" {
		// Its error pages can quote the request, with the password in it.
		transport, hidden = p.sending().company, p.Company.passwords
		r = r.WithContext(context.WithValue(r.Context(), companyKey{}, proxy))
		_, err = p.vet(r.Context(), target, true)
	} else if p.filter.Load().ends(target) {
		transport, hidden = p.sending().secret, p.prepareSecret(r, target, ownTLS)
	}
	var resp *http.Response
	if err == nil {
		resp, err = transport.RoundTrip(r)
	}
	if err == nil {
		if err = p.unreadable(resp, transport); err != nil {
			resp.Body.Close()
		}
	}
	if err != nil {
		if _, denied := errors.AsType[Decision](err); !denied { // it can quote what the origin sent
			err = errors.New(hidden.text(err.Error()))
		}
		v.end(err)
		return nil, err
	}
	hidden.header(resp.Header)
	resp.Body = newReply(resp, hidden, v)
	return resp, nil
}

// prepareSecret swaps placeholders, and asks for a reply that is whole and can be read.
func (p *Proxy) prepareSecret(r *http.Request, target Target, swap bool) scrubber {
	hidden := p.secretTexts
	for _, secret := range p.Secrets {
		if (swap || secret.Cleartext) && secret.Host.covers(target) && secret.covers(r) {
			hidden = hidden.with(secret.swap(r.Header)...)
		}
	}
	for _, name := range []string{"Accept-Encoding", "Range", "If-Range", "Sec-Websocket-Extensions"} {
		delete(r.Header, name)
	}
	return hidden
}

func (p *Proxy) unreadable(resp *http.Response, via *http.Transport) error {
	switch encoding := resp.Header.Get("Content-Encoding"); {
	case via == p.sending().company && resp.StatusCode == http.StatusProxyAuthRequired:
		return errCompanyLogin
	case via == p.sending().secret && encoding != "" && encoding != "identity" && resp.Body != http.NoBody && resp.Request.Method != http.MethodHead:
		return errors.New("the reply is in an encoding that was not asked for, so it cannot be checked for secrets")
	}
	return nil
}

// reply is a response's body, scrubbed and counted.
type reply struct {
	io.Reader
	close func() error
}

func (r *reply) Close() error { return r.close() }

func newReply(resp *http.Response, hidden scrubber, v *visit) io.ReadCloser {
	body := resp.Body
	r := &reply{counted{Reader: body, total: &v.received}, sync.OnceValue(func() error {
		defer v.end(nil)
		defer func() { hidden.header(resp.Trailer) }()
		return body.Close()
	})}
	writer, upgraded := body.(io.Writer)
	if hidden != nil {
		stream := &scrubbed{scrubber: hidden, source: r.Reader}
		if r.Reader = stream; upgraded {
			stream.eager = 2 // a message can end in anything, and its answer may be what the origin waits for
		}
	}
	if !upgraded {
		return r
	}
	return &struct {
		io.ReadCloser
		io.Writer
	}{r, counted{Writer: writer, total: &v.sent}}
}
