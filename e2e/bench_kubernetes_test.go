//go:build linux

package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func BenchmarkKubernetes(b *testing.B) {
	c := startCluster(b)
	t := newTrack(b, c.Target().Env...)
	kubectl := func(name, args string) contestant {
		return process(name, append(c.Command().Args, strings.Fields("--kubeconfig "+c.Dir+"/admin.conf --namespace default "+args)...)...)
	}
	// A kubelet looks at its containers once a second, so each start gets a random part of that second.
	offBeat := func(c contestant) contestant {
		c.before = func() { time.Sleep(time.Second + rand.N(time.Second)) }
		return c
	}
	plain, relayed := offBeat(process("a start", bed.Bin("sbx"), "run", "true")), offBeat(sbxRun("with a relay", "true"))
	peer := offBeat(kubectl("kubectl run --rm -i", "run bench --rm -i --quiet --restart Never --image alpine:3 -- true"))
	medians := t.race(15, plain, relayed, peer)
	t.compare(medians, plain, peer, 1/1.5)
	t.compare(medians, relayed, peer, 0)

	t.sh(`"$0" create box; for i in $(seq 30); do echo "gates.g$i.run = 'true'"; done >../gates.toml`)
	c.Kubectl("--namespace", "default", "run", "box", "--image", "alpine:3", "--", "sleep", "600")
	c.Kubectl("--namespace", "default", "wait", "pod/box", "--for", "condition=Ready")
	ours, theirs := process("sbx exec", bed.Bin("sbx"), "exec", "box", "true"), kubectl("kubectl exec", "exec box -- true")
	t.compare(t.race(31, ours, theirs), ours, theirs, 3)
	t.sh(`"$0" rm box`)

	for _, gates := range [][]string{{"g1"}, {"g1", "g2", "g3", "g4", "g5"}, nil} {
		calls, count := c.Calls(), map[bool]int{true: 30, false: len(gates)}[gates == nil]
		took := t.time(process("gates", append([]string{bed.Bin("sbx"), "gate", "--policy", "../gates.toml"}, gates...)...))
		fmt.Fprintf(t.table, "%d gates at once\t%.1f s\t%.1f calls each\t%d objects left\t\t\t\n", count, took.Seconds(), float64(c.Calls()-calls)/float64(count), len(c.Objects("sbx.run")))
	}
}
