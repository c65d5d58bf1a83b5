package kubernetes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sbx/sbx/runtime"
)

// ending is why a Pod will run nothing more, as an error.
type ending struct{ runtime.Ending }

func (e ending) Error() string { return e.Detail }

func (e ending) Unwrap() error {
	if e.Disrupted {
		return runtime.ErrDisrupted
	}
	return runtime.ErrUnavailable
}

func statuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}

// ownUse has the kubelet's words for an eviction that the Pod's own use of memory or disk has caused. It has no field for that.
var ownUse = []string{"larger consumption", "exceeds the", "exceeded its"}

// verdict returns nil while a Pod may still run its guest.
func verdict(pod *corev1.Pod, gone bool) error {
	ended := func(e runtime.Ending, format string, args ...any) error {
		e.Detail = printable(fmt.Sprintf("the Pod %s ", pod.Name) + fmt.Sprintf(format, args...))
		return ending{e}
	}
	disruption, over := condition(pod, corev1.DisruptionTarget), gone || pod.DeletionTimestamp != nil
	reason, message := pod.Status.Reason, pod.Status.Message
	if disruption.Status == corev1.ConditionTrue {
		reason, message = cmp.Or(reason, disruption.Reason), cmp.Or(message, disruption.Message)
	}
	stopped := pod.Status.Phase == corev1.PodFailed || slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.State.Terminated != nil })
	switch {
	case reason == "DeadlineExceeded":
		return ended(runtime.Ending{}, "has reached its deadline; SBX_KUBE_DEADLINE allows longer")
	case reason != "" && (over || stopped):
		own := slices.ContainsFunc(ownUse, func(words string) bool { return strings.Contains(message, words) })
		return ended(runtime.Ending{Disrupted: !own}, "was ended by the cluster (%s): %s", reason, message)
	case over:
		return ended(runtime.Ending{}, "was deleted")
	}
	for _, status := range statuses(pod) {
		switch end, waiting := status.State.Terminated, status.State.Waiting; {
		case end != nil && (status.Name != loader || end.ExitCode != 0):
			// The kubelet does not know what became of a container from before its node's restart.
			e := runtime.Ending{OOM: end.Reason == "OOMKilled" && status.Name == worker, Disrupted: strings.Contains(end.Reason, "Unknown")}
			return ended(e, "has ended with status %d (%s) %.500s", end.ExitCode, end.Reason, strings.TrimSpace(end.Message))
		case waiting == nil:
		// A kubelet fails the pulls that are past its own rate, and tries them again. A back-off need not say what it follows.
		case strings.Contains(waiting.Message, "QPS exceeded"), waiting.Reason == "ImagePullBackOff" && !strings.Contains(waiting.Message, "ErrImagePull"):
		case strings.Contains(waiting.Reason, "Image") && status.Name == worker:
			return runtime.Errorf(runtime.ErrNotFound, "the node cannot get the image %s; check its name, and the namespace's imagePullSecrets: %s", status.Image, printable(waiting.Message))
		case strings.Contains(waiting.Reason, "Image"):
			return runtime.Errorf(runtime.ErrNotFound, "the node cannot get the guest's image %s; send this build's with `sbx image push REPOSITORY`, and set %s: %s",
				status.Image, GuestImageVariable, printable(waiting.Message))
		case strings.HasSuffix(waiting.Reason, "Error"):
			return ended(runtime.Ending{}, "cannot start (%s): %s", waiting.Reason, waiting.Message)
		}
	}
	return nil
}

// delay says why a Pod is not running yet, and whether that is known to be more than the usual wait.
func delay(pod *corev1.Pod) (why string, stuck bool) {
	if scheduled := condition(pod, corev1.PodScheduled); scheduled.Status != corev1.ConditionTrue {
		return "has no node yet: " + printable(cmp.Or(scheduled.Message, "the scheduler has not looked at it")), scheduled.Message != ""
	} else if condition(pod, corev1.PodReadyToStartContainers).Status != corev1.ConditionTrue {
		return fmt.Sprintf("waits for the node %s to set it up, or to pull an image; see `kubectl describe pod %s`", pod.Spec.NodeName, pod.Name), false
	}
	return fmt.Sprintf("waits for the node %s to pull an image", pod.Spec.NodeName), false
}

// printable keeps what a Pod or an object's author has written from acting on a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return ' '
		}
		return r
	}, text)
}
