package kubernetes

import (
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sbx/sbx/internal/guest"
	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/mounts"
	"github.com/sbx/sbx/runtime"
)

// labelRole tells a run's Pods apart. The values are their containers' names too.
const (
	labelRole = "sbx.role"
	worker    = "worker"
	relay     = "relay"
	loader    = "loader"
	volume    = "files"
)

// transferTime is what a Pod's deadline allows for beyond its command's timeout.
const transferTime = time.Hour

// specs translates one plan.
type specs struct {
	*runtime.Plan
	Config
	digest string // of the key to its guests
}

func (s specs) resource(kind runtime.Kind, role string) runtime.Resource {
	return s.Resource(kind, strings.TrimPrefix(role, worker))
}

func (s specs) selector(role string) map[string]string {
	return map[string]string{runtime.LabelRun: s.RunID, labelRole: role}
}

// meta has the owner in an annotation, as it is too long for a label. What has a parent goes with it.
func (s specs) meta(role string, parent *corev1.Pod) metav1.ObjectMeta {
	meta := metav1.ObjectMeta{Name: s.resource("", role).Name, Labels: s.selector(role), Annotations: map[string]string{runtime.LabelOwner: s.Owner.String()}}
	if parent != nil {
		meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: parent.Name, UID: parent.UID}}
	}
	return meta
}

// pod meets the restricted Pod Security Standard.
func (s specs) pod(role string, parent *corev1.Pod, uid int, main corev1.Container) *corev1.Pod {
	security := &corev1.PodSecurityContext{
		RunAsNonRoot: new(true), RunAsUser: new(int64(uid)), RunAsGroup: new(int64(s.User.GID)),
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	for name, value := range runtime.Sysctls() {
		security.Sysctls = append(security.Sysctls, corev1.Sysctl{Name: name, Value: value})
	}
	nodes := map[string]string{corev1.LabelOSStable: "linux", corev1.LabelArchStable: s.Bundle.Arch}
	maps.Copy(nodes, s.NodeSelector)
	return &corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: s.meta(role, parent),
		Spec: corev1.PodSpec{
			Containers: []corev1.Container{main}, SecurityContext: security, Hostname: runtime.Hostname,
			AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
			RestartPolicy: corev1.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64(1)),
			ActiveDeadlineSeconds: new(int64(s.lifetime().Seconds())), NodeSelector: nodes, Tolerations: s.Tolerations,
		},
	}
}

func (s specs) lifetime() time.Duration {
	if s.Limits.Time == 0 {
		return s.Deadline
	}
	return max(s.Deadline, s.Limits.Time+transferTime)
}

