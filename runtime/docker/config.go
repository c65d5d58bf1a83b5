package docker

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/docker/cli/cli/connhelper"
	clicontext "github.com/docker/cli/cli/context"
	"github.com/docker/cli/cli/context/store"
	"github.com/docker/docker/client"
	"github.com/docker/go-connections/tlsconfig"

	"github.com/sbx/sbx/images"
)

// Config says which daemon to use. Its fields are the docker CLI's variables.
type Config struct {
	Host       string // DOCKER_HOST; wins over any context
	Context    string // DOCKER_CONTEXT; default: the current context
	Dir        string // DOCKER_CONFIG: contexts and registry credentials; "" for none
	CertDir    string // DOCKER_CERT_PATH; default: Dir
	TLS        bool   // DOCKER_TLS
	TLSVerify  bool   // DOCKER_TLS_VERIFY
	APIVersion string // DOCKER_API_VERSION; default: negotiated

	// Timeout bounds each call to the daemon, and each silence during a pull. 0 means runtime.DefaultTimeout.
	Timeout time.Duration
}

// FromEnv returns the Config that the docker CLI would use.
func FromEnv(getenv func(string) string) Config {
	return Config{
		Host:       getenv("DOCKER_HOST"),
		Context:    getenv("DOCKER_CONTEXT"),
		Dir:        images.DockerConfigDir(getenv),
		CertDir:    getenv("DOCKER_CERT_PATH"),
		TLS:        getenv("DOCKER_TLS") != "",
		TLSVerify:  getenv("DOCKER_TLS_VERIFY") != "",
		APIVersion: getenv("DOCKER_API_VERSION"),
	}
}

// endpoint is a daemon's address, with the TLS settings for it if it is on TCP.
type endpoint struct {
	host string
	tls  *tls.Config
}

func (c Config) endpoint() (endpoint, error) {
	name := c.Context
	if c.Host == "" && name == "" {
		file, err := images.LoadDockerConfig(c.Dir)
		if err != nil {
			return endpoint{}, err
		}
		name = file.CurrentContext
	}
	if c.Host != "" || name == "" || name == "default" {
		return c.defaultEndpoint()
	}
	e, err := c.contextEndpoint(name)
	if err != nil {
		return endpoint{}, fmt.Errorf("the Docker context %q: %w; choose one from `docker context ls`", name, err)
	}
	return e, nil
}

func (c Config) defaultEndpoint() (e endpoint, err error) {
	useTLS := c.TLS || c.TLSVerify
	e.host = completeHost(cmp.Or(strings.TrimSpace(c.Host), client.DefaultDockerHost), useTLS)
	if useTLS {
		e.tls, err = loadTLS(cmp.Or(c.CertDir, c.Dir), !c.TLSVerify)
	}
	return e, err
}

// completeHost supplies the scheme and port that DOCKER_HOST may leave out.
func completeHost(host string, useTLS bool) string {
	if !strings.Contains(host, "://") {
		host = "tcp://" + host
	}
	address, isTCP := strings.CutPrefix(host, "tcp://")
	if _, _, err := net.SplitHostPort(address); !isTCP || err == nil {
		return host
	}
	if useTLS {
		return host + ":2376"
	}
	return host + ":2375"
}

func (c Config) contextEndpoint(name string) (endpoint, error) {
	const kind = "docker"
	contexts := store.New(filepath.Join(c.Dir, "contexts"), store.NewConfig(
		func() any { return new(map[string]any) },
		store.EndpointTypeGetter(kind, func() any { return new(clicontext.EndpointMetaBase) }),
	))
	metadata, err := contexts.GetMetadata(name)
	if err != nil {
		return endpoint{}, err
	}
	meta, ok := metadata.Endpoints[kind].(clicontext.EndpointMetaBase)
	if !ok {
		return endpoint{}, errors.New("it has no Docker endpoint")
	}
	e := endpoint{host: meta.Host}
	if dir := filepath.Join(contexts.GetStorageInfo(name).TLSPath, kind); exists(dir) || meta.SkipTLSVerify {
		e.tls, err = loadTLS(dir, meta.SkipTLSVerify)
	}
	return e, err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func loadTLS(dir string, skipVerify bool) (*tls.Config, error) {
	ifExists := func(name string) string {
		if path := filepath.Join(dir, name); exists(path) {
			return path
		}
		return ""
	}
	config, err := tlsconfig.Client(tlsconfig.Options{
		CAFile:             ifExists("ca.pem"),
		CertFile:           ifExists("cert.pem"),
		KeyFile:            ifExists("key.pem"),
		InsecureSkipVerify: skipVerify,
		ExclusiveRootPools: true,
	})
	if err != nil {
		return nil, fmt.Errorf("the TLS files in %s: %w", dir, err)
	}
	return config, nil
}

func (e endpoint) clientOptions() ([]client.Opt, error) {
	ssh, err := connhelper.GetConnectionHelper(e.host)
	switch {
	case err != nil:
		return nil, err
	case ssh != nil:
		transport := &http.Transport{DialContext: ssh.Dialer}
		return []client.Opt{client.WithHTTPClient(&http.Client{Transport: transport}), client.WithHost(ssh.Host), client.WithDialContext(ssh.Dialer)}, nil
	case e.tls != nil && e.socket() == "":
		transport := &http.Transport{TLSClientConfig: e.tls}
		return []client.Opt{client.WithHTTPClient(&http.Client{Transport: transport, CheckRedirect: client.CheckRedirect}), client.WithHost(e.host)}, nil
	}
	return []client.Opt{client.WithHost(e.host)}, nil
}

// socket returns "" unless the daemon is behind a Unix socket.
func (e endpoint) socket() string {
	if path, ok := strings.CutPrefix(e.host, "unix://"); ok {
		return path
	}
	return ""
}
