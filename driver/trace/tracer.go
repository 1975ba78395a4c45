package trace

import (
	"context"
	"errors"
	"fmt"
	"time"

	"pmprof/driver/internal/symbols"
	"pmprof/stacks"
)

// maxQueued is how many hits may wait for rules and the output. Only tests change it.
var maxQueued = 100_000

// Tracer takes a sample at every hit of its places.
type Tracer struct {
	*run
	options Options
	places  []*place
	namer   *symbols.Namer
	// hits carries the hits from the engine to the goroutine that called Run.
	hits chan *hit

	// taken counts the hits, and openCalls those whose calls are still being followed.
	taken, openCalls int
	threads          stacks.Cache[stacks.Thread, *stacks.Thread]
}

// hit is a sample, and when it was taken.
type hit struct {
	stacks.Sample
	at time.Time
}

// New checks the options, gdb and the target. It starts and stops nothing.
func New(target Target, o Options) (*Tracer, error) {
	places, err := o.places()
	if err != nil {
		return nil, err
	}
	r, err := newRun(target, o.Modules)
	if err != nil {
		return nil, err
	}
	r.captures = o.Captures
	return &Tracer{run: r, options: o, places: places, namer: symbols.New(r.gdbOptions, r.note), hits: make(chan *hit, 2*maxQueued)}, nil
}

// Run traces until all processes have exited, the context ends, or each returns an error. Call it
// once. Each hit is a round of one sample. A followed call arrives when it ends, with the time at
// which it began. No thread ever waits for each: the run ends if too many hits do.
func (tr *Tracer) Run(ctx context.Context, each func(stacks.Round) error) error {
	defer tr.modules.Close()
	var engineErr, eachErr error
	go func() {
		engineErr = tr.execute(ctx, newGDBTracer(tr).follow)
		close(tr.hits)
	}()
	for h := range tr.hits {
		truncated := 0
		if h.Stack.Frames()[0].Name == stacks.Truncated {
			truncated = 1
		}
		tr.meter.Delivered(1, truncated)
		if eachErr == nil {
			eachErr = each(stacks.Round{Time: h.at.Sub(tr.start), Samples: []stacks.Sample{h.Sample}})
		}
		if eachErr != nil {
			tr.stop("of an error")
		}
	}
	if err := errors.Join(eachErr, engineErr); err != nil || !tr.begun {
		return err
	}
	return tr.reportMissingPlaces()
}

// reportMissingPlaces warns of each place that was never found. It is an error if none was.
func (tr *Tracer) reportMissingPlaces() error {
	var missing []error
	for _, p := range tr.places {
		switch {
		case !p.found:
			missing = append(missing, fmt.Errorf("trace at %s: no program or library had it; check its spelling and that it has symbols, or try a /REGEX/", p.text))
		case !p.usable:
			missing = append(missing, fmt.Errorf("trace at %s: the condition %q makes no sense there; check its names, and that the code has debug info", p.text, tr.options.If))
		}
	}
	if len(missing) == len(tr.places) && tr.taken == 0 {
		return errors.Join(missing...)
	}
	for _, err := range missing {
		tr.note("%v", err)
	}
	return nil
}

// take counts a hit of a thread, and returns it without its stack.
func (tr *Tracer) take(thread stacks.Thread, at time.Time) *hit {
	tr.taken++
	interned := tr.threads.Load(thread, func(t stacks.Thread) *stacks.Thread { return &t }, maxCached)
	return &hit{Sample: stacks.Sample{Thread: interned, Activity: stacks.RunningActivity, Count: 1}, at: at}
}

// full says that Options.MaxHits has been reached.
func (tr *Tracer) full() bool { return tr.options.MaxHits > 0 && tr.taken >= tr.options.MaxHits }

// stopIfFull ends the run once the last hit has been taken and its call has ended.
func (tr *Tracer) stopIfFull() {
	if tr.full() && tr.openCalls == 0 {
		tr.stop("the last hit was taken")
	}
}

// emit hands a hit on, and ends the run if too many wait. To wait for room would hold up the process, and to
// drop hits would make the counts wrong.
func (tr *Tracer) emit(h *hit) {
	tr.hits <- h
	if len(tr.hits) >= maxQueued {
		tr.fellBehind(fmt.Sprintf("%d hits waited for rules or the output", maxQueued))
	}
}

func (r *run) fellBehind(when string) {
	r.note("the run ended early, when %s; trace fewer places, or add a condition", when)
	r.stop("pmprof could not keep up")
}

func (tr *Tracer) noteSenselessCondition(function string) {
	tr.note("the condition makes no sense in %s, so hits there were not counted", function)
}

func (tr *Tracer) noteFailedCondition(function string) {
	tr.note("hits in %s were not counted where the condition could not be evaluated", function)
}
