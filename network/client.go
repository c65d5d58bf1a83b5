package network

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"net/http"
	"net/textproto"
	"sync"
	"time"
)

// clientListener admits up to MaxConnections clients at once.
type clientListener struct {
	net.Listener
	proxy *Proxy
}

func (l clientListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		select {
		case l.proxy.slots <- struct{}{}:
			l.proxy.clients.Add(1)
			return &clientConn{Conn: conn, recording: true, release: sync.OnceFunc(l.release)}, nil
		default:
			_ = conn.SetDeadline(time.Now().Add(time.Second))
			fmt.Fprintf(conn, "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\n\r\nsbx: a sandbox can hold at most %d connections\n", cap(l.proxy.slots))
			conn.Close()
			_ = l.proxy.refuse(Decision{Target: Target{Host: "a connection"}, Reason: fmt.Sprintf("a sandbox can hold at most %d", cap(l.proxy.slots))})
		}
	}
}

func (l clientListener) release() {
	<-l.proxy.slots
	l.proxy.clients.Done()
}

type clientKey struct{}

// clientConn is one connection from the sandbox. It records each request's
// head, because net/http drops the Host header of a request with an absolute URL.
type clientConn struct {
	net.Conn
	release    func()
	authorized bool

	mu        sync.Mutex
	recording bool
	head      []byte
}

func (c *clientConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.recording && len(c.head) < 2*MaxHeadBytes {
		c.head = append(c.head, p[:n]...)
	}
	return n, err
}

// CloseWrite lets net/http deliver its last answer before it hangs up.
func (c *clientConn) CloseWrite() error { return closeWrite(c.Conn) }

func (c *clientConn) Close() error {
	defer c.release()
	return c.Conn.Close()
}

// record starts or stops recording, and returns what was recorded so far.
func (c *clientConn) record(on bool) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	head := c.head
	c.recording, c.head = on, nil
	return head
}

// takeHostHeader returns the Host header that r arrived with. It misses that of
// a pipelined request, which is safe: the origin only ever gets the judged host.
func (c *clientConn) takeHostHeader(r *http.Request) string {
	head := c.record(false)
	if r.Method == http.MethodConnect {
		return ""
	}
	_, head, _ = bytes.Cut(head, []byte(r.RequestURI+" "+r.Proto))
	return hostField(head)
}

// hostField returns the Host header among the fields that follow head's first line.
func hostField(head []byte) string {
	_, fields, _ := bytes.Cut(head, []byte("\n"))
	header, _ := textproto.NewReader(bufio.NewReader(bytes.NewReader(fields))).ReadMIMEHeader()
	return header.Get("Host")
}
