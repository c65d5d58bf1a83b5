package kubernetes

import (
	"compress/gzip"
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/runtime"
)

const (
	// keyFile, in a run's scratch folder, lets a later sbx in at the guest's door.
	keyFile = "key"
	// downloadAttempts outlast the time in which a Pod that has ended still seems to run.
	downloadAttempts, downloadPause = 8, time.Second
)

// Download implements runtime.Keeper. A guest keeps its files only for its patience.
func (b *Backend) Download(ctx context.Context, folder runtime.Uploaded, read func(io.Reader) error) (err error) {
	name := (&runtime.Plan{RunID: folder.RunID}).Resource(runtime.KindPod, "").Name
	for range downloadAttempts {
		var listed page[corev1.Pod]
		if err := b.call(ctx, b.request(http.MethodGet, pods).Param("fieldSelector", "metadata.name="+name), nil, &listed); err != nil {
			return b.failed("look for the Pod "+name, err)
		} else if !slices.ContainsFunc(listed.Items, func(pod corev1.Pod) bool { return verdict(&pod, false) == nil }) {
			return runtime.Errorf(runtime.ErrNotFound, "the Pod %s has ended", name)
		}
		if err = b.download(ctx, name, folder, read); err == nil {
			return nil
		}
		sleep(ctx, downloadPause)
	}
	return b.failed("download from the Pod "+name, err)
}

func (b *Backend) download(ctx context.Context, pod string, folder runtime.Uploaded, read func(io.Reader) error) (err error) {
	var key link.Key
	saved, err := os.ReadFile(filepath.Join(folder.Scratch, keyFile))
	if copy(key[:], saved); err != nil {
		return err
	}
	ctx, watchdog := runtime.Watch(ctx, b.config.Timeout)
	defer func() { err = watchdog.Stop(err) }()
	conn, err := b.dial(ctx, pod, link.GuestPort)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := link.Rescue(conn, key, link.Tracked{Target: folder.Target, Skip: folder.Skip}); err != nil {
		return err
	}
	archive, err := gzip.NewReader(io.TeeReader(conn, watchdog)) // which tells a stream that was cut short
	if err != nil {
		return err
	}
	return read(archive)
}
