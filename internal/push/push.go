// Package push sends each period of a run to an OpenTelemetry receiver, as OTLP profiles over HTTP.
// Sampling never waits for it: periods wait in a bounded queue, and what is dropped is counted.
package push

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"pmprof/internal/message"
	"pmprof/stacks"
)

// DefaultPeriod is how much of the run one request holds, unless --every says otherwise.
const DefaultPeriod = 10 * time.Second

const (
	// The queue holds an hour of the default periods, unless they are large.
	maxQueued      = 360
	maxQueuedBytes = 16 << 20
	// The wait before a retry doubles from firstBackoff to longestBackoff. A receiver may ask for up to longestWait.
	firstBackoff   = 500 * time.Millisecond
	longestBackoff = 30 * time.Second
	longestWait    = 10 * time.Minute
	// A request is given up once it is maxAge old, or has been answered with 429 maxRefusals times. Pyroscope
	// gives that answer for good to a request that is over its limits.
	maxAge      = time.Hour
	maxRefusals = 5
	// A request that has failed so often waits behind the others, in case the fault is its own.
	triesInARow = 3
	// lastChance is how long Close goes on trying.
	lastChance = 5 * time.Second
)

// Pusher sends the periods of one run, oldest first unless that one keeps failing.
type Pusher struct {
	receiver *receiver
	labels   map[string]string
	// onCPU says that the profiles are of CPU time, and not of wall-clock time.
	onCPU bool
	// patience is how long Close goes on trying. Tests shorten it.
	patience time.Duration
	// wake tells the sender of a new request, and closing is closed at the end of the run.
	wake, closing chan struct{}
	stop          context.CancelFunc
	sending       sync.WaitGroup
	// backoff bounds the next wait. Only the sender uses it.
	backoff time.Duration

	mu sync.Mutex
	// queue holds the requests that the sender has not yet taken.
	queue         []request
	sent, dropped tally
	// trouble is the latest failure that was logged. It is "" while all goes well.
	trouble string
}

// request is a period, or a part of a large one, ready to send.
type request struct {
	body    []byte
	samples int64
	period  *delivery
	// failures counts its attempts, and refusals those of them that got a 429.
	failures, refusals int
}

// delivery is how the requests of one period have fared.
type delivery struct {
	queued  time.Time
	pending int
	// incomplete says that one of them was dropped, so that the period counts as dropped.
	incomplete bool
}

type tally struct {
	periods int
	samples int64
}

func (t tally) String() string {
	return fmt.Sprintf("%s with %s", stacks.CountOf(t.periods, "period"), stacks.CountOf(t.samples, "sample"))
}

// Open checks the URL, the labels, which are written as KEY=VALUE, and the environment. It sends
// nothing yet. Close the pusher afterwards.
func Open(url string, labels []string, onCPU bool) (*Pusher, error) {
	p := &Pusher{onCPU: onCPU, backoff: firstBackoff, patience: lastChance, wake: make(chan struct{}, 1), closing: make(chan struct{})}
	var err error
	if p.labels, err = parseLabels(labels); err != nil {
		return nil, err
	}
	if p.receiver, err = newReceiver(url); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	p.stop = stop
	p.sending.Go(func() { p.sendAll(ctx) })
	return p, nil
}

// Close sends what it still can within a few seconds, and tells what was sent and what was dropped.
func (p *Pusher) Close() {
	close(p.closing)
	deadline := time.AfterFunc(p.patience, p.stop)
	defer deadline.Stop()
	p.sending.Wait()
	p.stop()
	p.receiver.client.CloseIdleConnections()
	if p.dropped.periods > 0 {
		message.Warnf("push to %s: sent %v; dropped %v", p.receiver.name, p.sent, p.dropped)
	} else if p.sent.periods > 0 {
		message.Warnf("push to %s: sent %v", p.receiver.name, p.sent)
	}
}

// enqueue drops the oldest requests if there is no room, since the newest are worth most.
func (p *Pusher) enqueue(r request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue = append(p.queue, r)
	size := 0
	for _, queued := range p.queue {
		size += len(queued.body)
	}
	for len(p.queue) > 1 && (len(p.queue) > maxQueued || size > maxQueuedBytes) {
		size -= len(p.queue[0].body)
		p.count(p.queue[0], false)
		p.queue = slices.Delete(p.queue, 0, 1)
	}
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

func (p *Pusher) dequeue() (r request, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) == 0 {
		return request{}, false
	}
	r = p.queue[0]
	p.queue = slices.Delete(p.queue, 0, 1)
	return r, true
}

// count notes the end of a request. The caller holds the mutex.
func (p *Pusher) count(r request, delivered bool) {
	if delivered {
		p.sent.samples += r.samples
	} else {
		p.dropped.samples += r.samples
		r.period.incomplete = true
	}
	r.period.pending--
	switch {
	case r.period.pending > 0:
	case r.period.incomplete:
		p.dropped.periods++
	default:
		p.sent.periods++
	}
}

func (p *Pusher) sendAll(ctx context.Context) {
	for closed := false; !closed; {
		select {
		case <-p.wake:
		case <-p.closing:
			closed = true
		}
		for r, ok := p.dequeue(); ok; r, ok = p.dequeue() {
			p.send(ctx, r)
		}
	}
}

// send tries a request until it is delivered, dropped, or put back behind the others.
func (p *Pusher) send(ctx context.Context, r request) {
	var last answer
	for ctx.Err() == nil {
		last = p.receiver.post(ctx, r.body)
		if ctx.Err() == nil {
			p.log(last)
		}
		if !last.retry {
			p.backoff = firstBackoff
			break
		}
		r.failures++
		if last.throttled {
			r.refusals++
		}
		if r.refusals >= maxRefusals || time.Since(r.period.queued) > maxAge {
			break
		}
		p.waitToRetry(ctx, last.retryAfter)
		if last.throttled || r.failures >= triesInARow {
			p.enqueue(r)
			return
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count(r, last.taken)
}

// waitToRetry waits as long as the receiver has asked, or else for a time that grows with each failure.
func (p *Pusher) waitToRetry(ctx context.Context, asked time.Duration) {
	if asked > 0 {
		sleep(ctx, min(asked, longestWait), nil)
		return
	}
	// The wait is random, so that a fleet does not come back all at once. The end of the run
	// cuts it short, since little time is left then.
	sleep(ctx, firstBackoff/2, nil)
	sleep(ctx, rand.N(p.backoff), p.closing)
	p.backoff = min(2*p.backoff, longestBackoff)
}

func sleep(ctx context.Context, length time.Duration, cutShort <-chan struct{}) {
	select {
	case <-time.After(length):
	case <-ctx.Done():
	case <-cutShort:
	}
}

// log writes a line when the trouble begins, changes or ends, and so not for every request.
func (p *Pusher) log(a answer) {
	if a.kind == p.trouble {
		return
	}
	p.trouble = a.kind
	if a.problem != "" {
		message.Warnf("push to %s: %s", p.receiver.name, a.problem)
		return
	}
	p.mu.Lock()
	dropped := p.dropped
	p.mu.Unlock()
	message.Warnf("push to %s: it works again; so far dropped %v", p.receiver.name, dropped)
}