// container runs the guest's program. Unless it is the worker's, it has the guest's own image and fixed limits.
func (s specs) container(name string, options guest.Options) corev1.Container {
	options.Digest, options.Patience = s.digest, s.Patience
	c := corev1.Container{
		Name: name, Image: s.Bundle.Ref(s.GuestImage), ImagePullPolicy: corev1.PullIfNotPresent, Command: append(s.Bundle.Command(), options.Args()...), WorkingDir: "/",
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		SecurityContext: &corev1.SecurityContext{
			ReadOnlyRootFilesystem: new(true), AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
		Resources: corev1.ResourceRequirements{Requests: amounts(0.01, 32<<20, 16<<20), Limits: amounts(1, 512<<20, 0)},
	}
	if strings.HasPrefix(c.Image, "sbx.invalid/") {
		c.ImagePullPolicy = corev1.PullNever
	}
	for _, variable := range s.Guest.Env {
		name, value, _ := strings.Cut(variable, "=")
		c.Env = append(c.Env, corev1.EnvVar{Name: name, Value: value})
	}
	return c
}

// amounts leaves out what is 0. A node that runs short blames any Pod that uses more than it has requested.
func amounts(cpus float64, memory, disk int64) corev1.ResourceList {
	list := corev1.ResourceList{
		corev1.ResourceCPU: *resource.NewMilliQuantity(int64(cpus*1000), resource.DecimalSI), corev1.ResourceMemory: *resource.NewQuantity(memory, resource.BinarySI),
		corev1.ResourceEphemeralStorage: *resource.NewQuantity(disk, resource.BinarySI),
	}
	maps.DeleteFunc(list, func(_ corev1.ResourceName, amount resource.Quantity) bool { return amount.IsZero() })
	return list
}

// worker gets its files from an init container, through one volume of which each mount is a part.
func (s specs) worker() *corev1.Pod {
	main := s.container(worker, guest.Options{Port: link.GuestPort})
	main.Image, main.ImagePullPolicy = s.Image.ID, ""
	main.Resources = corev1.ResourceRequirements{Requests: amounts(0.1, 128<<20, 1<<30), Limits: amounts(s.Limits.CPUs, s.Limits.Memory, 0)}
	maps.Copy(main.Resources.Requests, main.Resources.Limits)
	for _, m := range s.Mounts {
		main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: m.Target, SubPath: m.Source, ReadOnly: m.ReadOnly})
	}
	own := slices.IndexFunc(s.Mounts, func(m mounts.Mount) bool { return m.Target == mounts.GuestDir })
	first := s.container(loader, guest.Options{Port: link.LoaderPort, Install: s.Mounts[own].Source})
	first.VolumeMounts = []corev1.VolumeMount{{Name: volume, MountPath: guest.FilesDir}}

	pod := s.pod(worker, nil, s.User.UID, main)
	pod.Spec.InitContainers = []corev1.Container{first}
	pod.Spec.Volumes = []corev1.Volume{{Name: volume, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	if s.Runtime != "" {
		pod.Spec.RuntimeClassName = &s.Runtime
	}
	return pod
}

// relay has a uid of its own, so that the worker's processes do not count against its limit.
func (s specs) relay(parent *corev1.Pod) *corev1.Pod {
	pod := s.pod(relay, parent, s.User.UID+1, s.container(relay, guest.Options{Port: link.GuestPort}))
	// An allowed name is looked up as it is, and not first under each of the cluster's own domains.
	pod.Spec.DNSConfig = &corev1.PodDNSConfig{Options: []corev1.PodDNSConfigOption{{Name: "ndots", Value: new("1")}}}
	return pod
}

// policies leave the relay's own egress to the namespace's other policies.
func (s specs) policies(parent *corev1.Pod) []*networkingv1.NetworkPolicy {
	policy := func(role string, types ...networkingv1.PolicyType) *networkingv1.NetworkPolicy {
		return &networkingv1.NetworkPolicy{
			TypeMeta: metav1.TypeMeta{APIVersion: "networking.k8s.io/v1", Kind: "NetworkPolicy"}, ObjectMeta: s.meta(role, parent),
			Spec: networkingv1.NetworkPolicySpec{PodSelector: metav1.LabelSelector{MatchLabels: s.selector(role)}, PolicyTypes: types},
		}
	}
	peer := func(role string) []networkingv1.NetworkPolicyPeer {
		return []networkingv1.NetworkPolicyPeer{{PodSelector: &metav1.LabelSelector{MatchLabels: s.selector(role)}}}
	}
	ports := []networkingv1.NetworkPolicyPort{{Port: new(intstr.FromInt32(link.ProxyPort))}, {Port: new(intstr.FromInt32(link.CanaryPort))}}
	confined, guarded := policy(worker, networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress), policy(relay, networkingv1.PolicyTypeIngress)
	switch s.Network {
	case runtime.OpenNetwork:
		return nil
	case runtime.RelayNetwork:
		confined.Spec.Egress = []networkingv1.NetworkPolicyEgressRule{{To: peer(relay), Ports: ports[:1]}}
		guarded.Spec.Ingress = []networkingv1.NetworkPolicyIngressRule{{From: peer(worker), Ports: ports}}
		return []*networkingv1.NetworkPolicy{confined, guarded}
	}
	return []*networkingv1.NetworkPolicy{confined}
}

// tampered reports whether an admission webhook has added what could take the command out of the sandbox.
func tampered(asked, got *corev1.Pod) bool {
	a, g := asked.Spec, got.Spec
	return len(g.Containers) != len(a.Containers) || len(g.InitContainers) != len(a.InitContainers) || len(g.Volumes) != len(a.Volumes) ||
		g.HostNetwork || g.HostPID || g.HostIPC || g.ShareProcessNamespace != nil && *g.ShareProcessNamespace ||
		slices.ContainsFunc(g.Containers[0].Env, func(variable corev1.EnvVar) bool { return variable.ValueFrom != nil }) || len(g.Containers[0].EnvFrom) > 0
}
