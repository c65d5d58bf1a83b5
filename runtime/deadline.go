package runtime

import (
	"cmp"
	"context"
	"time"
)

// DefaultTimeout bounds a call to an engine. It leaves room for one that starts hundreds of containers at once.
const DefaultTimeout = 2 * time.Minute

// PingTimeout is short, because a busy engine still answers a ping at once.
const PingTimeout = 15 * time.Second

// createGrace is how long a create call goes on after its run is cancelled. The
// engine would finish it anyway, and only its answer says when to remove the result.
const createGrace = 2 * time.Second

// Lingering bounds a call that creates or starts something, which should finish even if ctx is cancelled meanwhile.
func Lingering(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	call, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(createGrace, cancel) })
	return call, func() {
		stop()
		cancel()
	}
}

// Watchdog bounds a transfer that may take any time, but not fall silent.
type Watchdog struct {
	patience time.Duration
	silence  *time.Timer
	ctx      context.Context
	cancel   context.CancelCauseFunc
}

// Watch returns a context that ends unless the Watchdog is fed in time. The caller must Stop that.
func Watch(ctx context.Context, patience time.Duration) (context.Context, *Watchdog) {
	ctx, cancel := context.WithCancelCause(ctx)
	return ctx, &Watchdog{patience, time.AfterFunc(patience, func() { cancel(context.DeadlineExceeded) }), ctx, cancel}
}

// Feed reports progress.
func (w *Watchdog) Feed() { w.silence.Reset(w.patience) }

// Write is Feed, for a stream to be copied to.
func (w *Watchdog) Write(p []byte) (int, error) {
	w.Feed()
	return len(p), nil
}

// Stop returns the transfer's error or, if its context had ended, the reason for that.
func (w *Watchdog) Stop(err error) error {
	defer w.cancel(nil)
	if w.silence.Stop(); err != nil {
		return cmp.Or(context.Cause(w.ctx), err)
	}
	return nil
}
