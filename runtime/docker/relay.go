package docker

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"strings"

	"github.com/docker/docker/api/types/network"
	"golang.org/x/sync/errgroup"

	"github.com/sbx/sbx/runtime"
)

// subnetAttempts bounds the search for a free subnet, of which there are 16,384.
const subnetAttempts = 20

// startWithRelay creates the network and both containers side by side, then starts both.
func (b *Backend) startWithRelay(ctx context.Context, plan *runtime.Plan, worker, relay spec, instance *runtime.Instance) (stdio *attachment, err error) {
	internal := plan.Resource(runtime.KindNetwork, "")
	instance.Resources = append(instance.Resources, relay.resource, internal)

	var subnet netip.Prefix
	var gateway netip.Addr
	var creating errgroup.Group
	creating.Go(func() (err error) {
		subnet, err = b.createNetwork(ctx, internal.Name, plan.Labels())
		return err
	})
	creating.Go(func() error { return b.create(ctx, worker) })
	creating.Go(func() error {
		gateway = b.bridgeGateway(ctx)
		return b.create(ctx, relay)
	})
	if err := creating.Wait(); err != nil {
		return nil, err
	}

	// The daemon numbers from the bottom, so the worker never takes the relay's address.
	raw := subnet.Addr().As4()
	raw[3] += 6
	inside := netip.PrefixFrom(netip.AddrFrom4(raw), subnet.Bits())

	var starting errgroup.Group
	starting.Go(func() (err error) {
		stdio, err = b.start(ctx, worker)
		return err
	})
	starting.Go(func() error {
		if err := b.join(ctx, internal.Name, relay.resource.Name, inside.Addr()); err != nil {
			return err
		}
		link, err := b.start(ctx, relay)
		if link != nil {
			instance.Relay = &runtime.Relay{Link: link, Inside: inside, Gateway: gateway}
		}
		return err
	})
	err = starting.Wait()
	return stdio, err
}

// randomSubnet returns eight addresses from 198.18.0.0/15, which is reserved
// for benchmarks. Docker's own pool would run out at 30 networks.
func randomSubnet() netip.Prefix {
	n := rand.N(1<<14) << 3
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18 + byte(n>>16), byte(n >> 8), byte(n)}), 29)
}

func internalNetwork(subnet netip.Prefix, labels map[string]string) network.CreateOptions {
	return network.CreateOptions{
		Driver:     network.NetworkBridge,
		Internal:   true,
		EnableIPv6: new(false),
		Labels:     labels,
		// Docker 20.10 never starts again if it stops while removing a network that names a subnet
		// but no gateway: https://github.com/moby/moby/issues/45057.
		IPAM: &network.IPAM{Config: []network.IPAMConfig{{Subnet: subnet.String(), Gateway: subnet.Addr().Next().String()}}},
		// With an address on the bridge, the host would serve the worker through it.
		Options: map[string]string{"com.docker.network.bridge.inhibit_ipv4": "true"},
	}
}

func (b *Backend) createNetwork(ctx context.Context, name string, labels map[string]string) (netip.Prefix, error) {
	ctx, cancel := runtime.Lingering(ctx, b.config.Timeout)
	defer cancel()
	for range subnetAttempts {
		subnet := randomSubnet()
		_, err := b.client.NetworkCreate(ctx, name, internalNetwork(subnet, labels))
		if err == nil {
			return subnet, nil
		}
		if !strings.Contains(err.Error(), "overlap") {
			return netip.Prefix{}, b.failed("create the internal network", err)
		}
	}
	return netip.Prefix{}, b.failed("create the internal network", errors.New("other Docker networks occupy 198.18.0.0/15; free it, or use --egress link"))
}

func (b *Backend) join(ctx context.Context, networkName, containerName string, addr netip.Addr) error {
	ctx, cancel := b.deadline(ctx)
	defer cancel()
	settings := &network.EndpointSettings{IPAMConfig: &network.EndpointIPAMConfig{IPv4Address: addr.String()}}
	if err := b.client.NetworkConnect(ctx, networkName, containerName, settings); err != nil {
		return b.failed("connect the relay", err)
	}
	return nil
}

// bridgeGateway returns the daemon's own address on its default network, if it can tell.
func (b *Backend) bridgeGateway(ctx context.Context) netip.Addr {
	ctx, cancel := b.deadline(ctx)
	defer cancel()
	bridge, _ := b.client.NetworkInspect(ctx, network.NetworkBridge, network.InspectOptions{})
	for _, pool := range bridge.IPAM.Config {
		subnet, err := netip.ParsePrefix(pool.Subnet)
		if err != nil || !subnet.Addr().Is4() {
			continue
		}
		if gateway, err := netip.ParseAddr(pool.Gateway); err == nil {
			return gateway
		}
		return subnet.Masked().Addr().Next() // a daemon's first start leaves the field empty
	}
	return netip.Addr{}
}
