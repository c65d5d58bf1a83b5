//go:build linux

package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sbx/sbx/runtime/runtimetest"
)

const byteSource = "open.test:9000"

// serveSource answers a line that has a number with that many MiB and one byte, and waits for the client to close.
func serveSource(conn net.Conn) {
	reader := bufio.NewReaderSize(conn, 16)
	line, _ := reader.ReadString('\n')
	count, _ := strconv.Atoi(strings.TrimSpace(line))
	var block []byte
	if count > 0 {
		block = make([]byte, 1<<20)
	}
	for range count {
		_, _ = conn.Write(block)
	}
	_, _ = conn.Write([]byte{0})
	_, _ = reader.ReadByte()
}

// startSquid returns the variable that points a client at it.
func (t *track) startSquid() string {
	t.sh(`printf '%s\n' 'http_port 127.0.0.1:13130' 'acl open dstdomain open.test' 'http_access allow open' 'cache deny all' 'pid_filename none' \
		'access_log stdio:/dev/null' 'cache_log /dev/null' 'dns_nameservers 127.0.0.1' 'pinger_enable off' 'shutdown_lifetime 0 seconds' >squid.conf`)
	squid := exec.Command("/usr/sbin/squid", "-N", "-f", t.dir+"/squid.conf")
	if err := squid.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = squid.Process.Signal(syscall.SIGKILL)
		_ = squid.Wait()
	})
	t.sh(`curl -s --retry 9 --retry-connrefused -o /dev/null 127.0.0.1:13130`)
	return "https_proxy=http://127.0.0.1:13130"
}

// BenchmarkEgress has a client in the sandbox time itself.
func BenchmarkEgress(b *testing.B) {
	s := startServices(b)
	s.accept(9000, serveSource)
	t := newTrack(b, bed.Docker(b).Env()...)
	t.env = append(t.env, "TOKEN="+token, "SSL_CERT_FILE="+t.dir+"/ca.pem")
	t.sh(`cp "$1" probe; echo "$2" >ca.pem; for n in 10 10000; do { echo 'allow = ['; seq -f '"h%g.example.test",' $n; echo ']'; } >$n.toml; done
		echo '{"network": {"allowedDomains": ["open.test"], "deniedDomains": []}, "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}}' >srt.json`,
		bed.Bin("probe"), s.ca)
	t.sh("echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets") // of the testbed's own namespace, whose ports would run out
	t.sh(`echo 'sleep 0.5; exec "$@"' >late`)             // srt's proxy is not up at once
	squid := t.startSquid()
	loaded := func(name, under, work string) contestant {
		return contestant{name: name, measure: func() time.Duration {
			nanoseconds, err := strconv.ParseInt(t.sh(under+" ./probe load "+work), 10, 64)
			if err != nil {
				b.Fatal(name, err)
			}
			return time.Duration(nanoseconds)
		}}
	}
	for _, transport := range []string{"socket", "relay"} {
		sbx := `"$0" run --allow open.test,` + byteSource + " --egress " + transport
		target := func(ratio float64) float64 { return map[string]float64{"socket": ratio}[transport] }
		for _, job := range []struct {
			name, work string
			overSRT    float64
			overSquid  float64
		}{{"1 GiB", "bulk " + byteSource + " 1024", 5, 1}, {"4,000 tunnels", "tunnels " + byteSource + " 4000", 6, 0}} {
			name := job.name + ", " + transport
			ours, direct := loaded(name, sbx, job.work), loaded("the same, with no proxy set", sbx+" env https_proxy=", job.work)
			srt, bare := loaded("srt", "srt --settings srt.json sh late", job.work), loaded("squid", squid, job.work)
			medians := t.race(5, ours, direct, srt, bare)
			t.compare(medians, ours, srt, target(job.overSRT))
			t.compare(medians, ours, bare, target(job.overSquid))
			t.compare(medians, direct, ours, target(0.8))
		}
		secret := loaded("16,000 requests with a secret, "+transport, sbx+" --secret TOKEN@api.test", "requests api.test 16000")
		plain := loaded("in a plain tunnel", sbx+" --allow api.test -e TOKEN", "requests api.test 16000")
		t.compare(t.race(5, secret, plain), secret, plain, target(0.5))
		many, few := loaded("4,000 tunnels, 10,000 rules, "+transport, sbx+" --policy 10000.toml", "tunnels "+byteSource+" 4000"), loaded("10 rules", sbx+" --policy 10.toml", "tunnels "+byteSource+" 4000")
		t.compare(t.race(9, many, few), many, few, target(0.95))
		t.openTunnels(transport)
	}
}

func (t *track) openTunnels(transport string) {
	cmd := exec.Command(bed.Bin("sbx"), "run", "--allow", byteSource, "--egress", transport, "./probe", "load", "hold", byteSource, "5000")
	cmd.Dir, cmd.Env, cmd.Stderr = t.dir, t.env, os.Stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	_, err := bufio.NewReader(stdout).ReadString('\n')
	status, readErr := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
	if err := errors.Join(err, readErr, stdin.Close(), cmd.Wait()); err != nil {
		t.Fatal(err)
	}
	peak := float64(runtimetest.StatusKiB(string(status), "VmHWM")) / 1024
	fmt.Fprintf(t.table, "sbx with 5,000 open tunnels, %s\t%.0f MiB\t\t\t\t250 MiB\t%s\n", transport, peak, map[bool]string{true: "met", false: "MISSED"}[peak < 250])
}
