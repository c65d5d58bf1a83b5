//go:build linux

package runtimetest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/websocket"
)

// Ports of the origin, beside 80 and 443.
const (
	otherWebPort = 8080
	greeterPort  = 2525 // speaks first, and counts what it got once the client has finished
)

// origin is the servers on the far machine.
type origin struct {
	certificate string   // PEM, for a.test and b.test
	requests    sync.Map // by path
}

func startOrigin(t *testing.T, target Target) *origin {
	o := &origin{}
	listen := func(port int) net.Listener {
		listener, err := target.Network.ListenFar(port)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { listener.Close() })
		return listener
	}
	var pair tls.Certificate
	pair, o.certificate = SelfSigned(t, "a.test", "b.test")

	routes := http.NewServeMux()
	routes.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		o.requests.Store(r.URL.Path, r.Header)
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "origin %s %s%s\n", r.Host, r.Proto, body)
	})
	routes.HandleFunc("/pause/{time}", func(w http.ResponseWriter, r *http.Request) {
		pause, _ := time.ParseDuration(r.PathValue("time"))
		fmt.Fprintln(w, "before")
		w.(http.Flusher).Flush()
		select {
		case <-time.After(pause):
			fmt.Fprintln(w, "after")
		case <-r.Context().Done():
		}
	})
	routes.HandleFunc("/mirror", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Mirror", r.Header.Get("Authorization"))
		_ = r.Header.Write(w)
	})
	routes.Handle("/echo", websocket.Handler(func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) }))
	server := &http.Server{Handler: routes, TLSConfig: &tls.Config{Certificates: []tls.Certificate{pair}}, ErrorLog: log.New(io.Discard, "", 0)}
	t.Cleanup(func() { server.Close() })

	secure := listen(443)
	go func() { _ = server.ServeTLS(secure, "", "") }()
	plain := &http.Server{Handler: routes}
	t.Cleanup(func() { plain.Close() })
	for _, listener := range []net.Listener{listen(80), listen(otherWebPort)} {
		go func() { _ = plain.Serve(listener) }()
	}
	go greet(listen(greeterPort))
	return o
}

func greet(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			fmt.Fprintln(conn, "hello")
			n, _ := io.Copy(io.Discard, conn)
			fmt.Fprintln(conn, "got", n)
		}()
	}
}

// header returns the headers that the origin got with a request for path, or nil if it got none.
func (o *origin) header(path string) http.Header {
	header, _ := o.requests.Load(path)
	found, _ := header.(http.Header)
	return found
}

// SelfSigned returns a certificate for servers and clients that is its own authority, also as PEM.
func SelfSigned(t testing.TB, names ...string) (tls.Certificate, string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: names[0]}, DNSNames: names, NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		t.Fatal(err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}
