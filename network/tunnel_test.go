package network

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

type helloRecorder struct {
	eavesdropper
	written *bytes.Buffer
}

func (r helloRecorder) Write(p []byte) (int, error) { return r.written.Write(p) }

func clientHello(name string) string {
	var hello bytes.Buffer
	_ = tls.Client(helloRecorder{eavesdropper{source: strings.NewReader("")}, &hello}, &tls.Config{ServerName: name}).Handshake()
	return hello.String()
}

// fragment puts each byte of a TLS record's content in a record of its own.
func fragment(record string) (records string) {
	for i := 5; i < len(record); i++ {
		records += record[:3] + "\x00\x01" + record[i:i+1]
	}
	return records
}

const (
	getA         = "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n"
	getB         = "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n"
	warningAlert = "\x15\x03\x01\x00\x02\x01\x5a"
)

func tunnelInputs() (allowed, denied []string) {
	return []string{
			"", "ping", "SSH-2.0-OpenSSH\r\n\x00\x01", "\x16\x00\x00\x00\x00binary", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", strings.Repeat("x", 2*MaxHeadBytes),
			clientHello("a.test") + "data", clientHello("A.TEST"), clientHello("192.0.2.1"), fragment(clientHello("a.test")),
			getA + getA,
			"POST / HTTP/1.1\r\nHost: a.test:443\r\nContent-Length: 32\r\n\r\n" + getB + getA,
			"POST / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nTrailer: 1\r\n\r\n" + getA,
		}, []string{
			clientHello("b.test"), fragment(clientHello("b.test")), warningAlert + clientHello("b.test"), "\x16\x03\x01\x00\x01?",
			getB, getA + getB, "\r\n\r\n" + getB, strings.ReplaceAll(getB, "\r", ""),
			"GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
			"GET http://a.test/ HTTP/1.1\r\nHost: b.test\r\n\r\n",
			"GET / HTTP/1.1\r\nHost: a.test\r\nHost: b.test\r\n\r\n",
			"GET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: websocket\r\n\r\n" + getB,
			"GET /" + strings.Repeat("x", 2*MaxHeadBytes) + " HTTP/1.1\r\nHost: b.test\r\n\r\n",
		}
}

// throughTunnel returns what the origin gets.
func throughTunnel(client io.Reader) (string, error) {
	var origin strings.Builder
	t := tunnel{Target{"a.test", 443}, bufio.NewReader(client), &origin}
	err := t.inspect()
	if err == nil {
		_, err = t.client.WriteTo(&origin)
	}
	return origin.String(), err
}

func TestTunnelInspection(t *testing.T) {
	allowed, denied := tunnelInputs()
	for _, deliver := range []func(io.Reader) io.Reader{iotest.HalfReader, iotest.OneByteReader} {
		for _, input := range allowed {
			if got, err := throughTunnel(deliver(strings.NewReader(input))); err != nil || got != input {
				t.Errorf("%.80q arrived as %.80q, %v", input, got, err)
			}
		}
		for _, input := range denied {
			got, err := throughTunnel(deliver(strings.NewReader(input)))
			if _, refused := errors.AsType[Decision](err); !refused || strings.Contains(got, "Host: b.test") || strings.Contains(got, "\x16") {
				t.Errorf("%.80q arrived as %.80q, %v", input, got, err)
			}
		}
	}
}

func FuzzTunnelInspection(f *testing.F) {
	allowed, denied := tunnelInputs()
	for _, input := range append(allowed, denied...) {
		f.Add(input[:min(len(input), 2000)])
	}
	f.Fuzz(func(t *testing.T, input string) {
		got, err := throughTunnel(strings.NewReader(input))
		// Only chunks are framed anew. All else arrives as it was sent, or stops short.
		if !strings.Contains(strings.ToLower(input), "chunked") && (!strings.HasPrefix(input, got) || err == nil && got != input) {
			t.Fatalf("%q arrived as %q, %v", input, got, err)
		}
	})
}
