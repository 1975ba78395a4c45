package kernel

import (
	"cmp"
	"slices"
	"time"

	"pmprof/driver/internal/rounds"
	"pmprof/stacks"
)

// takeRounds puts together the rounds of the instants that are due, as far as all threads have been heard of.
func (e *Engine) takeRounds(start time.Time) (taken []rounds.Taken, err error) {
	e.deactivate()
	e.sortWakeups()
	if len(e.due) > 0 {
		e.roster.BeginBatch()
	}
	for len(e.due) > 0 && e.isReady(e.due[0]) {
		instant := e.due[0]
		round := rounds.Taken{Time: e.probes.Time(instant).Sub(start)}
		e.roster.SetInstant(e.probes.Time(instant))
		e.roster.BeginRound()
		round.Wakeups = e.takeWakeups(instant, start)
		for _, t := range e.active {
			e.sample(t, instant)
		}
		e.removeEmptied(instant)
		if round.Changes, err = e.roster.EndRound(); err != nil {
			return taken, err
		}
		taken = append(taken, round)
		e.due = e.due[1:]
		e.lastRound = instant
	}
	if len(taken) > 0 {
		e.markUnselected()
		e.groups.forgetUpTo(e.lastRound)
	}
	if len(e.due) == 0 { // If rounds are far apart, the run ends without waiting for another.
		e.removeEmptied(e.last + 1)
	}
	return taken, e.roster.Err()
}

// isReady says that no thread's report of an instant is still to come.
func (e *Engine) isReady(instant uint64) bool {
	awaited := func(t *thread) bool { return !t.removed && !t.covers(instant) }
	return !slices.ContainsFunc(e.active, awaited) || e.probes.Now() > instant+patience
}

// sample shows a thread as it was at an instant.
func (e *Engine) sample(t *thread, instant uint64) {
	if t.removed || instant <= t.born {
		return
	}
	if instant > t.died {
		e.remove(t)
		t.removed = true
		return
	}
	s := t.at(instant)
	if s == nil {
		s = &span{reading: lost(), names: t.names}
	}
	if s != t.shown {
		e.identify(t, &s.names)
		t.shown = s
	}
	sample := s.sampleAt(instant)
	sample.Activity = e.groups.refine(sample.Activity, s.quota, instant)
	if !e.roster.Selects(t.member) {
		sample.Reading = nil
	} else if s.reading.IsLost() {
		e.losses.samples++
	}
	t.shownSleep = shownSleep{}
	if sample.Reading != nil && sample.State() == stacks.Waiting {
		t.shownSleep = shownSleep{tid: t.member.TID, began: s.left}
	}
	e.roster.SetSample(t.member, sample)
}

// identify gives a thread the names of a span on the roster, and adds it there if need be.
func (e *Engine) identify(t *thread, n *names) {
	p := t.process
	if t.member != nil && t.member.TID != n.tid {
		e.remove(t)
	}
	if t.member == nil {
		t.member = e.roster.Add(p.Process, n.tid)
		p.shown++
	}
	t.member.Name = n.thread
	e.roster.Rename(p.Process, n.program, n.title)
}

func (e *Engine) remove(t *thread) {
	if t.member != nil {
		e.roster.Remove(t.member)
		t.member = nil
		t.shown = nil
		t.process.shown--
	}
}

// removeEmptied takes the processes off the roster that have ended before an instant.
func (e *Engine) removeEmptied(instant uint64) {
	e.emptied = slices.DeleteFunc(e.emptied, func(p *process) bool {
		switch {
		case e.members[p.Process] == nil || p.living > 0:
			return true
		case p.lastInstant >= instant:
			return false
		}
		for i := 0; p.shown > 0 && i < len(e.active); i++ {
			if t := e.active[i]; t.process == p {
				e.remove(t)
				t.removed = true
			}
		}
		e.roster.RemoveProcess(p.Process, nil)
		return true
	})
}

// sortWakeups is needed because the CPUs write into the ring in their own time.
func (e *Engine) sortWakeups() {
	slices.SortStableFunc(e.wakeups, func(a, b wakeup) int { return cmp.Compare(a.time, b.time) })
}

// takeWakeups returns how the sleeps that the rounds show have ended, up to an instant.
func (e *Engine) takeWakeups(instant uint64, start time.Time) (taken []stacks.Wakeup) {
	for len(e.wakeups) > 0 && e.wakeups[0].time <= instant {
		w := e.wakeups[0]
		e.wakeups = e.wakeups[1:]
		if sleep := w.thread.shownSleep; sleep.tid != 0 && sleep.began < w.time {
			w.thread.shownSleep = shownSleep{}
			w.TID = sleep.tid
			w.Time = e.probes.Time(w.time).Sub(start)
			taken = append(taken, w.Wakeup)
		}
	}
	return taken
}

func (e *Engine) markUnselected() {
	for _, t := range e.active {
		if t.member != nil && !e.roster.Selects(t.member) {
			t.unselectedSince = cmp.Or(t.unselectedSince, e.lastRound)
		} else {
			t.unselectedSince = 0
		}
		t.passedOver = t.unselectedSince != 0 && e.lastRound-t.unselectedSince >= namingTime
	}
}

// addLastWakeups gives the last round of a run the wakeups since its instant. A lock that has changed hands by now has
// no proven owner, so without them a single round would name no holder for it.
func (e *Engine) addLastWakeups(last *rounds.Taken, start time.Time) {
	e.probes.Drain(listener{e})
	e.sortWakeups()
	last.Wakeups = append(last.Wakeups, e.takeWakeups(forever, start)...)
}
