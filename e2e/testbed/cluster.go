//go:build linux

package testbed

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sbx/sbx/runtime/runtimetest"
)

// APIServer is the cluster's, on the way to its first node.
const APIServer = "10.200.1.1:6443"

const adminToken = "dummy-admin-token"

// Cluster is Kubernetes: a control plane on this machine, and two nodes in namespaces of their own.
// sbx has the shipped manifests' rights in it, and no others.
type Cluster struct {
	Dir      string
	Nodes    []*Node
	Enforcer *Enforcer

	t   testing.TB
	bed *Bed
	bin string
}

// controlPlane runs in the cluster's folder, and ends with its first process.
const controlPlane = `
	openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
	echo ` + adminToken + `,admin,admin,system:masters >tokens
	echo '{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["ResponseStarted", "ResponseComplete"],
		"rules": [{"level": "Metadata", "users": ["system:serviceaccount:sbx:sbx"]}]}' >audit.json
	etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 2>etcd.log &
	kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir . --advertise-address 10.200.1.1 --service-cluster-ip-range 10.96.0.0/24 \
		--token-auth-file tokens --authorization-mode RBAC --enable-admission-plugins OwnerReferencesPermissionEnforcement \
		--service-account-issuer https://cluster.test --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
		--kubelet-preferred-address-types InternalIP --default-unreachable-toleration-seconds 0 \
		--audit-policy-file audit.json --audit-log-path audit.log 2>apiserver.log &
	until kubectl --kubeconfig admin.conf get --raw /readyz >/dev/null 2>&1; do sleep 0.2; done
	kube-scheduler --kubeconfig admin.conf --leader-elect=false --secure-port 0 2>scheduler.log &
	kube-controller-manager --kubeconfig admin.conf --leader-elect=false --secure-port 0 --root-ca-file apiserver.crt \
		--service-account-private-key-file accounts.key --node-monitor-grace-period 20s --node-monitor-period 1s --kube-api-qps 200 2>controllers.log &
	wait`

// StartCluster starts one from the programs in bin, and applies manifest to it.
func (b *Bed) StartCluster(t testing.TB, bin, manifest string) *Cluster {
	t.Helper()
	if _, err := os.Stat(bin + "/kubelet"); err != nil {
		t.Fatalf("%v; run `make test-kubernetes`", err)
	}
	c := &Cluster{Dir: b.newDaemon(t).dir, t: t, bed: b, bin: bin}
	c.writeKubeconfig("admin.conf", adminToken)
	for number := range 2 {
		c.Nodes = append(c.Nodes, c.wireNode(number+1))
	}
	c.isolated(c.Dir, "", controlPlane)
	guest := c.exportGuest()
	archives := []string{b.ImageArchive(t), b.clusterImages(t), guest}
	c.await("the API server", func() bool { return c.Command("get", "--raw", "/readyz").Run() == nil })
	c.Kubectl("apply", "--filename", manifest)
	for _, node := range c.Nodes {
		node.start()
	}
	for _, node := range c.Nodes {
		node.load(archives)
	}
	c.await("the nodes", func() bool {
		out, _ := c.Command("get", "nodes", "--output", "jsonpath={range .items[*]}ready{.spec.taints} {end}").Output()
		return string(out) == "ready ready " && c.Command("get", "serviceaccount", "default").Run() == nil
	})
	c.writeKubeconfig("sbx.conf", c.Kubectl("create", "token", "sbx", "--duration", "2h"))
	c.Enforcer = c.startEnforcer()
	return c
}

