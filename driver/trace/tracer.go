package trace

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"pmprof/driver/internal/capture"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// maxQueued is how many hits may wait for rules and the output. Only tests change it.
var maxQueued = 500_000

// Tracer takes a sample at every hit of its places.
type Tracer struct {
	*run
	options  Options
	places   []*place
	capturer *capture.Capturer
	// hits carries the hits from the engine to the goroutine that called Run.
	hits chan *hit

	// openCalls counts the hits whose calls are still being followed.
	openCalls int
	threads   stacks.Cache[stacks.Thread, *stacks.Thread]
}

// hit is a sample, and when it was taken.
type hit struct {
	stacks.Sample
	at time.Time
	// addresses stands for Stack until the hit is delivered, so that no thread waits for names. hidden counts the
	// inlined frames at its leaf that are left out.
	addresses *walk.Addresses
	hidden    int
}

// New checks the options and the target, and chooses the engine. It starts and stops nothing. Call Run afterwards.
func New(target Target, o Options) (*Tracer, error) {
	places, err := o.places()
	if err != nil {
		return nil, err
	}
	r, err := newRun(target, o.Modules, needs{expressions: o.If != "" || slices.ContainsFunc(o.Captures, capture.NeedsGDB)})
	if err != nil {
		return nil, err
	}
	r.captures = o.Captures
	o = o.withRegisters()
	capturer := capture.New(o.Captures, r.namer, &r.meter, r.gdbOptions.Lacking == nil)
	return &Tracer{run: r, options: o, places: places, capturer: capturer, hits: make(chan *hit, 2*maxQueued)}, nil
}

// Run traces until all processes have exited, the context ends, or each returns an error. Call it
// once. Each hit is a round of one sample. A followed call arrives when it ends, with the time at
// which it began. No thread ever waits for each: the run ends if too many hits do.
func (tr *Tracer) Run(ctx context.Context, each func(stacks.Round) error) error {
	defer tr.close()
	engine := func() error { return newGDBTracer(tr).follow() }
	if tr.Engine() == Kernel {
		engine = newKernelTracer(tr).trace
	}
	var engineErr, eachErr error
	go func() {
		engineErr = tr.execute(ctx, engine)
		close(tr.hits)
	}()
	for h := range tr.hits {
		tr.finish(h)
		if eachErr == nil {
			eachErr = each(stacks.Round{Time: h.at.Sub(tr.start), Samples: []stacks.Sample{h.Sample}})
		}
		if eachErr != nil {
			tr.stop("of an error")
		}
	}
	if err := errors.Join(eachErr, engineErr); err != nil || !tr.Begun() {
		return err
	}
	return tr.reportMissingPlaces()
}

// finish names the frames of a hit, unless its engine has, and counts it.
func (tr *Tracer) finish(h *hit) {
	if h.addresses != nil {
		h.Stack = tr.namer.Name(h.addresses)
	}
	for ; h.hidden > 0 && h.Stack.Leaf().Inlined; h.hidden-- {
		h.Stack = h.Stack.Parent()
	}
	root := h.Stack
	for root.Parent() != nil {
		root = root.Parent()
	}
	if root.Leaf().Name == stacks.Truncated {
		tr.meter.Delivered(1, 1)
	} else {
		tr.meter.Delivered(1, 0)
	}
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
