package kubernetes

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

const maxWatchPause = 30 * time.Second

// page is one answer to a listing.
type page[T any] struct {
	Metadata metav1.ListMeta
	Items    []T
}

// follow visits each state of the objects that a field selector matches, after a resource version, until ctx ends.
// With no version, and after a break, it starts from their present states. If there are none then, it visits nil as gone.
func follow[T any](ctx context.Context, b *Backend, c collection, selector, version string, visit func(object *T, gone bool)) {
	request := func() *rest.Request { return b.request(http.MethodGet, c).Param("fieldSelector", selector) }
	for pause := time.Duration(0); ctx.Err() == nil; version = "" {
		var present page[T]
		if version == "" && b.call(ctx, request(), nil, &present) == nil {
			for i := range present.Items {
				visit(&present.Items[i], false)
			}
			if version = present.Metadata.ResourceVersion; len(present.Items) == 0 {
				visit(nil, true)
			}
		}
		began := time.Now()
		if version != "" {
			receive(ctx, request().Param("watch", "true").Param("resourceVersion", version), visit)
		}
		if pause = min(2*pause+100*time.Millisecond, maxWatchPause); time.Since(began) > maxWatchPause {
			pause = time.Second
		}
		sleep(ctx, rand.N(pause))
	}
}

func receive[T any](ctx context.Context, request *rest.Request, visit func(object *T, gone bool)) {
	stream, err := request.Stream(quiet(ctx))
	if err != nil {
		return
	}
	defer stream.Close()
	for events := json.NewDecoder(stream); ; {
		var event struct {
			Type   watch.EventType
			Object T
		}
		if events.Decode(&event) != nil || event.Type == watch.Error {
			return
		}
		visit(&event.Object, event.Type == watch.Deleted)
	}
}

func sleep(ctx context.Context, pause time.Duration) {
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	}
}
