package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/runtime"
)

const (
	// usualStart is how long a Pod may take to start before sbx says what it waits for.
	usualStart = 30 * time.Second

	// A kubelet reports a container up to a second after it has started. So for a short
	// while sbx also knocks at the guest's port, with at most maxEarlyCalls to the API server.
	knockingTime, knockPause = 2500 * time.Millisecond, 25 * time.Millisecond
	maxEarlyCalls, callPause = 3, 250 * time.Millisecond
)

// pod is one of a run's, as it was last seen.
type pod struct {
	*run
	name     string
	latest   atomic.Pointer[corev1.Pod]
	changed  chan struct{}
	released atomic.Bool // so its end is no news
}

// watch ends the run when the Pod ends.
func (r *run) watch(created *corev1.Pod) *pod {
	p := &pod{run: r, name: created.Name, changed: make(chan struct{}, 1)}
	p.latest.Store(created)
	r.held.Add(1)
	r.watching.Go(func() {
		follow(r.life, r.backend, pods, "metadata.name="+p.name, created.ResourceVersion, func(seen *corev1.Pod, gone bool) {
			if seen == nil || seen.UID != created.UID {
				seen, gone = p.latest.Load(), true
			}
			if err := verdict(seen, gone); err != nil && !p.released.Load() {
				r.end(err)
			}
			p.latest.Store(seen)
			select {
			case p.changed <- struct{}{}:
			default:
			}
		})
	})
	return p
}

func (p *pod) status(container string) corev1.ContainerStatus {
	all := statuses(p.latest.Load())
	if i := slices.IndexFunc(all, func(s corev1.ContainerStatus) bool { return s.Name == container }); i >= 0 {
		return all[i]
	}
	return corev1.ContainerStatus{}
}

func (p *pod) nodeAddresses() (addrs []netip.Addr) {
	for _, host := range p.latest.Load().Status.HostIPs {
		if addr, err := netip.ParseAddr(host.IP); err == nil {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// await waits until the Pod is as wanted, and says meanwhile what keeps it.
func (p *pod) await(ctx context.Context, wanted func() bool) error {
	slow, tooSlow, said := time.After(usualStart), time.After(p.Wait), ""
	for !wanted() {
		why, stuck := delay(p.latest.Load())
		if (stuck || slow == nil) && why != said {
			said = why
			fmt.Fprintln(p.Progress, "sbx: the Pod", p.name, why)
		}
		select {
		case <-p.changed:
		case <-slow:
			slow = nil
		case <-tooSlow:
			return runtime.Errorf(runtime.ErrUnavailable, "after %s, which SBX_KUBE_WAIT sets, the Pod %s still %s", p.Wait, p.name, why)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// connect returns a link to a container's guest once that runs. It lasts until the run ends, and ends the run if it cannot be kept.
func (p *pod) connect(container string, port uint16) (*link.Resumable, error) {
	running := func() bool { return p.status(container).State.Running != nil }
	if err := p.await(p.life, func() bool { return p.status(container).Name != "" }); err != nil { // its node has begun
		return nil, err
	}
	early := p.knock(port, container == loader, running)
	if early == nil {
		if err := p.await(p.life, running); err != nil {
			return nil, err
		}
	}
	reached, began := false, time.Now()
	l := link.Dial(p.life, p.key, p.Patience, func(ctx context.Context) (conn io.ReadWriteCloser, err error) {
		if conn, early = early, nil; conn == nil {
			conn, err = p.backend.dial(ctx, p.name, port)
		}
		if reached = reached || err == nil; apierrors.IsForbidden(err) {
			p.end(p.backend.failed("reach the Pod "+p.name, err))
		} else if !reached && errors.As(err, new(closedPort)) && time.Since(began) > usualStart {
			p.end(runtime.Errorf(runtime.ErrUnsupported, "the Pod %s runs, but its runtime does not forward ports to it; use another RuntimeClass: %w", p.name, err))
		}
		return conn, err
	})
	p.watching.Go(func() {
		<-l.Done()
		p.checkSilence(l)
	})
	return l, nil
}

func (p *pod) checkSilence(l *link.Resumable) {
	if errors.Is(l.Err(), link.ErrSilent) {
		p.end(ending{runtime.Ending{Disrupted: true, Detail: printable(fmt.Sprintf("the Pod %s on the node %s is out of reach: %v", p.name, p.latest.Load().Spec.NodeName, l.Err()))}})
	}
}

// knock returns a connection if the guest answers before its Pod's status says that it would. A Pod that is fresh has no network yet.
func (p *pod) knock(port uint16, fresh bool, running func() bool) io.ReadWriteCloser {
	ctx, cancel := context.WithTimeout(p.life, knockingTime)
	defer cancel()
	if fresh {
		sleep(ctx, callPause+callPause/2)
	}
	for calls := 0; calls < maxEarlyCalls && ctx.Err() == nil && !running(); calls++ {
		f, err := p.backend.forward(ctx, p.name)
		for again := err == nil; again; sleep(ctx, knockPause) {
			conn, err := f.open(ctx, port)
			if err == nil {
				return conn
			} else if again = errors.As(err, new(closedPort)) && ctx.Err() == nil; !again {
				f.Close()
			}
		}
		sleep(ctx, callPause)
	}
	return nil
}
