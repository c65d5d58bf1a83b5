//go:build linux

package testbed

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
)

// Enforcer is the cluster's NetworkPolicy plugin. It keeps iptables rules on each node for one namespace's
// policies, as far as they name Pods and TCP ports. As the API says, a Pod's own node stays reachable.
type Enforcer struct {
	mu       sync.Mutex
	off      bool
	pods     map[string]corev1.Pod
	policies map[string]networkingv1.NetworkPolicy
	changed  chan struct{}
}

func (c *Cluster) startEnforcer() *Enforcer {
	e := &Enforcer{pods: map[string]corev1.Pod{}, policies: map[string]networkingv1.NetworkPolicy{}, changed: make(chan struct{}, 1)}
	var wg sync.WaitGroup
	c.t.Cleanup(wg.Wait)
	wg.Go(mirror(c, e, podsPath, e.pods))
	wg.Go(mirror(c, e, policiesPath, e.policies))
	wg.Go(func() {
		for applied := ""; ; {
			select {
			case <-c.t.Context().Done():
				return
			case <-e.changed:
			}
			if rules := e.rules(); rules != applied {
				applied = rules
				for _, node := range c.Nodes {
					restore := exec.Command("nsenter", "--net=/run/netns/"+node.Name, "iptables-restore")
					restore.Stdin = strings.NewReader(rules)
					if out, err := restore.CombinedOutput(); err != nil {
						c.t.Errorf("%v: %s\n%s", err, out, rules)
					}
				}
			}
		}
	})
	return e
}

// mirror returns a job that keeps objects as the API server has them.
func mirror[T any](c *Cluster, e *Enforcer, path string, objects map[string]T) func() {
	stream := c.get(c.t.Context(), path+"?watch=true&resourceVersion=0")
	return func() {
		defer stream.Close()
		for events := json.NewDecoder(stream); ; {
			var event struct {
				Type   watch.EventType
				Object json.RawMessage
			}
			var object T
			var meta metav1.PartialObjectMetadata
			if events.Decode(&event) != nil || json.Unmarshal(event.Object, &object) != nil || json.Unmarshal(event.Object, &meta) != nil {
				return
			}
			e.change(func() {
				if objects[meta.Name] = object; event.Type == watch.Deleted {
					delete(objects, meta.Name)
				}
			})
		}
	}
}

func (e *Enforcer) change(change func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	change()
	select {
	case e.changed <- struct{}{}:
	default:
	}
}

// Set turns it on or off.
func (e *Enforcer) Set(on bool) { e.change(func() { e.off = !on }) }

func (e *Enforcer) addresses(selector *metav1.LabelSelector) (found []string) {
	matcher, _ := metav1.LabelSelectorAsSelector(selector)
	for _, pod := range e.pods {
		if ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed; !ended && pod.Status.PodIP != "" && matcher.Matches(labels.Set(pod.Labels)) {
			found = append(found, pod.Status.PodIP)
		}
	}
	return found
}

func (e *Enforcer) rules() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	var passes, drops []string
	pass := func(start, peerFlag string, peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) {
		if len(peers)+len(ports) == 0 {
			passes = append(passes, start+" -j RETURN\n")
		}
		for _, peer := range peers {
			for _, address := range e.addresses(peer.PodSelector) {
				for _, port := range ports {
					passes = append(passes, fmt.Sprintf("%s %s %s -p tcp --dport %s -j RETURN\n", start, peerFlag, address, port.Port))
				}
			}
		}
	}
	for _, policy := range e.policies {
		for _, address := range e.addresses(&policy.Spec.PodSelector) {
			start := map[networkingv1.PolicyType]string{networkingv1.PolicyTypeEgress: "-A Egress -s " + address, networkingv1.PolicyTypeIngress: "-A Ingress -d " + address}
			for _, direction := range policy.Spec.PolicyTypes {
				drops = append(drops, start[direction]+" -j DROP\n")
			}
			for _, rule := range policy.Spec.Egress {
				pass(start[networkingv1.PolicyTypeEgress], "-d", rule.To, rule.Ports)
			}
			for _, rule := range policy.Spec.Ingress {
				pass(start[networkingv1.PolicyTypeIngress], "-s", rule.From, rule.Ports)
			}
		}
	}
	if e.off {
		passes, drops = nil, nil
	}
	slices.Sort(passes)
	slices.Sort(drops)
	return "*filter\n:Egress -\n:Ingress -\n-A FORWARD -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT\n-A FORWARD -j Egress\n-A FORWARD -j Ingress\n" +
		strings.Join(append(passes, drops...), "") + "COMMIT\n"
}
