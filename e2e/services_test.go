//go:build linux

package e2e

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/relay"
	"github.com/sbx/sbx/runtime/runtimetest"
)

// token is what every service wants, as a bearer token or a password.
const token = "dummy-token-for-the-mirror"

// services is a company's servers, on the far machine.
type services struct {
	*world // of their files
	ca     string
	writes sync.Map // the Authorization of each PUT, by path
}

func (s *services) listen(port int) net.Listener {
	listener, err := bed.Network.ListenFar(port)
	s.Must(err)
	s.Cleanup(func() { listener.Close() })
	return listener
}

// startServices serves open.test to all, and api.test and private.test to whoever has the token.
func startServices(t testing.TB) *services {
	s := &services{world: runtimetest.NewWorld(t, bed.Native(syscall.Credential{}))}
	var pair tls.Certificate
	pair, s.ca = runtimetest.SelfSigned(t, "api.test", "open.test", "private.test")
	s.Repository()
	s.Host("git config http.receivepack true")
	server := &http.Server{Handler: s.guard(s.routes()), TLSConfig: &tls.Config{Certificates: []tls.Certificate{pair}}, ErrorLog: log.New(io.Discard, "", 0)}
	t.Cleanup(func() { server.Close() })
	secure := s.listen(443)
	go func() { _ = server.ServeTLS(secure, "", "") }()
	return s
}

func (s *services) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			s.writes.Store(r.URL.Path, r.Header.Get("Authorization"))
		}
		if _, password, _ := r.BasicAuth(); r.Host != "open.test" && password != token && strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ") != token {
			w.Header().Set("WWW-Authenticate", `Basic realm="company"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (s *services) routes() http.Handler {
	var module, tarball bytes.Buffer
	zipped := zip.NewWriter(&module)
	file, _ := zipped.Create("company.test/m@v1.0.0/go.mod")
	fmt.Fprintln(file, "module company.test/m")
	const manifest = `{"name": "@company/p", "version": "1.0.0"}`
	deflated := gzip.NewWriter(&tarball)
	packed := tar.NewWriter(deflated)
	s.Must(packed.WriteHeader(&tar.Header{Name: "package/package.json", Mode: 0o644, Size: int64(len(manifest))}))
	fmt.Fprint(packed, manifest)
	for _, closer := range []io.Closer{zipped, packed, deflated} {
		s.Must(closer.Close())
	}
	files := map[string]string{
		"/hello":                               "hello\n",
		"/go/company.test/m/@v/v1.0.0.info":    `{"Version": "v1.0.0"}`,
		"/go/company.test/m/@v/v1.0.0.mod":     "module company.test/m\n",
		"/go/company.test/m/@v/v1.0.0.zip":     module.String(),
		"/npm/@company/p":                      `{"name": "@company/p", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "@company/p", "version": "1.0.0", "dist": {"tarball": "https://private.test/npm/p.tgz"}}}}`,
		"/npm/p.tgz":                           tarball.String(),
		"/maven/company/parent/1/parent-1.pom": pom("<artifactId>parent</artifactId><groupId>company</groupId><version>1</version>"),
		"/pip/simple/p/":                       `<a href="/pip/files/p-1.0-py3-none-any.whl">p-1.0-py3-none-any.whl</a>`,
		"/apt/Packages":                        "Package: company-tool\nVersion: 1\nArchitecture: all\nFilename: tool.deb\nSize: 1\n",
	}
	routes := http.NewServeMux()
	routes.Handle("/git/", &cgi.Handler{
		Path: "/usr/bin/git", Args: []string{"http-backend"}, Root: "/git", Env: []string{"GIT_PROJECT_ROOT=" + s.Workspace, "GIT_HTTP_EXPORT_ALL=1"},
	})
	routes.Handle("/socket", websocket.Server{Handler: func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) }})
	routes.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for i := 0; r.Context().Err() == nil; i++ {
			fmt.Fprintf(w, "data: %d\n\n", i)
			w.(http.Flusher).Flush()
			time.Sleep(300 * time.Millisecond)
		}
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if content, ok := files[strings.Replace(r.URL.Path, "/./", "/", 1)]; ok {
			fmt.Fprint(w, content)
		} else {
			routes.ServeHTTP(w, r)
		}
	})
}

func pom(body string) string {
	return "<project><modelVersion>4.0.0</modelVersion>" + body + "<packaging>pom</packaging></project>"
}

// accept serves a port of the far machine until the test ends.
func (s *services) accept(port int, serve func(net.Conn)) {
	ctx, cancel := context.WithCancel(context.Background())
	s.Cleanup(cancel)
	go relay.Accept(ctx, s.listen(port), serve)
}

// startSSH runs OpenSSH's server for each connection, and returns the key that it lets in.
func (s *services) startSSH() string {
	s.Host(`mkdir -p /run/sshd; cd ~; ssh-keygen -qt ed25519 -N '' -f host; ssh-keygen -qt ed25519 -N '' -f user`)
	s.accept(22, func(conn net.Conn) {
		cmd := exec.Command("/usr/sbin/sshd", "-i", "-f", "/dev/null", "-h", s.Path("~/host"), "-o", "AuthorizedKeysFile="+s.Path("~/user.pub"), "-o", "StrictModes=no",
			"-o", "PermitUserRC=no", "-o", "SetEnv=HOME="+s.Home, "-o", "ForceCommand=git upload-pack "+s.Workspace)
		if socket, err := conn.(*net.TCPConn).File(); err == nil {
			defer socket.Close()
			cmd.Stdin, cmd.Stdout = socket, socket
			_ = cmd.Run()
		}
	})
	return s.Read("~/user")
}

// startPostgres runs a server at port 15432 of this machine's loopback, which the far machine has at 5432.
func (s *services) startPostgres() {
	programs, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	if len(programs) == 0 {
		s.Fatal("PostgreSQL is missing; run `make deps`")
	}
	const asNobody = "setpriv --reuid nobody --regid nogroup --clear-groups "
	s.Host("mkdir ../db; chown nobody ../db; " + asNobody + programs[0] + "/initdb --no-sync --auth trust --username tester ../db")
	server := s.HostCommand("exec " + asNobody + programs[0] + "/postgres -D ../db -p 15432 -k '' -h 127.0.0.1 -F")
	s.Must(server.Start())
	s.Cleanup(func() {
		_ = server.Process.Signal(syscall.SIGINT)
		_ = server.Wait()
	})
	s.Eventually(time.Minute, "PostgreSQL", func() bool { return s.HostCommand(programs[0]+"/pg_isready -h 127.0.0.1 -p 15432").Run() == nil })
	s.accept(5432, func(conn net.Conn) {
		if db, err := net.Dial("tcp", "127.0.0.1:15432"); err == nil {
			network.Splice(context.Background(), conn, db)
		}
	})
}
