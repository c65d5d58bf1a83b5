package kubernetes

import (
	"context"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sbx/sbx/runtime"
)

const pageSize = "500"

var collections = map[runtime.Kind]collection{runtime.KindPod: pods, runtime.KindNetworkPolicy: policies}

// List implements runtime.Backend.
func (b *Backend) List(ctx context.Context) (found []runtime.Resource, _ error) {
	type object struct {
		Metadata metav1.ObjectMeta
		Status   corev1.PodStatus
	}
	for _, kind := range []runtime.Kind{runtime.KindPod, runtime.KindNetworkPolicy} {
		for next, more := "", true; more; {
			var listed page[object]
			request := b.request(http.MethodGet, collections[kind]).Param("labelSelector", runtime.LabelRun).Param("limit", pageSize).Param("continue", next)
			if err := b.call(ctx, request, nil, &listed); err != nil {
				return nil, b.failed("list "+collections[kind].name, err)
			}
			for _, item := range listed.Items {
				if resource, ours := recognize(kind, &corev1.Pod{ObjectMeta: item.Metadata, Status: item.Status}); ours {
					found = append(found, resource)
				}
			}
			next, more = listed.Metadata.Continue, listed.Metadata.Continue != ""
		}
	}
	return found, nil
}

// recognize takes any object as a Pod, with no status unless it is one.
func recognize(kind runtime.Kind, pod *corev1.Pod) (runtime.Resource, bool) {
	resource, ours := runtime.Recognize(kind, pod.Name, map[string]string{runtime.LabelRun: pod.Labels[runtime.LabelRun], runtime.LabelOwner: pod.Annotations[runtime.LabelOwner]})
	resource.Active = pod.CreationTimestamp.Time
	for _, status := range statuses(pod) {
		// One that is being deleted can seem to run for ever, on a node that has gone.
		resource.Running = resource.Running || status.State.Running != nil && pod.DeletionTimestamp == nil
		if end := status.State.Terminated; end != nil && end.FinishedAt.After(resource.Active) {
			resource.Active = end.FinishedAt.Time
		}
	}
	return resource, ours
}

// Remove implements runtime.Backend. It does not wait for a Pod's node, which may be gone: a guest ends by itself without its link.
func (b *Backend) Remove(ctx context.Context, resource runtime.Resource) error {
	c, ours := collections[resource.Kind]
	if !ours {
		return runtime.Errorf(runtime.ErrInvalid, "a cluster has no %s", resource.Kind)
	}
	if err := b.call(ctx, b.request(http.MethodDelete, c).Name(resource.Name).Param("gracePeriodSeconds", "0"), nil, nil); err != nil && !apierrors.IsNotFound(err) {
		return b.failed("remove the "+string(resource.Kind)+" "+resource.Name, err)
	}
	return nil
}
