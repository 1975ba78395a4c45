package watch

import (
	"errors"
	"slices"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

const (
	// maxTriggers bounds the triggers that one incident notes.
	maxTriggers = 20
	// maxIncomplete bounds the saved incidents whose waits are still followed.
	maxIncomplete = 4
	// updateInterval is how often an incident is saved again while only some of its waits have ended.
	updateInterval = 30 * time.Second
)

// openIncident is an incident that can still change. It takes triggers until --after has passed, and is then
// saved. A waker is known only when a wait ends, so it is saved again once the waits of its first trigger have.
type openIncident struct {
	triggers []stacks.Incident
	// commands has the run of --exec for each trigger, or nil.
	commands []*command
	stall    *waiting.Stall

	// onTime is the rounds of the first save, the last of which has the time onTimeEnd.
	onTime    excerpt
	onTimeEnd time.Duration
	// savedAt is the time of the last save, and waitingThen how many of the waits went on then.
	savedAt     time.Duration
	waitingThen int
}

// mark notes triggers. One that was posted before the first round or after the last is moved there.
func (w *Watch) mark(triggers []stacks.Incident, latest time.Duration) {
	for _, trigger := range triggers {
		if w.current == nil {
			w.current = &openIncident{stall: waiting.StallOf(stacks.Round{Samples: w.latest})}
		}
		o := w.current
		if len(o.triggers) == maxTriggers {
			return
		}
		trigger.Time = w.start.Add(max(0, min(trigger.Time.Sub(w.start), latest)))
		o.triggers = append(o.triggers, trigger)
		var started *command
		if w.options.Exec != "" {
			started = startCommand(w.options.Exec, factsOf(trigger, w.folder.base(o.triggers[0])+recordingEnding, w.latest), commandLimit)
		}
		o.commands = append(o.commands, started)
	}
}

// began returns the time of an incident's first trigger within the run.
func (w *Watch) began(o *openIncident) time.Duration { return o.triggers[0].Time.Sub(w.start) }

// saveCurrent saves the incident that is under way for the first time.
func (w *Watch) saveCurrent(run stacks.Info, end time.Duration, why string) {
	o := w.current
	w.current = nil
	o.onTime, o.onTimeEnd = w.past.since(w.began(o)-w.options.Before), w.past.latest
	goesOn := o.stall.Waiting() > 0 && !w.ended
	if goesOn {
		w.incomplete = append(w.incomplete[max(0, len(w.incomplete)+1-maxIncomplete):], o)
	}
	w.save(o, incident{run: run, rounds: o.onTime, goesOn: goesOn}, end, why)
}

// followWaits gives a round to the open incidents, and saves again those that have something new to tell.
func (w *Watch) followWaits(round stacks.Round) {
	if w.current != nil {
		w.current.stall.Add(round)
	}
	w.incomplete = slices.DeleteFunc(w.incomplete, func(o *openIncident) (done bool) {
		o.stall.Add(round)
		switch left := o.stall.Waiting(); {
		case left == 0:
			return w.saveAgain(o, w.run(), "the waits had ended", false)
		case round.Time-w.began(o) >= waiting.FullPatience:
			return w.saveAgain(o, w.run(), "the waits had still not ended", false)
		case left < o.waitingThen && round.Time-o.savedAt >= updateInterval:
			return w.saveAgain(o, w.run(), "some of the waits had ended", true)
		}
		return false
	})
}

// saveAgain saves an incident with all the rounds since its first save. It reports whether that was the last time.
func (w *Watch) saveAgain(o *openIncident, run stacks.Info, why string, goesOn bool) (done bool) {
	again := incident{run: run, rounds: o.onTime, again: true, goesOn: goesOn}
	later := w.past.since(o.onTimeEnd + 1)
	if later.shortened {
		again.run.Incidents = o.triggers
		again.lost(errors.New("its waits outlasted the memory that watch keeps samples in"))
		return true
	}
	again.rounds.segments = slices.Concat(o.onTime.segments, later.segments)
	w.save(o, again, w.past.latest, why)
	return !goesOn
}

// save hands an incident to the goroutine that writes its files.
func (w *Watch) save(o *openIncident, i incident, end time.Duration, why string) {
	o.savedAt, o.waitingThen = end, o.stall.Waiting()
	i.run.Incidents, i.run.Duration, i.run.Ended = slices.Clone(o.triggers), end, why
	i.commands, i.replay = o.commands, w.replay
	w.saving.Add(1)
	select {
	case w.unsaved <- i:
	default:
		w.saving.Done()
		i.lost(errors.New("the disk has not yet taken the incidents before it"))
	}
}

// forgetPast drops the rounds that no incident can need any more.
func (w *Watch) forgetPast() {
	needed := w.shownUpTo - w.options.Before // The next trigger may lie anywhere after the last round that the rules have seen.
	if w.current != nil {
		needed = min(needed, w.began(w.current)-w.options.Before)
	}
	for _, o := range w.incomplete {
		needed = min(needed, o.onTimeEnd)
	}
	w.past.forget(needed)
}
