package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/relay"
	"github.com/sbx/sbx/runtime"
)

// parsePublish reads [HOSTPORT:]PORT. A host port of 0 asks for a free one.
func parsePublish(text string) (outside, inside uint16, _ error) {
	first, second, both := strings.Cut(strings.TrimSpace(text), ":")
	if !both {
		second = first
	}
	hostPort, hostErr := strconv.ParseUint(first, 10, 16)
	port, err := strconv.ParseUint(second, 10, 16)
	if errors.Join(hostErr, err) != nil || port == 0 {
		return 0, 0, fmt.Errorf("--publish %.40q is malformed; write PORT or HOSTPORT:PORT. It listens on the host's loopback only", text)
	}
	return uint16(hostPort), uint16(port), nil
}

// publish serves a port of the sandbox's on the host's loopback, until the sandbox closes.
func (s *Sandbox) publish(text string) (netip.AddrPort, error) {
	outside, inside, err := parsePublish(text)
	if err != nil {
		return netip.AddrPort{}, runtime.Errorf(runtime.ErrInvalid, "%w", err)
	}
	listener, err := relay.Listen(netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), outside))
	if err != nil {
		return netip.AddrPort{}, runtime.Errorf(runtime.ErrInvalid, "cannot publish port %d: %w; choose another on the host with HOSTPORT:%[1]d", inside, err)
	}
	s.serving.Go(func() {
		relay.Accept(s.open, listener, func(client net.Conn) {
			s.opening.Lock()
			stream, err := begin(s.session, link.Request{Dial: inside})
			if s.opening.Unlock(); err == nil {
				network.Splice(s.open, client, link.Tunnel(stream))
			}
		})
	})
	return listener.Addr().(*net.TCPAddr).AddrPort(), nil
}

// startServing lets goroutines run under s.open, which ends first when the sandbox closes.
func (s *Sandbox) startServing() {
	var stop context.CancelFunc
	s.open, stop = context.WithCancel(context.Background())
	s.undo.push(func() error {
		stop()
		s.session.Close() // which frees any that wait for the guest
		s.serving.Wait()
		return nil
	})
}
