package network

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"
)

// PortsPath is where the sandbox's resolver asks the proxy about a name, given as the query "name". The
// answer is the ports to listen on, or a 403. With the query "quiet", a denial is not recorded.
const PortsPath = "/ports"

// serveDirect answers a request that is addressed to the proxy itself.
func (p *Proxy) serveDirect(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Method == http.MethodOptions: // the relay's probe
		w.WriteHeader(http.StatusNoContent)
	case r.URL.Path == PortsPath:
		host, err := canonicalHost(r.URL.Query().Get("name"))
		if err != nil {
			http.Error(w, "sbx: "+err.Error(), http.StatusForbidden)
		} else if ports, decision := p.filter.Load().judgeName(host); decision.Allowed {
			for _, port := range ports {
				fmt.Fprintln(w, port)
			}
		} else if w.WriteHeader(http.StatusForbidden); !r.URL.Query().Has("quiet") {
			_ = p.refuse(decision)
		}
	default:
		http.Error(w, "sbx: this is a proxy; send CONNECT or an absolute URL", http.StatusBadRequest)
	}
}

// ServeTarget takes every connection from l as a tunnel to one host:port, in the background
// until Close, which closes l. It serves the clients that know nothing of a proxy.
func (p *Proxy) ServeTarget(l net.Listener, address string) {
	context.AfterFunc(p.ctx, func() { l.Close() })
	p.serving.Go(func() {
		for clients := (clientListener{l, p}); ; {
			conn, err := clients.Accept()
			if errors.Is(err, net.ErrClosed) || p.ctx.Err() != nil && err != nil {
				return
			} else if err != nil {
				time.Sleep(10 * time.Millisecond) // out of descriptors, until a connection ends
				continue
			}
			go func() { // which Close waits for, as one of the clients
				defer conn.Close()
				client := conn.(*clientConn).Conn
				defer context.AfterFunc(p.ctx, func() { client.Close() })()
				way, err := p.open(p.ctx, address)
				if err == nil {
					defer way.Close()
					way.carry(client, bufio.NewReader(client))
				} else if target, _ := parseTarget(address, 0); target.Port == 80 {
					RefuseDirect(client, p.failure(&http.Request{Method: http.MethodConnect}, err))
				}
			}()
		}
	})
}

// RefuseDirect gives a cleartext HTTP client the proxy's refusal as the answer to its first request.
func RefuseDirect(client net.Conn, refusal *http.Response) {
	_ = client.SetDeadline(time.Now().Add(time.Second))
	_, _ = client.Read(make([]byte, 8<<10)) // or closing would reset the connection
	refusal.Request = nil
	_ = refusal.Write(client)
}
