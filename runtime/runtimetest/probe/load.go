//go:build linux

package main

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
)

// load does one kind of work against a host:port, a number of times, and prints the nanoseconds that it took.
// It uses the proxy in https_proxy if there is one.
func load(args []string) error {
	kind, target := args[0], args[1]
	count, _ := strconv.Atoi(args[2])
	began := time.Now()
	err := map[string]func(string, int) error{"bulk": bulk, "tunnels": tunnels, "requests": requests, "hold": hold}[kind](target, count)
	fmt.Println(time.Since(began).Nanoseconds())
	return err
}

// tunnel sends the origin a number of MiB to answer with, of which 0 means one byte.
func tunnel(target string, mebibytes int) (net.Conn, *bufio.Reader, error) {
	proxy, _ := url.Parse(os.Getenv("https_proxy"))
	address := target
	if proxy.Host != "" {
		address = proxy.Host
	}
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, nil, err
	}
	reader := bufio.NewReaderSize(conn, 256)
	if proxy.Host != "" {
		login := &http.Request{Header: http.Header{}}
		if password, ok := proxy.User.Password(); ok {
			login.SetBasicAuth(proxy.User.Username(), password)
			fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\nProxy-Authorization: %s\r\n\r\n", target, login.Header.Get("Authorization"))
		} else {
			fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", target)
		}
		if resp, err := http.ReadResponse(reader, &http.Request{Method: http.MethodConnect}); err != nil {
			return nil, nil, err
		} else if resp.StatusCode != http.StatusOK {
			body, _ := io.ReadAll(resp.Body)
			return nil, nil, fmt.Errorf("%s: %s", resp.Status, body)
		}
	}
	fmt.Fprintln(conn, mebibytes)
	_, err = reader.Peek(1)
	return conn, reader, err
}

func bulk(target string, mebibytes int) error {
	_, reader, err := tunnel(target, mebibytes)
	buffer := make([]byte, 1<<20)
	for i := 0; i < mebibytes && err == nil; i++ {
		_, err = io.ReadFull(reader, buffer)
	}
	return err
}

// share has eight workers do count jobs.
func share(count int, job func() error) error {
	const workers = 8
	var group errgroup.Group
	for range workers {
		group.Go(func() (err error) {
			for i := 0; i < count/workers && err == nil; i++ {
				err = job()
			}
			return err
		})
	}
	return group.Wait()
}

// tunnels looks a name up once, as a client's cache would have it.
func tunnels(target string, count int) error {
	if os.Getenv("https_proxy") == "" {
		address, err := net.ResolveTCPAddr("tcp4", target)
		if err != nil {
			return err
		}
		target = address.String()
	}
	return share(count, func() error {
		conn, _, err := tunnel(target, 0)
		if err == nil {
			_ = conn.(*net.TCPConn).SetLinger(0) // or the ports run out
			conn.Close()
		}
		return err
	})
}

func requests(target string, count int) error {
	client := http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: 8, TLSClientConfig: &tls.Config{}}}
	return share(count, func() error {
		request, _ := http.NewRequest(http.MethodGet, "https://"+target+"/hello", nil)
		request.Header.Set("Authorization", "Bearer "+os.Getenv("TOKEN"))
		resp, err := client.Do(request)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if _, err = io.Copy(io.Discard, resp.Body); resp.StatusCode != http.StatusOK {
			return fmt.Errorf("got %s", resp.Status)
		}
		return err
	})
}

// hold opens tunnels, says so, and keeps them until its stdin ends.
func hold(target string, count int) (err error) {
	conns := make([]net.Conn, count)
	for i := 0; i < count && err == nil; i++ {
		conns[i], _, err = tunnel(target, 0)
	}
	fmt.Println("held")
	_, _ = io.Copy(io.Discard, os.Stdin)
	for _, conn := range conns {
		if conn != nil {
			conn.Close()
		}
	}
	return err
}
