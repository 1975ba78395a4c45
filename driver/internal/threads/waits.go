package threads

import (
	"time"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/waits"
	"pmprof/stacks"
)

// examined is the last sleep of a thread that was looked at, and what was found.
type examined struct {
	at    *proc.Sleep
	found *waits.Sleep
}

// CallWhileBusy sets a function that is called often while the owners of locks are read, which can take long.
func (r *Roster) CallWhileBusy(serve func()) { r.waits.Serve = serve }

// BeginBatch is for an engine that takes its rounds late, several at a time. Call it before each batch, once Ended
// is set on every proc.Sleep that is known to have ended.
func (r *Roster) BeginBatch() {
	r.waits.SomeThreads = len(r.targets.Selection.TIDs) > 0 || r.targets.Selection.Name != nil
	r.waits.BeginBatch()
}

// SetInstant gives the time that the next round of a batch stands for.
func (r *Roster) SetInstant(instant time.Time) { r.waits.Instant = instant }

// Examine finds out what a sample's sleep is for, unless that is known. SetSample does so too, but by then the
// thread may have been stopped, or have left that sleep.
func (r *Roster) Examine(t *Thread, sample Sample) {
	if sample.Sleep == nil || sample.State() != stacks.Waiting || sample.Sleep == t.examined.at {
		return
	}
	p := t.Process
	if p.waits == nil {
		p.waits = r.waits.Process(p.PID, p.mappings)
	}
	t.examined = examined{sample.Sleep, p.waits.Examine(t.Thread, sample.Sleep, sample.Activity)}
}

// followWait is told of each sample that SetSample is about to set.
func (r *Roster) followWait(t *Thread, sample Sample) {
	var sleep *waits.Sleep
	if sample.Reading != nil && sample.Sleep != nil && sample.State() == stacks.Waiting {
		r.Examine(t, sample)
		sleep = t.examined.found
	}
	if sleep != t.sleep {
		t.sleep.End()
		t.sleep = sleep
		t.sleep.Follow(sample.Reading)
	}
}

// refreshWaits brings the owners up to date. The first round waits for what is slow to find out, because it may
// be the only one.
func (r *Roster) refreshWaits() {
	r.waits.Refresh(r.round == 1, func(_, tid int) {
		r.changes = append(r.changes, r.threads[tid].change())
	})
}

// mappings reads the mappings itself if the engine has no need for them.
func (p *Process) mappings() []*module.Mapping {
	if len(p.Code.Mappings()) == 0 {
		p.Code.Reload()
	}
	return p.Code.Mappings()
}