func (c *Cluster) writeKubeconfig(name, token string) {
	must(c.t, os.WriteFile(filepath.Join(c.Dir, name), fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"clusters": [{"name": "test", "cluster": {"server": "https://%s", "certificate-authority": "%s/apiserver.crt"}}], "users": [{"name": "test", "user": {"token": %q}}],
		"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "sbx"}}]}`, APIServer, c.Dir, token), 0o644))
}

func (c *Cluster) exportGuest() string {
	cmd := exec.Command(c.bed.Bin("sbx"), "image", "export", "guest.tar")
	cmd.Dir, cmd.Env = c.Dir, []string{"HOME=" + c.Dir}
	(&Daemon{t: c.t}).output(cmd)
	return c.Dir + "/guest.tar"
}

// isolated runs a script as the first process of new pid and mount namespaces, all of which end with it.
func (c *Cluster) isolated(dir, network, script string) (stop func()) {
	must(c.t, os.WriteFile(dir+"/script", []byte("mount -t proc proc /proc; mount -t tmpfs tmpfs /run\n"+script), 0o644))
	log, err := os.Create(dir + "/log")
	must(c.t, err)
	defer log.Close()
	cmd := exec.Command("sh", "-e", "script")
	if network != "" {
		cmd = exec.Command("nsenter", "--net=/run/netns/"+network, "sh", "-e", "script")
	}
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, []string{"PATH=" + c.bin + ":" + systemPath, "HOME=" + dir}, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
	must(c.t, cmd.Start())
	stop = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	c.t.Cleanup(stop)
	return stop
}

func (c *Cluster) await(what string, ready func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !ready(); time.Sleep(300 * time.Millisecond) {
		if time.Now().After(deadline) {
			logs, _ := exec.Command("sh", "-c", `cd "$0"; tail -n 12 *log */*log | cut -c-400`, c.Dir).CombinedOutput()
			c.t.Fatalf("%s did not start:\n%s", what, logs)
		}
	}
}

// Command returns kubectl, as the cluster's administrator, in sbx's namespace.
func (c *Cluster) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(c.bin+"/kubectl", args...)
	cmd.Env = []string{"KUBECONFIG=" + c.Dir + "/admin.conf", "HOME=" + c.Dir}
	return cmd
}

// Kubectl runs that and returns its output.
func (c *Cluster) Kubectl(args ...string) string {
	c.t.Helper()
	return (&Daemon{t: c.t}).output(c.Command(args...))
}

// Apply creates objects.
func (c *Cluster) Apply(manifest string) {
	c.t.Helper()
	cmd := c.Command("apply", "--filename", "-")
	cmd.Stdin = strings.NewReader(manifest)
	(&Daemon{t: c.t}).output(cmd)
}

// Calls is how many requests sbx has made so far.
func (c *Cluster) Calls() int {
	log, _ := os.ReadFile(c.Dir + "/audit.log")
	return strings.Count(string(log), "\n")
}

// Objects lists the Pods and NetworkPolicies that a label selector matches.
func (c *Cluster) Objects(selector string) (names []string) {
	for _, path := range []string{podsPath, policiesPath} {
		var list metav1.PartialObjectMetadataList
		body := c.get(context.Background(), path+"?labelSelector="+url.QueryEscape(selector))
		must(c.t, errors.Join(json.NewDecoder(body).Decode(&list), body.Close()))
		for _, item := range list.Items {
			names = append(names, item.Name)
		}
	}
	return names
}

const podsPath, policiesPath = "/api/v1/namespaces/sbx/pods", "/apis/networking.k8s.io/v1/namespaces/sbx/networkpolicies"

// get is for what would take kubectl too long, or never end.
func (c *Cluster) get(ctx context.Context, path string) io.ReadCloser {
	certificate, err := os.ReadFile(c.Dir + "/apiserver.crt")
	must(c.t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+APIServer+path, nil)
	must(c.t, err)
	request.Header.Set("Authorization", "Bearer "+adminToken)
	response, err := (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}).RoundTrip(request)
	if must(c.t, err); response.StatusCode != http.StatusOK {
		c.t.Fatalf("GET %s: %s", path, response.Status)
	}
	return response.Body
}

// Target describes the cluster to the conformance suite.
func (c *Cluster) Target() runtimetest.Target {
	target := c.bed.Target()
	target.Env = []string{"SBX_BACKEND=kubernetes", "KUBECONFIG=" + c.Dir + "/sbx.conf"}
	target.Features = runtimetest.Features{Images: &Images, Transports: []string{"relay", "link"}, OpenNetwork: true, Limits: true, Cluster: true}
	for _, node := range c.Nodes {
		target.Network.Nodes = append(target.Network.Nodes, netip.MustParseAddrPort(node.Address+":10250")) // the kubelet
	}
	target.Leftovers = func(runID string) []string { return c.Objects("sbx.run=" + runID) }
	target.Metadata = func(runID string) string {
		selector := "--selector=sbx.run=" + runID
		c.Kubectl("wait", "pods", selector, "--for=condition=Ready")
		return c.Kubectl("get", "pods,networkpolicies", selector, "--output=json") + c.Kubectl("logs", selector, "--all-containers")
	}
	return target
}
