//go:build linux

package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sbx/sbx/e2e/testbed"
	"github.com/sbx/sbx/runtime/runtimetest"
)

// intercept serves the daemon's API on TCP, shows each request to see, and returns the address.
func intercept(w *runtimetest.World, d *testbed.Docker, secure *tls.Config, see func(*http.Request)) string {
	server := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			see(r.In)
			r.Out.URL.Scheme, r.Out.URL.Host = "http", "docker"
		},
		Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("unix", d.Socket)
		}},
	})
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	if server.TLS = secure; secure != nil {
		server.StartTLS()
	} else {
		server.Start()
	}
	w.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// writePair writes a self-signed certificate into dir as cert.pem, ca.pem and key.pem.
func writePair(w *runtimetest.World, dir string, names ...string) tls.Certificate {
	pair, certificate := runtimetest.SelfSigned(w.TB, names...)
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	w.Must(err)
	w.Write(dir+"/ca.pem", certificate)
	w.Write(dir+"/cert.pem", certificate)
	w.Write(dir+"/key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	return pair
}

func contextsAndTLS(w *runtimetest.World, d *testbed.Docker) {
	var lastPath atomic.Value
	pair := writePair(w, "~/certs", "localhost")
	secure := &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert}
	host := "tcp://" + strings.Replace(intercept(w, d, secure, func(r *http.Request) { lastPath.Store(r.URL.Path) }), "127.0.0.1", "localhost", 1)
	run := func(env ...string) runtimetest.Outcome {
		defer func(saved []string) { w.Env = saved }(w.Env)
		w.Env = slices.Concat(w.Env, env)
		return w.Run("--allow", "a.test", "--egress", "relay", "true")
	}

	w.Clean(run("DOCKER_HOST="+host, "DOCKER_TLS_VERIFY=1", "DOCKER_CERT_PATH="+w.Path("~/certs")))
	w.Contains(lastPath.Load().(string), "/v"+d.CLI("version", "-f", "{{.Client.APIVersion}}")+"/")
	writePair(w, "~/other", "localhost")
	w.Refused(run("DOCKER_HOST="+host, "DOCKER_TLS_VERIFY=1", "DOCKER_CERT_PATH="+w.Path("~/other")), "certificate")
	w.Refused(run("DOCKER_API_VERSION=1.40"), "1.41")

	config, certs := w.Path("~/.docker"), w.Path("~/certs")
	d.CLI("--config", config, "context", "create", "secure", "--docker", "host="+host+",ca="+certs+"/ca.pem,cert="+certs+"/cert.pem,key="+certs+"/key.pem")
	d.CLI("--config", config, "context", "create", "dead", "--docker", "host=unix:///absent.sock")
	d.CLI("--config", config, "context", "use", "dead")
	w.Refused(run("DOCKER_HOST="), "/absent.sock")
	w.Clean(run("DOCKER_HOST=", "DOCKER_CONTEXT=secure"))
	w.Clean(run("DOCKER_CONTEXT=dead")) // DOCKER_HOST wins
	w.Refused(run("DOCKER_HOST=", "DOCKER_CONTEXT=unknown"), `"unknown"`, "docker context ls")

	// The docker CLI reaches an ssh:// host by running `ssh HOST docker system dial-stdio`.
	w.Write("~/bin/ssh", "#!/bin/sh\nexec env "+d.Env()[0]+" docker system dial-stdio")
	w.Clean(run("DOCKER_HOST=ssh://a.test", "PATH="+w.Path("~/bin")+":/usr/local/bin:/usr/bin:/bin"))
}
