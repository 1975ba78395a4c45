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
	// lastChance is how long Close goes on trying.
	lastChance = 5 * time.Second
)

// Pusher sends the periods of one run, oldest first.
type Pusher struct {
	receiver *receiver
	labels   map[string]string
	// patience is lastChance, but for tests.
	patience time.Duration
	// wake tells the sender of a new request, and closing is closed at the end of the run.
	wake, closing chan struct{}
	stop          context.CancelFunc
	sending       sync.WaitGroup

	mu sync.Mutex
	// queue holds the requests that the sender has not yet taken.
	queue         []request
	sent, dropped tally
	// trouble is the latest failure that was logged. It is "" while all goes well.
	trouble string
}

// request is one period, ready to send.
type request struct {
	body    []byte
	samples int64
}

type tally struct {
	periods int
	samples int64
}

func (t *tally) add(r request) {
	t.periods++
	t.samples += r.samples
}

func (t tally) String() string {
	return fmt.Sprintf("%s with %s", message.Counted(t.periods, "period"), message.Counted(int(t.samples), "sample"))
}

// Open checks the URL, the labels, which are written as KEY=VALUE, and the environment. It sends
// nothing yet. Close the pusher afterwards.
func Open(url string, labels []string) (*Pusher, error) {
	p := &Pusher{patience: lastChance, wake: make(chan struct{}, 1), closing: make(chan struct{})}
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
		p.dropped.add(p.queue[0])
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

func (p *Pusher) sendAll(ctx context.Context) {
	for closed := false; !closed; {
		select {
		case <-p.wake:
		case <-p.closing:
			closed = true
		}
		for r, ok := p.dequeue(); ok; r, ok = p.dequeue() {
			delivered := p.send(ctx, r)
			p.mu.Lock()
			if delivered {
				p.sent.add(r)
			} else {
				p.dropped.add(r)
			}
			p.mu.Unlock()
		}
	}
}

// send tries until the receiver takes the request or refuses it for good, or the context ends.
func (p *Pusher) send(ctx context.Context, r request) (delivered bool) {
	for backoff := firstBackoff; ctx.Err() == nil; backoff = min(2*backoff, longestBackoff) {
		answer := p.receiver.post(ctx, r.body)
		if ctx.Err() == nil {
			p.log(answer)
		}
		if !answer.retry {
			return answer.taken
		}
		if answer.retryAfter > 0 {
			sleep(ctx, min(answer.retryAfter, longestWait), nil)
			continue
		}
		// The wait is random, so that a fleet does not come back all at once. The end of the run
		// cuts it short, since little time is left then.
		sleep(ctx, firstBackoff/2, nil)
		sleep(ctx, rand.N(backoff), p.closing)
	}
	return false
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
