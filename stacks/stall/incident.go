package stall

import (
	"maps"
	"time"

	"pmprof/stacks"
)

// Stall is the waiting that was under way at the first trigger of an incident.
type Stall struct {
	// Triggers are those of the incident, each with the output of watch --exec.
	Triggers []stacks.Incident
	// Causes has those with a waiter at the trigger, the one with the most first. Each covers the unbroken
	// stretch of waiting around the trigger, and nothing else. It is empty if no thread was held up then.
	Causes []*Cause
	// Began and Lasted are those of the first cause.
	Began  time.Time
	Lasted time.Duration
	// BeganEarlier says that the first round shows the stall already, and Unended that the last one still does.
	BeganEarlier, Unended bool
}

// longestLull is how long a cause may have no waiter within one stall.
const longestLull = 500 * time.Millisecond

// episodes keeps the present stretch of waiting for each cause, up to the trigger. From then on it follows
// only those that had a waiter at the trigger.
type episodes struct {
	info    stacks.Info
	trigger time.Duration
	// causes is nil if the run has no trigger. atTrigger is nil before it, and then counts the waiters of each cause.
	causes    map[causeKey]*Cause
	atTrigger map[*Cause]float64
	// first and last are the times of the rounds so far.
	first, last time.Duration
	started     bool
}

// Begin gives the info of the run, before its first round. Without that, there is no Stall.
func (t *Tally) Begin(info stacks.Info) {
	if len(info.Incidents) > 0 {
		t.episodes = episodes{info: info, trigger: info.Incidents[0].Time.Sub(info.Start), causes: map[causeKey]*Cause{}}
	}
}

// causeFor returns the episode that a waiter counts in, or nil.
func (e *episodes) causeFor(b blame, now time.Duration) *Cause {
	if e.causes == nil {
		return nil
	}
	if e.atTrigger == nil {
		return causeIn(e.causes, b, now)
	}
	if cause := e.causes[b.key]; cause != nil && !e.isOver(cause) {
		return cause
	}
	return nil
}

func (e *episodes) isOver(c *Cause) bool { return e.last-c.Last > longestLull }

func (e *episodes) endRound(now time.Duration) {
	if !e.started {
		e.first, e.started = now, true
	}
	e.last = now
	if e.causes == nil || e.atTrigger != nil {
		return
	}
	maps.DeleteFunc(e.causes, func(_ causeKey, c *Cause) bool { return e.isOver(c) })
	if now >= e.trigger {
		e.causes, e.atTrigger = e.withWaitersNow()
	}
}

// withWaitersNow returns the episodes that have waiters in the last round, and how many.
func (e *episodes) withWaitersNow() (map[causeKey]*Cause, map[*Cause]float64) {
	causes, waiters := map[causeKey]*Cause{}, map[*Cause]float64{}
	for key, cause := range e.causes {
		if cause.Last == e.last {
			causes[key], waiters[cause] = cause, cause.now
		}
	}
	return causes, waiters
}

// Stall returns the stall of the run's incident. It is nil if the rounds do not reach the moment of any trigger.
func (t *Tally) Stall() *Stall {
	const margin = time.Second // A signal or an exit can come between two rounds, or after the last.
	e := &t.episodes
	if e.causes == nil || !e.started || e.trigger < e.first-margin || e.trigger > e.last+margin {
		return nil
	}
	causes, waiters := e.causes, e.atTrigger
	if waiters == nil {
		causes, waiters = e.withWaitersNow()
	}
	stall := &Stall{Triggers: e.info.Incidents, Causes: ranked(causes, func(c *Cause) float64 { return waiters[c] })}
	if len(stall.Causes) > 0 {
		main := stall.Causes[0]
		stall.Began, stall.Lasted = e.info.Start.Add(main.First), main.Last-main.First
		stall.BeganEarlier, stall.Unended = main.First == e.first, main.Last == e.last
	}
	return stall
}
