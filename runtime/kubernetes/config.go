package kubernetes

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sbx/sbx/runtime"
)

// Defaults of a Config.
const (
	DefaultPatience = 5 * time.Minute
	DefaultWait     = time.Hour
	DefaultDeadline = 24 * time.Hour
)

// GuestImageVariable is FromEnv's source of Config.GuestImage.
const GuestImageVariable = "SBX_GUEST_IMAGE"

// Config says which cluster to use, and where in it. Its zero value is the cluster that the process runs in.
type Config struct {
	Kubeconfig []string // files, merged as kubectl does
	Context    string   // default: the current one
	Namespace  string   // default: the context's

	GuestImage   string // where `sbx image push` put it; default: as `sbx image export` names it
	NodeSelector map[string]string
	Tolerations  []corev1.Toleration

	Timeout  time.Duration // of each call to the API server; 0 means runtime.DefaultTimeout
	Patience time.Duration // how long a broken link may take to come back
	Wait     time.Duration // how long a run may wait for quota, and then for a node and its images
	Deadline time.Duration // a Pod's longest life, unless its command's timeout needs more
}

// FromEnv reads KUBECONFIG as kubectl does, and the SBX_KUBE variables.
func FromEnv(getenv func(string) string) (c Config, _ error) {
	c = Config{
		Kubeconfig: filepath.SplitList(getenv("KUBECONFIG")), Context: getenv("SBX_KUBE_CONTEXT"), Namespace: getenv("SBX_KUBE_NAMESPACE"), GuestImage: getenv(GuestImageVariable),
	}
	if len(c.Kubeconfig) == 0 && getenv("HOME") != "" {
		c.Kubeconfig = []string{filepath.Join(getenv("HOME"), ".kube/config")}
	}
	var errs []error
	for name, field := range map[string]*time.Duration{"SBX_KUBE_PATIENCE": &c.Patience, "SBX_KUBE_WAIT": &c.Wait, "SBX_KUBE_DEADLINE": &c.Deadline} {
		if *field, _ = time.ParseDuration(strings.TrimSpace(getenv(name))); getenv(name) != "" && *field < time.Second {
			errs = append(errs, fmt.Errorf("%s=%q is not a time of at least a second; write one such as 5m", name, getenv(name)))
		}
	}
	var err error
	if c.NodeSelector, err = labels.ConvertSelectorToLabelsMap(strings.TrimSpace(getenv("SBX_KUBE_NODE_SELECTOR"))); err != nil {
		errs = append(errs, fmt.Errorf("SBX_KUBE_NODE_SELECTOR: %w; write KEY=VALUE,KEY=VALUE", err))
	}
	for _, text := range strings.Fields(strings.ReplaceAll(getenv("SBX_KUBE_TOLERATIONS"), ",", " ")) {
		toleration, err := parseToleration(text)
		c.Tolerations, errs = append(c.Tolerations, toleration), append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return c, runtime.Errorf(runtime.ErrInvalid, "%w", err)
	}
	return c, nil
}

// parseToleration reads a taint as `kubectl taint` takes it.
func parseToleration(text string) (t corev1.Toleration, _ error) {
	taint, effect, _ := strings.Cut(text, ":")
	var valued bool
	if t.Key, t.Value, valued = strings.Cut(taint, "="); !valued {
		t.Operator = corev1.TolerationOpExists
	}
	t.Effect = corev1.TaintEffect(effect)
	if t.Key == "" || !slices.Contains([]corev1.TaintEffect{"", corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}, t.Effect) {
		return t, fmt.Errorf("SBX_KUBE_TOLERATIONS has %q; write KEY[=VALUE][:EFFECT], as in ci=true:NoSchedule", text)
	}
	return t, nil
}
