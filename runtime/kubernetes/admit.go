package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sbx/sbx/runtime"
)

// maxQuotaPause bounds the pause between two attempts, which grows so that waiting runs do not all answer each opening.
const maxQuotaPause = 8 * time.Second

// admit creates the run's objects, and waits for as long as the namespace's quota has no room for all of them.
func (r *run) admit(ctx context.Context) (created []*corev1.Pod, err error) {
	ctx, cancel := context.WithTimeout(ctx, r.Wait)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	freed := make(chan struct{}, 1)
	for pause := time.Duration(0); ; pause = min(2*pause+250*time.Millisecond, maxQuotaPause) {
		if created, err = r.createAll(ctx); !overQuota(err) {
			return created, err
		}
		// To hold a part would let two runs wait for each other.
		if _, err := runtime.RemoveAll(ctx, r.backend, r.resources); err != nil {
			return nil, err
		}
		if r.resources = nil; pause == 0 {
			fmt.Fprintln(r.Progress, "sbx: waiting for quota:", printable(err.Error()))
			watching.Go(func() { r.backend.watchQuotas(ctx, freed) })
		}
		sleep(ctx, pause/2+rand.N(pause+1))
		select {
		case <-freed:
		case <-ctx.Done():
			return nil, runtime.Errorf(runtime.ErrUnavailable, "after %s, which SBX_KUBE_WAIT sets, the namespace still has no room: %w", r.Wait, err)
		}
	}
}

// quotaError is the API server's refusal of an object that may fit later.
type quotaError struct{ error }

func overQuota(err error) bool { return errors.As(err, new(quotaError)) }

func (r *run) createAll(ctx context.Context) (created []*corev1.Pod, _ error) {
	create := func(c collection, resource runtime.Resource, object, answer any) error {
		err := r.backend.create(ctx, c, object, answer)
		if status, refused := errors.AsType[*apierrors.StatusError](err); !refused || status.ErrStatus.Code >= 500 { // so it may exist
			r.resources = append(r.resources, resource)
		}
		switch {
		case err == nil:
			return nil
		// A conflict is two creations that have updated a quota's use at once.
		case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota"), apierrors.IsConflict(err):
			return quotaError{err}
		}
		return r.backend.failed(fmt.Sprint("create the ", resource.Kind, " ", resource.Name), err)
	}
	createPod := func(asked *corev1.Pod) error {
		pod := new(corev1.Pod)
		if err := create(pods, r.resource(runtime.KindPod, asked.Labels[labelRole]), asked, pod); err != nil {
			return err
		} else if created = append(created, pod); tampered(asked, pod) {
			return runtime.Errorf(runtime.ErrUnsupported, "the cluster has added a container, a volume or a secret to the Pod; exempt the namespace %s from injection", r.Namespace)
		}
		return nil
	}
	err := createPod(r.worker())
	if err == nil && r.Network == runtime.RelayNetwork {
		err = createPod(r.relay(created[0]))
	}
	if err != nil {
		return nil, err
	}
	for _, policy := range r.policies(created[0]) {
		if err := create(policies, r.resource(runtime.KindNetworkPolicy, policy.Labels[labelRole]), policy, nil); err != nil {
			return nil, err
		}
	}
	return created, nil
}

// watchQuotas signals whenever a quota may have more room than it had, until ctx ends.
func (b *Backend) watchQuotas(ctx context.Context, freed chan<- struct{}) {
	before := map[string]corev1.ResourceQuotaStatus{}
	signal := func() {
		select {
		case freed <- struct{}{}:
		default:
		}
	}
	follow(ctx, b, quotas, "", "", func(quota *corev1.ResourceQuota, gone bool) {
		if gone {
			signal()
			return
		}
		earlier, known := before[quota.Name]
		for name, used := range quota.Status.Used {
			if hard := quota.Status.Hard[name]; !known || used.Cmp(earlier.Used[name]) < 0 || hard.Cmp(earlier.Hard[name]) > 0 {
				signal()
			}
		}
		if len(quota.Status.Hard) < len(earlier.Hard) {
			signal()
		}
		before[quota.Name] = quota.Status
	})
}
