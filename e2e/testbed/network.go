//go:build linux

package testbed

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	goruntime "runtime"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/sbx/sbx/runtime/runtimetest"
)

// buildNetwork adds a far machine: a second namespace, at the end of the only link.
func buildNetwork() (runtimetest.Network, error) {
	var asked sync.Map
	n := runtimetest.Network{
		Near:    netip.MustParseAddr("203.0.113.1"),
		Far:     netip.MustParseAddr("203.0.113.2"),
		Private: netip.MustParseAddr("10.99.0.2"),
		Asked: func(name string) bool {
			_, ok := asked.Load(name)
			return ok
		},
		ListenFar: func(port int) (listener net.Listener, err error) {
			return onFar(func() (net.Listener, error) { return net.Listen("tcp4", fmt.Sprint(":", port)) })
		},
	}
	script := fmt.Sprintf(`
		ip link set lo up
		ip netns add far
		ip link add near type veth peer name far netns far
		ip address add %[1]s/24 dev near
		ip address add 2001:db8::1/64 dev near nodad || : # the kernel may have no IPv6
		ip link set near up
		ip route add %[3]s dev near
		ip -n far address add %[2]s/24 dev far
		ip -n far address add %[3]s dev far
		ip -n far link set far up`, n.Near, n.Far, n.Private)
	if out, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
		return n, fmt.Errorf("build the network: %w\n%s", err, out)
	}

	local, localErr := net.ListenPacket("udp4", "127.0.0.1:53")
	far, farErr := onFar(func() (net.PacketConn, error) { return net.ListenPacket("udp4", ":53") })
	// Docker's resolver passes a query on by the protocol that it came in.
	stream, streamErr := net.Listen("tcp4", "127.0.0.1:53")
	if err := errors.Join(localErr, farErr, streamErr); err != nil {
		return n, err
	}
	r := resolver{n, &asked}
	go r.servePackets(local)
	go r.servePackets(far)
	go r.serveStreams(stream)
	return n, nil
}

// onFar makes a socket in the far machine's namespace.
func onFar[T any](open func() (T, error)) (socket T, err error) {
	namespace, err := os.Open("/run/netns/far")
	if err != nil {
		return socket, err
	}
	defer namespace.Close()
	var wg sync.WaitGroup
	wg.Go(func() {
		goruntime.LockOSThread() // and never unlocked, so the thread ends here
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			socket, err = open()
		}
	})
	wg.Wait()
	return socket, err
}

// resolver answers for .test and notes every question.
type resolver struct {
	network runtimetest.Network
	asked   *sync.Map
}

func (r resolver) servePackets(conn net.PacketConn) {
	query := make([]byte, 1500)
	for {
		n, client, err := conn.ReadFrom(query)
		if err != nil {
			return
		}
		_, _ = conn.WriteTo(r.answer(query[:n]), client)
	}
}

// serveStreams only takes note.
func (r resolver) serveStreams(listener net.Listener) {
	query := make([]byte, 1500)
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		if n, _ := io.ReadAtLeast(conn, query, 3); n > 2 {
			r.answer(query[2:n])
		}
		conn.Close()
	}
}

func (r resolver) answer(query []byte) []byte {
	var message dnsmessage.Message
	if message.Unpack(query) != nil || len(message.Questions) != 1 {
		return nil
	}
	question := message.Questions[0]
	name := strings.TrimSuffix(strings.ToLower(question.Name.String()), ".")
	r.asked.Store(name, true)

	message.Response, message.RecursionAvailable, message.Additionals = true, true, nil
	addrs, special := r.network.Names()[name]
	switch {
	case !strings.HasSuffix(name, ".test"):
		message.RCode = dnsmessage.RCodeNameError
	case !special:
		addrs = []netip.Addr{r.network.Far}
	}
	for _, addr := range addrs {
		if question.Type == dnsmessage.TypeA {
			message.Answers = append(message.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET},
				Body:   &dnsmessage.AResource{A: addr.As4()},
			})
		}
	}
	packed, _ := message.Pack()
	return packed
}
