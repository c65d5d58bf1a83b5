// Package kubernetes runs each sandbox as a Pod, and its proxy as another. Kubernetes
// does the scheduling; sbx needs no server, controller or custom resource there.
package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kuberuntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/sbx/sbx/images"
	"github.com/sbx/sbx/runtime"
)

// The rate of one Backend's calls. A server that asks for less, with a 429, gets less.
const callsPerSecond, callBurst = 50, 100

// Backend is one namespace of a cluster.
type Backend struct {
	config   Config
	rest     *rest.Config
	client   *rest.RESTClient
	answered atomic.Bool
}

// New reads the kubeconfig, and does not contact the cluster. The caller must Close the backend.
func New(config Config) (*Backend, error) {
	overrides := &clientcmd.ConfigOverrides{CurrentContext: config.Context}
	overrides.Context.Namespace = config.Namespace
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(&clientcmd.ClientConfigLoadingRules{Precedence: config.Kubeconfig}, overrides)
	b := &Backend{config: config}
	var err error
	if b.rest, err = loader.ClientConfig(); clientcmd.IsEmptyConfig(err) {
		return nil, runtime.Errorf(runtime.ErrInvalid, "no cluster is configured; point KUBECONFIG at a kubeconfig")
	} else if err == nil {
		b.config.Namespace, _, err = loader.Namespace()
	}
	if err == nil {
		// The typed clients would link and register every kind that Kubernetes has.
		statusOnly := kuberuntime.NewScheme()
		metav1.AddToGroupVersion(statusOnly, schema.GroupVersion{Version: "v1"})
		b.rest.NegotiatedSerializer = serializer.NewCodecFactory(statusOnly).WithoutConversion()
		b.rest.UserAgent, b.rest.QPS, b.rest.Burst, b.rest.WarningHandler = "sbx", callsPerSecond, callBurst, rest.NoWarnings{}
		b.client, err = rest.UnversionedRESTClientFor(b.rest)
	}
	if err != nil {
		return nil, runtime.Errorf(runtime.ErrInvalid, "cannot use the kubeconfig: %w; check it with `kubectl config view`", err)
	}
	c := &b.config
	c.GuestImage, c.Timeout = cmp.Or(c.GuestImage, images.BundleRepository), cmp.Or(c.Timeout, runtime.DefaultTimeout)
	c.Patience, c.Wait, c.Deadline = cmp.Or(c.Patience, DefaultPatience), cmp.Or(c.Wait, DefaultWait), cmp.Or(c.Deadline, DefaultDeadline)
	return b, nil
}

// Name implements runtime.Backend.
func (*Backend) Name() string { return "kubernetes" }

// Close frees idle connections.
func (b *Backend) Close() error {
	if b.client.Client != nil {
		b.client.Client.CloseIdleConnections()
	}
	return nil
}

// Probe implements runtime.Backend.
func (b *Backend) Probe(ctx context.Context) (runtime.Engine, error) {
	if !b.answered.Load() {
		ctx, cancel := context.WithTimeout(ctx, min(runtime.PingTimeout, b.config.Timeout))
		defer cancel()
		if err := b.call(ctx, b.client.Get().AbsPath("/version"), nil, nil); err != nil {
			return runtime.Engine{}, runtime.Errorf(runtime.ErrUnavailable, "the cluster at %s does not answer: %w; check it with `kubectl version`", b.rest.Host, err)
		}
		b.answered.Store(true)
	}
	const elsewhere = "its Pods run on other machines"
	return runtime.Engine{
		Cluster: true, Patience: b.config.Patience,
		Lacks:   map[runtime.Feature]string{runtime.HostImage: elsewhere + "; name an image", runtime.SocketEgress: elsewhere + "; use --egress relay or link"},
		Secrets: slices.DeleteFunc(append([]string{b.rest.BearerTokenFile, b.rest.KeyFile}, b.config.Kubeconfig...), func(path string) bool { return path == "" }),
	}, nil
}

// Image implements runtime.Backend. Only the node that gets a Pod looks its image up.
func (*Backend) Image(_ context.Context, ref string, _ io.Writer) (runtime.Image, error) {
	return runtime.Image{ID: ref}, nil
}

// collection is a kind of object in the API.
type collection struct{ group, name string }

var (
	pods     = collection{"/api/v1", "pods"}
	quotas   = collection{"/api/v1", "resourcequotas"}
	policies = collection{"/apis/networking.k8s.io/v1", "networkpolicies"}
)

func (b *Backend) request(method string, c collection) *rest.Request {
	return b.client.Verb(method).AbsPath(c.group).Namespace(b.config.Namespace).Resource(c.name)
}

// quiet keeps client-go's log off standard error.
func quiet(ctx context.Context) context.Context { return klog.NewContext(ctx, klog.Logger{}) }

// call sends body and decodes the answer, as far as they are not nil.
func (b *Backend) call(ctx context.Context, request *rest.Request, body, answer any) error {
	ctx, cancel := context.WithTimeout(quiet(ctx), b.config.Timeout)
	defer cancel()
	if body != nil {
		encoded, err := json.Marshal(body)
		if err != nil {
			return err
		}
		request = request.SetHeader("Content-Type", "application/json").Body(encoded)
	}
	result := request.Do(ctx)
	raw, _ := result.Raw()
	if err := result.Error(); err != nil || answer == nil {
		return err
	}
	return json.Unmarshal(raw, answer)
}

func (b *Backend) create(ctx context.Context, c collection, object, created any) error {
	ctx, cancel := runtime.Lingering(ctx, b.config.Timeout)
	defer cancel()
	return b.call(ctx, b.request(http.MethodPost, c), object, created)
}

// failed gives an error its class and its remedy.
func (b *Backend) failed(action string, err error) error {
	class, remedy := runtime.ErrUnavailable, ""
	switch status, _ := errors.AsType[*apierrors.StatusError](err); {
	case status == nil:
	case apierrors.IsUnauthorized(err):
		class, remedy = runtime.ErrInvalid, "; sign in to the cluster again"
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err), apierrors.IsNotFound(err):
		class, remedy = runtime.ErrUnsupported, fmt.Sprintf("; docs/fleets.md says what the namespace %s needs", b.config.Namespace)
	}
	return runtime.Errorf(class, "cannot %s: %w%s", action, err, remedy)
}
