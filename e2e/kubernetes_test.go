//go:build linux

package e2e

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/sbx/sbx/e2e/testbed"
	"github.com/sbx/sbx/network"
	"github.com/sbx/sbx/relay"
	"github.com/sbx/sbx/runtime/runtimetest"
)

func startCluster(t testing.TB) *testbed.Cluster {
	bin, _ := filepath.Abs("../.tools/kubernetes/bin")
	return bed.StartCluster(t, bin, "../deploy/kubernetes/sbx.yaml")
}

// cable is a way to the API server that a test can cut.
type cable struct {
	mu   sync.Mutex
	live context.Context
	cut  context.CancelFunc
}

func plugIn(w *world, c *testbed.Cluster) *cable {
	listener, err := net.Listen("tcp", "10.200.1.1:0")
	w.Must(err)
	wire := new(cable)
	wire.mend(w)
	go relay.Accept(w.Context(), listener, func(client net.Conn) {
		wire.mu.Lock()
		live := wire.live
		wire.mu.Unlock()
		if server, err := new(net.Dialer).DialContext(live, "tcp", testbed.APIServer); err == nil {
			network.Splice(live, client, server)
		}
	})
	w.Write("~/.kube/config", strings.ReplaceAll(w.Read(c.Dir+"/sbx.conf"), testbed.APIServer, listener.Addr().String()))
	w.Setenv("KUBECONFIG", "")
	return wire
}

func (c *cable) mend(w *world) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.live, c.cut = context.WithCancel(w.Context())
}

// runningGate waits until the one gate runs its command.
func runningGate(w *world, c *testbed.Cluster) (pod, node string) {
	w.Eventually(time.Minute, "the gate's command", func() bool { return strings.Contains(w.Host("sbx ls --json"), `"commands":1`) })
	var listing struct {
		Sandboxes []struct {
			RunID string `json:"run_id"`
		}
	}
	w.Must(json.Unmarshal([]byte(w.Host("sbx ls --json")), &listing))
	pod = "sbx-" + listing.Sandboxes[0].RunID
	return pod, c.Kubectl("get", "pod", pod, "--output", "jsonpath={.spec.nodeName}")
}

func evict(w *world, c *testbed.Cluster, pod string) {
	cmd := c.Command("create", "--raw", "/api/v1/namespaces/sbx/pods/"+pod+"/eviction", "--filename", "-")
	cmd.Stdin = strings.NewReader(`{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "` + pod + `"}}`)
	w.Must(cmd.Run())
}

// disturbed runs a gate that waits for a file, calls disturb for each attempt, and returns the report without its spaces.
func disturbed(w *world, c *testbed.Cluster, disturb ...func(pod, node string)) (status int, report string) {
	w.Write("../policy.toml", "gates.wait.run = 'until test -e /tmp/go; do sleep 0.1; done'")
	gate := w.Command("gate", "--policy", "../policy.toml", "--report-dir", "../report")
	w.Must(gate.Start())
	for _, step := range disturb {
		pod, node := runningGate(w, c)
		step(pod, node)
		w.Eventually(2*time.Minute, "that attempt to end", func() bool { return !strings.Contains(w.Host("sbx ls --json"), strings.TrimPrefix(pod, "sbx-")) })
	}
	_ = gate.Wait()
	return gate.ProcessState.ExitCode(), strings.Join(strings.Fields(w.Read("../report/report.json")), "")
}

func letPass(w *world) func(pod, _ string) {
	return func(pod, _ string) { _ = w.Command("exec", strings.TrimPrefix(pod, "sbx-"), "touch", "/tmp/go").Run() }
}

