package guest

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/relay"
)

const (
	// policyLag is how long a cluster may take to put a new NetworkPolicy in force.
	policyLag = 15 * time.Second
	// canaryWait is how much longer than the proxy the canary gets to answer.
	canaryWait = 200 * time.Millisecond
)

// startProxy makes the guest a relay Pod. The run's record goes to log.
func (g *guest) startProxy(request *link.Proxy, log net.Conn) error {
	config, err := request.Config.Config()
	if err := errors.Join(err, filterSelf(request.Seccomp), proveProcess(), limitProcesses(request.Pids)); err != nil {
		return err
	}
	proxy, proxyErr := relay.Listen(netip.AddrPortFrom(netip.Addr{}, link.ProxyPort))
	canary, canaryErr := relay.Listen(netip.AddrPortFrom(netip.Addr{}, link.CanaryPort))
	if err := errors.Join(proxyErr, canaryErr); err != nil {
		return err
	}
	config.Log = log
	g.proxy, g.proxyLog = network.NewProxy(config), log
	g.proxy.Serve(proxy)
	go func() {
		_ = (&http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), ReadTimeout: time.Second}).Serve(canary)
	}()
	return nil
}

func (g *guest) steerProxy(order *link.ProxyOrder) (reply link.Reply, err error) {
	if order.Allow != "" {
		err = g.proxy.Allow(order.Allow)
	} else if order.Close {
		err = errors.Join(g.proxy.Close(), g.proxyLog.Close())
		reply.Learned = g.proxy.Learned()
	}
	reply.Denied, reply.DeniedUnlisted = g.proxy.Denials()
	return reply, err
}

// proveNetworkPolicy waits until the relay's proxy answers and its canary does not.
func proveNetworkPolicy(way relay.Relay, canary netip.AddrPort) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), policyLag)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		began := time.Now()
		if way.Probe(context.Background()) != nil {
			err = errors.New("the worker cannot reach its relay Pod; check the cluster's network, and policies that deny traffic within the namespace")
		} else if conn, dialErr := net.DialTimeout("tcp", canary.String(), canaryWait+10*time.Since(began)); dialErr == nil {
			conn.Close()
			err = errors.New("the cluster does not enforce the worker's NetworkPolicy; install a network plugin that does, remove any policy that allows all egress, or use --egress link")
		} else if way.Probe(context.Background()) == nil { // so it was no passing outage
			return nil
		}
	}
	return cmp.Or(err, ctx.Err())
}
