package network

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"
)

// Company is the proxy that this machine's own traffic must go through. Its zero value is none.
type Company struct {
	choose    func(*url.URL) (*url.URL, error)
	passwords scrubber
	variables map[string]string // that it was read from
}

// CompanyFromEnv reads HTTPS_PROXY, HTTP_PROXY and NO_PROXY, in either case. An error never quotes them.
func CompanyFromEnv(getenv func(string) string) (c Company, _ error) {
	either := func(name string) string { return cmp.Or(getenv(name), getenv(strings.ToLower(name))) }
	config := httpproxy.Config{NoProxy: either("NO_PROXY")}
	for name, field := range map[string]*string{"HTTPS_PROXY": &config.HTTPSProxy, "HTTP_PROXY": &config.HTTPProxy} {
		if *field = strings.TrimSpace(either(name)); *field == "" {
			continue
		} else if !strings.Contains(*field, "://") {
			*field = "http://" + *field
		}
		proxy, err := url.Parse(*field)
		if err != nil || proxy.Hostname() == "" || proxy.Scheme != "http" && proxy.Scheme != "https" || strings.Contains(proxy.Path, "@") {
			return c, fmt.Errorf("%s is not an HTTP proxy's URL; write http://USER:PASSWORD@HOST:PORT, with %%XX for odd characters in the password, or unset it", name)
		}
		if password, _ := proxy.User.Password(); len(password) >= minSecretLength {
			c.passwords = c.passwords.with(spellings(password)...)
		}
		c.passwords = c.passwords.with(basic(proxy.User))
	}
	if config.HTTPSProxy+config.HTTPProxy != "" {
		c.choose = config.ProxyFunc()
		c.variables = map[string]string{"HTTPS_PROXY": config.HTTPSProxy, "HTTP_PROXY": config.HTTPProxy, "NO_PROXY": config.NoProxy}
	}
	return c, nil
}

// Exists reports whether any traffic goes through a company proxy.
func (c Company) Exists() bool { return c.choose != nil }

func basic(user *url.Userinfo) string {
	if user == nil {
		return ""
	}
	password, _ := user.Password()
	return base64.StdEncoding.EncodeToString([]byte(user.Username() + ":" + password))
}

// companyFor returns the proxy for a scheme's traffic to t, or nil. What the operator has given an address is reached directly.
func (p *Proxy) companyFor(scheme string, t Target) *url.URL {
	if f := p.filter.Load(); !p.Company.Exists() || f.pinned[t.Host] != nil || f.forwardOf(t) != "" {
		return nil
	}
	proxy, _ := p.Company.choose(&url.URL{Scheme: scheme, Host: t.String()})
	return proxy
}

// dialCompany connects to the company's proxy itself. It is the operator's own, so no rule applies to it.
func (p *Proxy) dialCompany(ctx context.Context, _, address string) (net.Conn, error) {
	target, err := parseTarget(address, 0)
	if err != nil {
		return nil, err
	}
	conn, err := p.dialUnjudged(ctx, target)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the company proxy: %w", err)
	}
	return conn, nil
}

var errCompanyLogin = errors.New("the company proxy wants another password; check HTTPS_PROXY and HTTP_PROXY on the host")

// tunnelThrough asks a company proxy for a tunnel. It names the host, since that is what such proxies judge by.
func (p *Proxy) tunnelThrough(ctx context.Context, proxy *url.URL, t Target) (conn net.Conn, err error) {
	if conn, err = p.dialCompany(ctx, "", net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), fmt.Sprint(schemePorts[proxy.Scheme])))); err != nil {
		return nil, err
	}
	if proxy.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: proxy.Hostname(), RootCAs: p.Roots()})
	}
	abandon := conn
	defer context.AfterFunc(ctx, func() { abandon.Close() })()
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: t.String()}, Host: t.String(), Header: http.Header{"User-Agent": {"sbx"}}}
	if proxy.User != nil {
		request.Header.Set(AuthorizationHeader, "Basic "+basic(proxy.User))
	}
	var resp *http.Response
	if err = request.Write(conn); err == nil {
		resp, err = ReadHead(conn, request)
	}
	switch {
	case err != nil:
		err = fmt.Errorf("the company proxy: %s", p.Company.passwords.text(err.Error()))
	case resp.StatusCode == http.StatusProxyAuthRequired:
		err = errCompanyLogin
	case resp.StatusCode != http.StatusOK:
		err = fmt.Errorf("the company proxy refused %s with status %d; if it can be reached directly, add it to NO_PROXY on the host", t, resp.StatusCode)
	default:
		return conn, nil
	}
	conn.Close()
	return nil, err
}

// ReadHead reads the answer to a CONNECT, and nothing of the tunnel behind it.
func ReadHead(conn io.Reader, request *http.Request) (*http.Response, error) {
	return http.ReadResponse(bufio.NewReader(io.LimitReader(&headOnly{source: conn}, MaxHeadBytes)), request)
}

// headOnly never asks for more bytes than the end of a head can still be away.
type headOnly struct {
	source  io.Reader
	matched int // of "\n\r\n"
}

func (h *headOnly) Read(p []byte) (int, error) {
	const end = "\n\r\n"
	n, err := h.source.Read(p[:min(len(p), max(len(end)-h.matched, 1))])
	for _, b := range p[:n] {
		switch {
		case h.matched < len(end) && b == end[h.matched]:
			h.matched++
		case b == '\n':
			h.matched = 1
		default:
			h.matched = 0
		}
	}
	return n, err
}
