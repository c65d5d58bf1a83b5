//go:build linux

package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Node is a kubelet with its containerd. Node N is 10.200.N.2, and its Pods are in 10.244.N.0/24.
type Node struct {
	Name, Address string
	// Stop is like pulling its plug.
	Stop func()

	cluster *Cluster
	number  int
	dir     string
}

const wiring = `
	ip netns add node$N
	ip link add node$N type veth peer name uplink netns node$N
	ip address add 10.200.$N.1/24 dev node$N
	ip link set node$N up
	ip route add 10.244.$N.0/24 via 10.200.$N.2
	echo 1 >/proc/sys/net/ipv4/ip_forward
	iptables -I FORWARD -i node$N -j ACCEPT
	iptables -I FORWARD -o node$N -j ACCEPT
	iptables -t nat -A POSTROUTING -s 10.244.$N.0/24 -o near -j MASQUERADE
	iptables -t nat -A PREROUTING -i node$N -d 10.96.0.1 -p tcp -j DNAT --to-destination ` + APIServer + ` # as kube-proxy would
	ip -n node$N address add 10.200.$N.2/24 dev uplink
	ip -n node$N link set lo up
	ip -n node$N link set uplink up
	ip -n node$N route add default via 10.200.$N.1`

const nodeScript = `
	mount -t tmpfs tmpfs /var/lib; mount -t tmpfs tmpfs /var/log
	mount --bind . .; mount --make-rshared .; cd "$PWD"
	# With no cgroups for Pods, the kubelet crashes when it resizes one, so that feature is off.
	# The kubelet would rewrite these three for the whole machine.
	mount --bind /proc/sys/net /proc/sys/net; mount --rbind /proc/sys /proc/sys; mount -o remount,bind,ro /proc/sys
	for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1; do
		file=$(mktemp -p .); echo ${setting#*=} >$file; mount --bind $file /proc/sys/${setting%=*}
	done
	mkdir cni
	echo '{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp",
		"ipam": {"type": "host-local", "subnet": "10.244.'$N'.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}' >cni/pods.conflist
	cat >containerd.toml <<-END
		version = 2
		disabled_plugins = ["io.containerd.internal.v1.opt"]
		[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "` + pauseImage + `"
		restrict_oom_score_adj = true
		disable_hugetlb_controller = true
		cni = {bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni"}
		containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
		containerd.runtimes.spy = {runtime_type = "io.containerd.runc.v2", options.BinaryName = "$PWD/spy"}
	END
	cat >kubelet.json <<-END
		{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "containerRuntimeEndpoint": "unix://$PWD/engine.sock",
		"authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}}, "authorization": {"mode": "AlwaysAllow"},
		"cgroupsPerQOS": false, "enforceNodeAllocatable": [], "failSwapOn": false, "failCgroupV1": false, "featureGates": {"KubeletInUserNamespace": true, "InPlacePodVerticalScaling": false},
		"evictionHard": {"memory.available": "0%"}, "imageGCHighThresholdPercent": 100, "makeIPTablesUtilChains": false,
		"clusterDNS": ["$DNS"], "nodeLeaseDurationSeconds": 8}
	END
	` + spyRuntime + `
	containerd --config containerd.toml --root "$PWD/images" --state /run/containerd --address "$PWD/engine.sock" 2>containerd.log &
	until test -e loaded; do sleep 0.1; done
	kubelet --config kubelet.json --kubeconfig ../admin.conf --root-dir "$PWD/kubelet" --cert-dir . --hostname-override node$N --node-ip 10.200.$N.2 2>kubelet.log &
	wait`

func (c *Cluster) wireNode(number int) *Node {
	n := &Node{Name: fmt.Sprint("node", number), Address: fmt.Sprintf("10.200.%d.2", number), cluster: c, number: number}
	n.dir = filepath.Join(c.Dir, n.Name)
	must(c.t, os.Mkdir(n.dir, 0o755))
	(&Daemon{t: c.t}).output(exec.Command("sh", "-ec", fmt.Sprint("N=", number, wiring)))
	c.t.Cleanup(func() {
		_ = exec.Command("sh", "-c", "ip link delete $0; ip netns delete $0", n.Name).Run()
		tasks, _ := os.ReadDir(n.dir + "/images/io.containerd.grpc.v1.cri/containers")
		sandboxes, _ := os.ReadDir(n.dir + "/images/io.containerd.grpc.v1.cri/sandboxes")
		for _, entry := range append(tasks, sandboxes...) { // which a node that is killed leaves on the machine
			for _, dir := range append(cgroups("/sys/fs/cgroup/*/k8s.io/"+entry.Name()), "/sys/fs/cgroup/k8s.io/"+entry.Name()) {
				_ = os.Remove(dir)
			}
		}
	})
	return n
}

func (n *Node) start() {
	stop := n.cluster.isolated(n.dir, n.Name, fmt.Sprintf("N=%d DNS=%s%s", n.number, n.cluster.bed.Network.Far, nodeScript))
	n.Stop = func() {
		must(n.cluster.t, exec.Command("ip", "-n", n.Name, "link", "set", "uplink", "down").Run()) // so that no connection is closed
		stop()
	}
}

func (n *Node) load(archives []string) {
	ctr := func(args ...string) *exec.Cmd {
		return exec.Command("ctr", append([]string{"--address", n.dir + "/engine.sock", "--namespace", "k8s.io", "--connect-timeout", "1s"}, args...)...)
	}
	n.cluster.await(n.Name, func() bool { return ctr("version").Run() == nil })
	for _, archive := range archives {
		(&Daemon{t: n.cluster.t}).output(ctr("images", "import", archive))
	}
	must(n.cluster.t, os.WriteFile(n.dir+"/loaded", nil, 0o644))
}

// Spied reports whether the runtime handler called spy has run anything there.
func (n *Node) Spied() bool { return strings.Contains((&Daemon{dir: n.dir}).Spied(), "create") }
