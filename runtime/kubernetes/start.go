package kubernetes

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/sbx/sbx/internal/link"
	"github.com/sbx/sbx/runtime"
)

// run is one sandbox's Pods, from their creation until their links are closed.
type run struct {
	specs
	backend   *Backend
	key       link.Key
	resources []runtime.Resource

	life     context.Context // its cause is why the sandbox has ended
	end      context.CancelCauseFunc
	watching sync.WaitGroup
	held     atomic.Int32 // Pods that are not released
}

// Start implements runtime.Backend.
func (b *Backend) Start(ctx context.Context, plan *runtime.Plan) (instance runtime.Instance, err error) {
	if plan.Upload == nil {
		return instance, runtime.Errorf(runtime.ErrUnsupported, "a cluster cannot mount this machine's files")
	}
	r := &run{backend: b, key: link.NewKey()}
	if err := os.WriteFile(filepath.Join(plan.Scratch, keyFile), r.key[:], 0o600); err != nil {
		return instance, runtime.Errorf(runtime.ErrUnavailable, "cannot write to the scratch folder: %w; free some space", err)
	}
	r.specs = specs{plan, b.config, r.key.Digest()}
	r.life, r.end = context.WithCancelCause(context.Background())
	created, err := r.admit(ctx)
	if instance.Resources, instance.Wait = r.resources, r.wait; err != nil {
		r.end(err)
		return instance, err
	}

	defer context.AfterFunc(ctx, func() { r.end(context.Cause(ctx)) })()
	workerPod := r.watch(created[0])
	var relaying sync.WaitGroup
	if len(created) > 1 {
		relayPod := r.watch(created[1])
		relaying.Go(func() { instance.Relay = r.startRelay(relayPod) })
	}
	var conn *link.Resumable
	if err = r.upload(workerPod); err == nil {
		conn, err = workerPod.connect(worker, link.GuestPort)
	}
	if err != nil {
		r.end(err)
	}
	if relaying.Wait(); r.life.Err() != nil {
		r.watching.Wait()
		return instance, context.Cause(r.life)
	}
	if instance.Relay != nil {
		instance.Relay.Nodes = append(instance.Relay.Nodes, workerPod.nodeAddresses()...)
	}
	for _, variable := range created[0].Spec.Containers[0].Env { // a webhook may have added a company proxy's password
		instance.Env = append(instance.Env, variable.Name+"=")
	}
	instance.Link = podLink{conn, workerPod}
	instance.ImageID = func() string {
		ctx, cancel := context.WithTimeout(r.life, knockingTime)
		defer cancel()
		_ = workerPod.await(ctx, func() bool { return workerPod.status(worker).ImageID != "" })
		return workerPod.status(worker).ImageID
	}
	return instance, nil
}

// startRelay returns nil if it has ended the run.
func (r *run) startRelay(p *pod) *runtime.Relay {
	var conn *link.Resumable
	err := p.await(r.life, func() bool { return p.status(relay).State.Running != nil && p.latest.Load().Status.PodIP != "" })
	address, _ := netip.ParseAddr(p.latest.Load().Status.PodIP)
	if err == nil {
		conn, err = p.connect(relay, link.GuestPort)
	}
	if err != nil {
		r.end(err)
		return nil
	}
	return &runtime.Relay{Link: podLink{conn, p}, Inside: netip.PrefixFrom(address, address.BitLen()), Nodes: p.nodeAddresses()}
}

// podLink lets its Pod end when it is closed. The last of a run's ends the run.
type podLink struct {
	*link.Resumable
	pod *pod
}

func (l podLink) Close() error {
	p := l.pod
	p.checkSilence(l.Resumable)
	first := !p.released.Swap(true)
	err := l.Resumable.Close()
	if first && p.held.Add(-1) == 0 {
		p.end(errors.New("its link was closed"))
		p.watching.Wait()
	}
	return err
}

func (r *run) wait(ctx context.Context) runtime.Ending {
	select {
	case <-r.life.Done():
	case <-ctx.Done():
		return runtime.Ending{Detail: "the cluster reports nothing wrong"}
	}
	if e, known := errors.AsType[ending](context.Cause(r.life)); known {
		return e.Ending
	}
	return runtime.Ending{Detail: context.Cause(r.life).Error()}
}

// upload hands the plan's files to the init container.
func (r *run) upload(p *pod) error {
	conn, err := p.connect(loader, link.LoaderPort)
	if err != nil {
		return err
	}
	defer conn.Close()
	buffered := bufio.NewWriterSize(conn, link.Window)
	packed, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed)
	if err = cmp.Or(r.Upload(packed), packed.Close(), buffered.Flush()); err == nil {
		_, err = link.Receive[link.Reply](conn, link.MaxGuestMessage)
	}
	select {
	case <-conn.Done(): // so the Pod's status is about to say why
		if err != nil {
			sleep(r.life, r.Timeout)
		}
	default:
	}
	return err
}