var clusterStories = map[string]func(*world, *testbed.Cluster){
	"the Pod": func(w *world, c *testbed.Cluster) {
		c.Apply(`{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "spy"}, "handler": "spy"}`)
		w.Env = append(w.Env, "SBX_KUBE_NODE_SELECTOR=kubernetes.io/hostname=node2", "SBX_KUBE_TOLERATIONS=ci=true:NoSchedule")
		r := w.Pause("", "ls /var/run/secrets /run/secrets 2>/dev/null; env | grep KUBE; echo done", "--runtime", "spy", "--timeout", "30h", "--memory", "200m")
		w.Equal("its spec", c.Kubectl("get", "pod", "sbx-"+w.RunID(), "--output",
			"jsonpath={.spec['nodeName', 'activeDeadlineSeconds']} {.spec.tolerations[0].key} {.spec.containers[0].resources.limits.memory}"), "node2 111600 ci 200Mi")
		w.Equal("tokens and links, and the runtime", []any{w.Clean(r.Finish()), c.Nodes[1].Spied()}, []any{"done", true})
	},
	"the node stays closed": func(w *world, _ *testbed.Cluster) {
		nodes := fmt.Sprint(w.Network.Nodes[0], " ", w.Network.Nodes[1])
		w.Contains(w.Clean(w.Sh("probe dial "+nodes, "--network", "open")), w.Network.Nodes[0].String())
		w.Equal("reached, and ways off loopback", w.Clean(w.Sh("probe dial "+nodes+"; probe unbind; echo junk | probe pipe 127.0.0.1:1")), "sbx")
	},
	"a webhook's additions": func(w *world, c *testbed.Cluster) {
		hook := httptest.NewTLSServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
			var review struct{ Request struct{ UID string } }
			_ = json.NewDecoder(r.Body).Decode(&review)
			fmt.Fprint(reply, encode(object{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": object{
				"uid": review.Request.UID, "allowed": true, "patchType": "JSONPatch", "patch": []byte(map[string]string{
					"/variable": `[{"op": "add", "path": "/spec/containers/0/env/-", "value": {"name": "INJECTED", "value": "hush"}}]`,
					"/volume":   `[{"op": "add", "path": "/spec/volumes/-", "value": {"name": "token", "emptyDir": {}}}]`,
				}[r.URL.Path]),
			}}))
		}))
		defer hook.Close()
		var hooks []object
		for _, name := range []string{"variable", "volume"} {
			hooks = append(hooks, object{
				"name": name + ".hook.test", "sideEffects": "None", "admissionReviewVersions": []string{"v1"},
				"clientConfig":    object{"url": hook.URL + "/" + name, "caBundle": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: hook.Certificate().Raw})},
				"rules":           []object{{"apiGroups": []string{""}, "apiVersions": []string{"v1"}, "resources": []string{"pods"}, "operations": []string{"CREATE"}}},
				"matchConditions": []object{{"name": "asked", "expression": "has(object.spec.tolerations) && object.spec.tolerations.exists(t, t.key == '" + name + "')"}},
			})
		}
		c.Apply(encode(object{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": object{"name": "hook"}, "webhooks": hooks}))
		defer c.Kubectl("delete", "mutatingwebhookconfiguration", "hook")
		w.Setenv("SBX_KUBE_TOLERATIONS", "volume")
		w.Eventually(time.Minute, "a refusal", func() bool { return strings.Contains(w.Run("true").Stderr, "exempt the namespace") })
		w.Setenv("SBX_KUBE_TOLERATIONS", "variable")
		r := w.Pause("", "echo ${INJECTED-unset}")
		w.Contains(c.Kubectl("get", "pod", "sbx-"+w.RunID(), "--output", "json"), "hush")
		w.Equal("the variable", w.Clean(r.Finish()), "unset")
	},
	"changes": func(w *world, _ *testbed.Cluster) {
		w.Write("both", "old")
		w.Ended(w.Sh("echo saved >late; sleep 60", "--timeout", "500ms"), "timeout", 124)
		w.Equal("after a timeout", w.Read("late"), "saved\n")
		r := w.Pause("echo inside >both", "")
		w.Write("both", "the host's")
		o := r.Finish()
		w.Ended(o, "lost", 125)
		w.Contains(o.Stderr+w.Host("sbx diff"), `the host has changed "both"`, "sbx diff", "+inside")
		w.Equal("after a conflict", w.Read("both"), "the host's")
	},
	"a broken stream loses nothing": func(w *world, c *testbed.Cluster) {
		wire := plugIn(w, c)
		r := w.Start("--allow", "a.test", "sh", "-c", "seq 2000000; cat; curl -s b.test")
		for i := 1; i <= 2000000; i++ {
			if line := r.Line(); line != fmt.Sprint(i) {
				w.Fatalf("line %d is %q", i, line)
			} else if i%500_000 == 1 {
				wire.cut()
				time.Sleep(700 * time.Millisecond)
				wire.mend(w)
			}
		}
		wire.cut()
		r.Send("typed meanwhile\n")
		wire.mend(w)
		o := r.Finish()
		w.Ended(o, "exited", 0)
		w.Contains(o.Stdout+fmt.Sprint(o.Denied), "typed meanwhile", "{b.test 80 1}")
	},
	"past its patience the Pods end": func(w *world, c *testbed.Cluster) {
		wire := plugIn(w, c)
		w.Setenv("SBX_KUBE_PATIENCE", "10s")
		r := w.Pause("", "", "--allow", "a.test")
		id := w.RunID()
		wire.cut()
		o := r.Await()
		w.Ended(o, "lost", 125)
		w.Contains(o.Stderr, "silent for 10s", "sbx gc")
		w.Eventually(30*time.Second, "both to end", func() bool {
			return !strings.Contains(c.Kubectl("get", "pods", "--selector=sbx.run="+id, "--output=jsonpath={..phase}"), "Running")
		})
		c.Kubectl("delete", "pod", "sbx-"+id, "--ignore-not-found")
		w.Eventually(30*time.Second, "the rest to go with the worker", func() bool { return len(w.Leftovers(id)) == 0 })
		wire.mend(w)
		w.GC()
	},
	"changes are lost once the Pod has ended": func(w *world, c *testbed.Cluster) {
		w.Setenv("SBX_KUBE_PATIENCE", "3s")
		id := w.Crash()
		c.Kubectl("wait", "pod/sbx-"+id, "--for", "jsonpath={.status.phase}=Succeeded", "--timeout", "1m")
		w.Contains(w.Host("sbx gc 2>&1"), "are lost", "removed pod")
	},
	"an evicted gate is tried three times": func(w *world, c *testbed.Cluster) {
		again := func(pod, _ string) { evict(w, c, pod) }
		status, report := disturbed(w, c, again, letPass(w))
		w.Equal("once", status, 0)
		w.Contains(report+w.Read("../report/evidence/wait/plan.json"), `"retries":1`, "EvictionByEvictionAPI", "sha256:")
		status, report = disturbed(w, c, again, again, again)
		w.Equal("always", status, 125)
		w.Contains(report, `"outcome":"lost"`, `"retries":2`)
	},
	"a deleted gate is not": func(w *world, c *testbed.Cluster) {
		status, report := disturbed(w, c, func(pod, _ string) { c.Kubectl("delete", "pod", pod, "--wait=false") })
		w.Equal("the status", status, 125)
		w.Contains(report, "wasdeleted")
		w.Lacks(report, "retries")
	},
	"a lost relay ends the run": func(w *world, c *testbed.Cluster) {
		r := w.Pause("", "", "--allow", "a.test")
		evict(w, c, "sbx-"+w.RunID()+"-relay")
		o := r.Await()
		w.Ended(o, "lost", 125)
		w.Contains(o.Stderr, "-relay was ended by the cluster")
	},
	"a pending Pod says why": func(w *world, _ *testbed.Cluster) {
		w.Refused(w.Run("--image", "images.test/absent:1", "true"), "cannot get the image images.test/absent:1")
		w.Contains(fails(w, "SBX_GUEST_IMAGE=sbx.invalid/other sbx run true"), "sbx image push")
		w.Contains(fails(w, "SBX_KUBE_NODE_SELECTOR=pool=none SBX_KUBE_WAIT=3s sbx run true"), "has no node yet: 0/2 nodes", "SBX_KUBE_WAIT")
	},
	"settings": func(w *world, _ *testbed.Cluster) {
		for setting, want := range map[string]string{
			"SBX_KUBE_NAMESPACE=default": "cannot create resource", "SBX_KUBE_CONTEXT=other": `"other"`, "KUBECONFIG=/absent": "no cluster is configured",
			"SBX_KUBE_PATIENCE=5": "such as 5m", "SBX_KUBE_TOLERATIONS=a:b": "KEY[=VALUE][:EFFECT]", "SBX_KUBE_NODE_SELECTOR=a": "KEY=VALUE",
		} {
			w.Contains(fails(w, setting+" sbx run true"), want)
		}
	},
	"an agent keeps its home": func(w *world, _ *testbed.Cluster) {
		w.Write("~/.config/sbx/agents/mine.toml", "command = 'sh'\nfiles = ['rules']\n[[providers]]\nkeys = ['MY_KEY']\nurl = 'https://a.test'")
		w.Write("~/rules", "rules")
		w.Setenv("MY_KEY", "dummy")
		w.Contains(fails(w, "sbx agent mine"), "--image")
		w.Contains(w.Host(`for script in 'echo $MY_KEY >~/talk' 'cat ~/rules ~/talk'; do sbx agent mine --image alpine:3 -- -c "$script"; done`), "rulessbx-placeholder")
	},
	"doctor": func(w *world, _ *testbed.Cluster) {
		out := w.Host("sbx doctor --json")
		w.Equal(out, []int{strings.Count(out, `"status":"ok"`), strings.Count(out, `"status":"unsupported"`)}, []int{10, 1})
	},
	"the CronJob": func(w *world, c *testbed.Cluster) {
		manifest, err := os.ReadFile("../deploy/kubernetes/gc.yaml")
		w.Must(err)
		c.Apply(strings.Replace(string(manifest), "GUEST_IMAGE", w.Host("sbx image export ../guest.tar"), 1))
		r := w.Pause("", "echo spared")
		c.Kubectl("create", "job", "now", "--from", "cronjob/sbx-gc")
		c.Kubectl("wait", "job/now", "--for", "condition=Complete", "--timeout", "1m")
		c.Kubectl("delete", "job/now", "cronjob/sbx-gc")
		w.Equal("another machine's live run", w.Clean(r.Finish()), "spared")
	},
}

func TestKubernetes(t *testing.T) {
	c := startCluster(t)
	target := c.Target()
	target.Caller = ordinaryUser
	alone := func(name string, story func(*world)) {
		t.Run(name, func(t *testing.T) { story(runtimetest.NewWorld(t, target)) })
	}
	t.Run("conformance", func(t *testing.T) { runtimetest.Run(t, target) })
	t.Run("stories", func(t *testing.T) {
		for _, name := range slices.Sorted(maps.Keys(clusterStories)) {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				clusterStories[name](runtimetest.NewWorld(t, target), c)
			})
		}
	})

	alone("over quota", func(w *world) {
		c.Kubectl("create", "quota", "room", "--hard", "count/networkpolicies.networking.k8s.io=2")
		defer c.Kubectl("delete", "quota", "room")
		c.Kubectl("wait", "quota/room", "--for", "jsonpath={.status.used}")
		first := w.Pause("", "")
		second := w.Start("--timeout", "2s", "--allow", "a.test", "echo", "admitted")
		time.Sleep(3 * time.Second)
		w.Clean(first.Finish())
		o := second.Finish()
		w.Ended(o, "exited", 0)
		w.Contains(o.Stderr+o.Stdout, "waiting for quota", "exceeded quota: room", "admitted")
	})
	alone("a policy that is not enforced", func(w *world) {
		c.Enforcer.Set(false)
		defer c.Enforcer.Set(true)
		refused := w.Start("--allow", "a.test", "echo", "ran")
		w.CheckNoRoute()
		w.CheckNoRoute("--allow", "a.test", "--egress", "link")
		w.Refused(refused.Finish(), "does not enforce", "--egress link")
	})
	alone("a node stops in the middle of a gate", func(w *world) {
		var stopped string
		status, report := disturbed(w, c, func(_, node string) {
			stopped = node
			c.Nodes[slices.IndexFunc(c.Nodes, func(n *testbed.Node) bool { return n.Name == node })].Stop()
		}, func(pod, node string) {
			w.Equal("on the same node", node == stopped, false)
			letPass(w)(pod, node)
		})
		w.Equal("the status, and what is left", []any{status, c.Objects("sbx.run")}, []any{0, []string(nil)})
		w.Contains(report, `"retries":1`)
	})
}

func TestImagePush(t *testing.T) {
	w := runtimetest.NewWorld(t, bed.Native(ordinaryUser))
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != token && r.Method != http.MethodGet || password == "" && r.URL.Path == "/v2/" {
			rw.Header().Set("WWW-Authenticate", "Basic")
			rw.WriteHeader(http.StatusUnauthorized)
			return
		}
		store.ServeHTTP(rw, r)
	}))
	defer server.Close()
	host := server.Listener.Addr().String()
	w.Contains(fails(w, "sbx image push "+host+"/sbx"), "docker login")
	w.Write("~/.docker/config.json", encode(object{"auths": object{host: object{"auth": []byte("me:" + token)}}}))
	ref, err := name.NewTag(w.Host("sbx image push " + host + "/sbx"))
	w.Must(err)
	image, err := remote.Image(ref)
	w.Must(err)
	config, err := image.ConfigFile()
	w.Must(err)
	w.Contains(fmt.Sprint(config.Config.Entrypoint, config.OS), "/.sbx/sbx", "linux")
}
