package kubernetes

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/internal/golden"
	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
)

func goldenSpecs() specs {
	plan := golden.Plan()
	plan.Network, plan.Bundle = runtime.RelayNetwork, images.Bundle{Guest: images.Guest{Files: []string{"sbx"}}, Tag: "tag", Arch: "amd64"}
	plan.Mounts = []mounts.Mount{{Source: "0", Target: mounts.GuestDir, ReadOnly: true}, {Source: "1", Target: "/work"}, {Source: "2", Target: "/work/keys", ReadOnly: true}}
	return specs{plan, Config{GuestImage: "registry.test:5000/sbx", Patience: time.Minute, Deadline: time.Hour}, "digest"}
}

func TestSpecs(t *testing.T) {
	s := goldenSpecs()
	pod := s.worker()
	golden.Check(t, "testdata/specs.json", []any{pod, s.relay(pod), s.policies(pod)})
	if *pod.Spec.AutomountServiceAccountToken || *pod.Spec.EnableServiceLinks || *pod.Spec.Containers[0].SecurityContext.AllowPrivilegeEscalation {
		t.Error("something is on that the golden file would not show as off")
	}
}

func TestTampered(t *testing.T) {
	asked := goldenSpecs().worker()
	for name, change := range map[string]func(*corev1.PodSpec){
		"":          func(s *corev1.PodSpec) { s.Containers[0].Image = "mirror.test/worker" },
		"a sidecar": func(s *corev1.PodSpec) { s.InitContainers = append(s.InitContainers, corev1.Container{}) },
		"a token":   func(s *corev1.PodSpec) { s.Volumes = append(s.Volumes, corev1.Volume{}) },
		"a secret":  func(s *corev1.PodSpec) { s.Containers[0].Env[0].ValueFrom = &corev1.EnvVarSource{} },
	} {
		got := asked.DeepCopy()
		if change(&got.Spec); tampered(asked, got) != (name != "") {
			t.Errorf("wrong about %q", name)
		}
	}
}

func TestVerdict(t *testing.T) {
	failed := func(reason, message string) corev1.PodStatus {
		return corev1.PodStatus{Phase: corev1.PodFailed, Reason: reason, Message: message}
	}
	terminated := func(name, reason string, code int32) corev1.PodStatus {
		state := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: reason, ExitCode: code}}
		return corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: name, State: state}}}
	}
	waiting := func(reason, message string) corev1.PodStatus {
		state := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
		return corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: worker, State: state}}}
	}
	marked := corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "PreemptionByScheduler"}}}
	for _, c := range []struct {
		status corev1.PodStatus
		gone   bool
		want   string
	}{
		{terminated(loader, "Completed", 0), false, "alive"},
		{marked, false, "alive"}, // an eviction can be called off
		{waiting("ErrImagePull", "pull QPS exceeded"), false, "alive"},
		{waiting("ImagePullBackOff", `Back-off pulling image "a"`), false, "alive"},
		{waiting("ImagePullBackOff", `Back-off pulling image "a": ErrImagePull: not found`), false, "ended"},
		{waiting("ErrImagePull", "not found"), false, "ended"},
		{marked, true, "disrupted"},
		{failed("Evicted", "The node was low on resource: memory. Threshold quantity: 100Mi, available: 9Mi. "), false, "disrupted"},
		{failed("OutOfcpu", "Pod was rejected"), false, "disrupted"},
		{terminated(worker, "ContainerStatusUnknown", 137), false, "disrupted"},
		{failed("Evicted", "The node was low on resource: memory. Container worker was using 9Gi, request is 128Mi, has larger consumption of memory. "), false, "ended"},
		{failed("Evicted", "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. "), false, "ended"},
		{failed("Evicted", `Container worker exceeded its local ephemeral storage limit "1Gi". `), false, "ended"},
		{failed("DeadlineExceeded", ""), false, "ended"},
		{terminated(worker, "OOMKilled", 137), false, "oom"},
		{terminated(relay, "OOMKilled", 137), false, "ended"},
		{terminated(worker, "Completed", 0), false, "ended"},
		{corev1.PodStatus{}, true, "ended"},
	} {
		err := verdict(&corev1.Pod{Status: c.status}, c.gone)
		got := "ended"
		switch e, _ := errors.AsType[ending](err); {
		case err == nil:
			got = "alive"
		case errors.Is(err, runtime.ErrDisrupted):
			got = "disrupted"
		case e.OOM:
			got = "oom"
		}
		if got != c.want {
			t.Errorf("%+v is %s (%v), want %s", c.status, got, err, c.want)
		}
	}
}

func TestActiveUntilItsEnd(t *testing.T) {
	pod, end := goldenSpecs().worker(), time.Unix(1e9, 0)
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{FinishedAt: metav1.NewTime(end)}}}}
	if resource, ours := recognize(runtime.KindPod, pod); !ours || resource.Running || !resource.Active.Equal(end) {
		t.Errorf("got %+v, %v", resource, ours)
	}
}

func TestListPagesAndWaitsWhenAsked(t *testing.T) {
	var asked []time.Time
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if asked = append(asked, time.Now()); len(asked) == 1 {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		next, id := "more", "aaaaaaaaaa"
		if r.URL.Query().Get("continue") == next {
			next, id = "", "bbbbbbbbbb"
		}
		fmt.Fprintf(w, `{"metadata": {"continue": %q}, "items": [{"metadata": {"name": "stranger", "labels": {"sbx.run": %q}}},
			{"metadata": {"name": "sbx-%[2]s", "labels": {"sbx.run": %[2]q}, "annotations": {"sbx.owner": %q}}}]}`, next, id, runtime.Owner{PID: 1})
	}))
	defer server.Close()
	path := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(path, fmt.Appendf(nil, "\uFEFFcurrent-context: c\r\ncontexts: [{name: c, context: {cluster: c}}]\r\nclusters: [{name: c, cluster: {server: %q}}]\r\n", server.URL), 0o600); err != nil {
		t.Fatal(err)
	}
	backend, err := New(Config{Kubeconfig: []string{path}, Namespace: "sbx"})
	if err != nil {
		t.Fatal(err)
	}
	defer backend.Close()
	if found, err := backend.List(t.Context()); err != nil || len(found) != 4 || asked[1].Sub(asked[0]) < time.Second {
		t.Errorf("got %+v, %v, after calls at %v", found, err, asked)
	}
}
