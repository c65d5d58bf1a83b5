package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sbx/sbx/network"
)

// maxNames bounds the names that one sandbox can look up and get an address for.
const maxNames = 1024

// recheckAfter is how soon a lookup sees a port that was allowed since the last one.
const recheckAfter = time.Second

// firstAddress starts a part of the loopback range that nothing else is known to use.
var firstAddress = netip.AddrFrom4([4]byte{127, 77, 0, 1})

// Hosts returns the lines of /etc/hosts for the first names that a Loopback is asked to resolve.
func Hosts(names []string) string {
	var lines []byte
	addr := firstAddress
	for _, name := range names {
		lines, addr = fmt.Appendln(lines, addr, name), addr.Next()
	}
	return string(lines)
}

// Loopback carries the clients that know nothing of a proxy. Each allowed name gets a loopback
// address of its own, with a listener on each of its ports, so a connection tells where it is meant to go.
type Loopback struct {
	Dial   func(context.Context) (net.Conn, error) // connects to the proxy
	Secret string                                  // that it wants, if any
	// HandOver, if set, gives a listener to the proxy itself, which spares its connections a hop.
	HandOver func(target string, listener *net.TCPListener) error

	mu    sync.Mutex
	names map[string]*name
	last  netip.Addr
}

type name struct {
	addr    netip.Addr
	ports   map[uint16]bool
	checked time.Time
}

// Listen listens for plain TCP: on every address if addr has none, and at a port that the kernel picks if that is 0.
func Listen(addr netip.AddrPort) (*net.TCPListener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp", net.TCPAddrFromAddrPort(addr).String())
	if err != nil {
		return nil, err
	}
	return listener.(*net.TCPListener), nil
}

// Forward sends connections to a port of localhost out, for as long as ctx lasts.
func (l *Loopback) Forward(ctx context.Context, port uint16) error {
	target := network.Target{Host: network.Localhost, Port: port}
	_ = l.open(ctx, netip.IPv6Loopback(), target) // the kernel may have no IPv6
	return l.open(ctx, netip.AddrFrom4([4]byte{127, 0, 0, 1}), target)
}

var errDenied = errors.New("the name is not allowed")

// Resolve returns a name's address, once connections to it are served. With quiet, a denial is not recorded.
func (l *Loopback) Resolve(ctx context.Context, host string, quiet bool) (netip.Addr, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	known := l.names[host]
	if known != nil && time.Since(known.checked) < recheckAfter {
		return known.addr, nil
	}
	ports, err := l.ask(ctx, host, quiet)
	switch {
	case err != nil:
		return netip.Addr{}, err
	case known != nil:
	case len(l.names) == maxNames:
		return netip.Addr{}, fmt.Errorf("a sandbox can look up at most %d names", maxNames)
	default:
		if l.last = l.last.Next(); l.names == nil {
			l.names, l.last = map[string]*name{}, firstAddress
		}
		known = &name{addr: l.last, ports: map[uint16]bool{}}
		l.names[host] = known
	}
	for _, port := range ports {
		if !known.ports[port] { // this fails while the command has that port on every address
			known.ports[port] = l.open(ctx, known.addr, network.Target{Host: host, Port: port}) == nil
		}
	}
	known.checked = time.Now()
	return known.addr, nil
}

// ask has the proxy judge a name.
func (l *Loopback) ask(ctx context.Context, host string, quiet bool) (ports []uint16, _ error) {
	query := url.Values{"name": {host}}
	if quiet {
		query.Set("quiet", "")
	}
	proxy, resp, err := l.request(ctx, http.MethodGet, network.PortsPath+"?"+query.Encode())
	if err != nil {
		return nil, err
	}
	defer proxy.Close()
	if resp.StatusCode == http.StatusForbidden {
		return nil, errDenied
	} else if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the proxy answered %s", resp.Status)
	}
	body, err := io.ReadAll(resp.Body)
	for text := range strings.FieldsSeq(string(body)) {
		port, _ := strconv.ParseUint(text, 10, 16)
		ports = append(ports, uint16(port))
	}
	return ports, err
}

func (l *Loopback) request(ctx context.Context, method, target string) (net.Conn, *http.Response, error) {
	proxy, err := l.Dial(ctx)
	if err != nil {
		return nil, nil, err
	}
	var resp *http.Response
	if _, err = fmt.Fprintf(proxy, "%s %s HTTP/1.0\r\n%s: Bearer %s\r\n\r\n", method, target, network.AuthorizationHeader, l.Secret); err == nil {
		resp, err = network.ReadHead(proxy, &http.Request{Method: method})
	}
	if err != nil {
		proxy.Close()
	}
	return proxy, resp, err
}

func (l *Loopback) open(ctx context.Context, addr netip.Addr, target network.Target) error {
	listener, err := Listen(netip.AddrPortFrom(addr, target.Port))
	if err != nil {
		return err
	} else if l.HandOver != nil {
		defer listener.Close()
		return l.HandOver(target.String(), listener)
	}
	go Accept(ctx, listener, func(client net.Conn) {
		proxy, resp, err := l.request(ctx, http.MethodConnect, target.String())
		if err != nil {
			return
		}
		defer proxy.Close()
		if resp.StatusCode == http.StatusOK {
			network.Splice(ctx, client, proxy)
		} else if target.Port == 80 {
			network.RefuseDirect(client, resp)
		}
	})
	return nil
}
