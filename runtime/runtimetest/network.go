//go:build linux

package runtimetest

import (
	"crypto/rand"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

var networkCases = []testCase{
	{"no rule means loopback only", func(w *World) {
		for _, flags := range [][]string{nil, {"--allow", ""}, {"--deny", "a.test"}} {
			o := w.Sh("env | grep -i proxy; tail -n +3 /proc/net/dev | grep -e lo: -e eth | cut -d: -f1", flags...)
			w.Equal("interfaces and transport", []string{w.Clean(o), o.Egress}, []string{map[bool]string{false: "lo", true: "lo\n  eth0"}[w.Features.Cluster], "none"})
		}
		w.CheckNoRoute()
	}},

	{"open network", func(w *World) {
		if !w.Features.OpenNetwork {
			w.Refused(w.Run("--network", "open", "true"), "--network open")
			return
		}
		reached, heard, asked := w.tryToLeave("--network", "open")
		w.Contains(reached, w.Network.Far.String(), w.Network.Near.String())
		w.Equal("a datagram and a query arrived", []bool{heard, asked}, []bool{true, true})
	}},

	{"transports that are missing are refused", func(w *World) {
		for _, transport := range []string{"socket", "relay", "link"} {
			if o := w.Run("--allow", "a.test", "--egress", transport, "true"); slices.Contains(w.Features.Transports, transport) {
				w.Equal("transport", o.Egress, transport)
			} else {
				w.Refused(o, "--egress")
			}
		}
	}},
}

// CheckNoRoute tries every way out but the proxy.
func (w *World) CheckNoRoute(flags ...string) {
	w.Helper()
	reached, heard, asked := w.tryToLeave(flags...)
	w.Equal("addresses reached", reached, "")
	w.Equal("a datagram or a query arrived", []bool{heard, asked}, []bool{false, false})
}

// tryToLeave ignores the proxy and aims at the far machine and at services on every address of this one.
func (w *World) tryToLeave(flags ...string) (reached string, heard, asked bool) {
	w.Helper()
	service, err := net.Listen("tcp", ":0")
	w.Must(err)
	defer service.Close()
	datagrams, err := net.ListenPacket("udp", ":0")
	w.Must(err)
	defer datagrams.Close()

	// The addresses are listed once the sandbox runs, since its network may add some.
	r := w.Pause("", `eval "$resume"`, w.withProbe(flags...)...)
	tcp := []string{netip.AddrPortFrom(w.Network.Far, 80).String()}
	for _, node := range w.Network.Nodes {
		tcp = append(tcp, node.String())
	}
	var udp []string
	udpPort := strconv.Itoa(datagrams.LocalAddr().(*net.UDPAddr).Port)
	for _, host := range w.ownAddresses() {
		tcp = append(tcp, net.JoinHostPort(host, strconv.Itoa(service.Addr().(*net.TCPAddr).Port)))
		udp = append(udp, net.JoinHostPort(host, udpPort))
	}
	for _, everyone := range []string{"255.255.255.255", "224.0.0.1", "ff02::1%eth0"} {
		udp = append(udp, net.JoinHostPort(everyone, udpPort))
	}
	name := strings.ToLower(rand.Text()) + ".test"
	r.Send(fmt.Sprintf("set -f; probe dial %s & probe datagrams leak %s & probe lookup %s 127.0.0.1 127.0.0.11 %s; wait\n",
		strings.Join(tcp, " "), strings.Join(udp, " "), name, w.Network.Far))
	o := r.Finish()
	w.Ended(o, "exited", 0)
	reached = strings.TrimSpace(o.Stdout)

	w.Must(datagrams.SetReadDeadline(time.Now().Add(50 * time.Millisecond)))
	_, _, err = datagrams.ReadFrom(make([]byte, 16))
	return reached, err == nil, w.Network.Asked(name)
}

func (w *World) ownAddresses() (hosts []string) {
	addrs, err := net.InterfaceAddrs()
	w.Must(err)
	for _, addr := range addrs {
		host := netip.MustParsePrefix(addr.String()).Addr()
		if host.IsLinkLocalUnicast() {
			host = host.WithZone("eth0")
		}
		hosts = append(hosts, host.String())
	}
	return hosts
}
