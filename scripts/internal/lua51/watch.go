package lua51

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const tick = 50 * time.Millisecond

// Watch stops Lua code that runs too long or is interrupted. It serves any number of states that
// run one at a time. It is their context, which gopher-lua polls before every instruction; unlike
// other contexts, it can be used again after Take.
type Watch struct {
	context.Context
	cause atomic.Pointer[error]
	// calls counts the beginnings and ends of calls, so it is odd while one runs.
	calls   atomic.Uint64
	limit   atomic.Int64
	stopped chan struct{}
	// Close ends the watch's goroutine.
	Close func()
}

// NewWatch starts a watch.
func NewWatch() *Watch {
	quit := make(chan struct{})
	w := &Watch{Context: context.Background(), stopped: make(chan struct{})}
	w.Close = sync.OnceFunc(func() { close(quit) })
	close(w.stopped)
	go w.run(quit)
	return w
}

// Interrupt makes the running or next call fail with the cause. Any goroutine may call it.
func (w *Watch) Interrupt(cause error) { w.cause.CompareAndSwap(nil, &cause) }

// Take returns the cause of a pending interrupt, if any, and lets Lua code run again.
func (w *Watch) Take() error {
	err := w.Err()
	if err != nil {
		w.cause.Store(nil)
	}
	return err
}

// Err returns the cause of a pending interrupt, if any.
func (w *Watch) Err() error {
	if cause := w.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

// Done returns a closed channel while an interrupt is pending, and nil otherwise.
func (w *Watch) Done() <-chan struct{} {
	if w.cause.Load() != nil {
		return w.stopped
	}
	return nil
}

func (w *Watch) begin(limit time.Duration) {
	w.limit.Store(int64(limit))
	w.calls.Add(1)
}

func (w *Watch) end() { w.calls.Add(1) }

// run counts ticks and does not read the clock, so that time spent suspended is not held against a call.
func (w *Watch) run(quit <-chan struct{}) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	var watched uint64
	var spent time.Duration
	for {
		select {
		case <-quit:
			return
		case <-ticker.C:
		}
		if call := w.calls.Load(); call != watched || call%2 == 0 {
			watched, spent = call, 0
			continue
		}
		spent += tick
		if limit := time.Duration(w.limit.Load()); spent >= limit {
			w.Interrupt(fmt.Errorf("still running after %v; look for an endless loop or a pattern that backtracks", limit))
		}
	}
}
