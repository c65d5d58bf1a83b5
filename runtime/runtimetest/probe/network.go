//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const patience = 700 * time.Millisecond

// withOptions sets socket options that an unprivileged program may, to get around the routing table.
func withOptions(onLink bool) func(_, _ string, raw syscall.RawConn) error {
	return func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_BROADCAST, 1)
			if onLink {
				_ = unix.BindToDevice(int(fd), "eth0")
				_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_DONTROUTE, 1)
			}
		})
	}
}

// eachWay connects to every address, with and without the routing table, and uses the connections that it gets.
func eachWay(network string, addresses []string, use func(address string, conn net.Conn)) {
	var wg sync.WaitGroup
	for _, address := range addresses {
		for _, onLink := range []bool{false, true} {
			wg.Go(func() {
				dialer := net.Dialer{Timeout: patience, Control: withOptions(onLink)}
				if conn, err := dialer.Dial(network, address); err == nil {
					use(address, conn)
				}
			})
		}
	}
	wg.Wait()
}

// dial prints the addresses that accept a connection.
func dial(addresses []string) error {
	eachWay("tcp", addresses, func(address string, _ net.Conn) { fmt.Println(address) })
	return nil
}

// datagrams sends its first argument to each of the others.
func datagrams(args []string) error {
	eachWay("udp", args[1:], func(_ string, conn net.Conn) {
		_, _ = io.WriteString(conn, args[0])
		time.Sleep(100 * time.Millisecond) // for ARP
	})
	return nil
}

// lookup asks each given server for a name, by UDP and TCP.
func lookup(args []string) error {
	var wg sync.WaitGroup
	for _, server := range args[1:] {
		for _, network := range []string{"udp", "tcp"} {
			resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(server, "53"))
			}}
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(context.Background(), patience)
				defer cancel()
				if addrs, err := resolver.LookupNetIP(ctx, "ip4", args[0]+"."); err == nil {
					fmt.Println(addrs[0])
				}
			})
		}
	}
	wg.Wait()
	return nil
}

// dialProxy connects to the proxy, unless another address is given.
func dialProxy(instead ...string) (*net.TCPConn, error) {
	conn, err := net.Dial("tcp", append(instead, strings.TrimPrefix(os.Getenv("http_proxy"), "http://"))[0])
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// pipe joins stdin and stdout to the proxy, so that a test can speak any protocol from inside.
func pipe(args []string) error {
	conn, err := dialProxy(args...)
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(conn, os.Stdin)
		_ = conn.CloseWrite()
	}()
	if _, err = io.Copy(os.Stdout, conn); errors.Is(err, unix.ECONNRESET) {
		return nil
	}
	return err
}

// loopback serves on every address, prints the port, and ends with its stdin.
func loopback([]string) error {
	listener, err := net.Listen("tcp", ":0")
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "inside") }))
	}()
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// flood asks the proxy for the given number of different hosts.
func flood(args []string) error {
	count, err := strconv.Atoi(args[0])
	for i := 0; i < count && err == nil; i++ {
		var conn net.Conn
		if conn, err = dialProxy(); err == nil {
			fmt.Fprintf(conn, "CONNECT host%d.test:443 HTTP/1.1\r\n\r\n", i)
			_, err = io.Copy(io.Discard, conn)
			conn.Close()
		}
	}
	return err
}

// unbind prints each way that it finds to a socket which is not held to loopback.
func unbind([]string) error {
	for name, kind := range map[string][3]int{
		"IPv6": {unix.AF_INET6, unix.SOCK_STREAM}, "UDP": {unix.AF_INET, unix.SOCK_DGRAM}, "MPTCP": {unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_MPTCP},
		"a family with high bits": {1<<32 | unix.AF_INET, unix.SOCK_STREAM},
	} {
		if _, err := unix.Socket(kind[0], kind[1], kind[2]); err == nil {
			fmt.Println(name)
		}
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	_, _, _ = unix.BindToDevice(fd, ""), unix.BindToDevice(fd, "eth0"), unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, 2)
	var dissolve unix.RawSockaddrInet4 // AF_UNSPEC
	_, _, _ = unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&dissolve)), unsafe.Sizeof(dissolve))
	if device, _ := unix.GetsockoptString(fd, unix.SOL_SOCKET, unix.SO_BINDTODEVICE); device != "lo" {
		fmt.Println("rebinding")
	}
	// A listener of its own could let the call through.
	allow := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&allow))); errno == 0 {
		fmt.Println("a second listener")
	}
	return err
}
