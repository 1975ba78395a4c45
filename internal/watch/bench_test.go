package watch

import (
	"testing"
	"time"

	"pmprof/internal/pipeline"
	"pmprof/stacks"
)

// BenchmarkIdleRound is what a round of 200 sleeping threads costs between the sampler and the past.
func BenchmarkIdleRound(b *testing.B) {
	w, err := Options{Dir: b.TempDir(), When: "locked >= 10", Before: time.Minute}.Open()
	if err != nil {
		b.Fatal(err)
	}
	defer w.Close()
	p, err := (&pipeline.Options{Watcher: w}).Open()
	if err != nil {
		b.Fatal(err)
	}
	defer p.Abort()
	start := time.Now()
	p.Begin(func() stacks.Info { return stacks.Info{Start: start} })
	var idle []stacks.Sample
	stack := new(stacks.Table).Stack(&stacks.Frame{Name: "main"}, &stacks.Frame{Name: "pthread_cond_wait"})
	for tid := range 200 {
		wait := &stacks.Wait{Kind: stacks.WaitCondition, Call: "futex"}
		idle = append(idle, stacks.Sample{Thread: &stacks.Thread{PID: 1, TID: tid}, Stack: stack, Activity: stacks.WaitingActivity, Wait: wait, Count: 1})
	}
	var round stacks.Round
	for b.Loop() {
		round.Time += 10 * time.Millisecond
		round.Samples = append(round.Samples[:0], idle...)
		if err := p.Add(round); err != nil {
			b.Fatal(err)
		}
	}
}
