// Package watch keeps the recent past of a run in memory, and saves it as an incident when
// something happens.
package watch

import (
	"regexp"
	"slices"
	"sync"
	"time"

	"pmprof/internal/message"
	"pmprof/internal/pipeline"
	"pmprof/stacks"
)

// Options are the flags of pmprof watch.
type Options struct {
	// Dir is the folder of the incidents. Keep is how many may be there, or 0 for any number.
	Dir  string
	Keep int
	// When is a Lua expression over a round's counts, which must hold for the time For. It may be "".
	When string
	For  time.Duration
	// Before and After are how much is saved on each side of a trigger.
	Before, After time.Duration
	// Exec is a script for the shell, which runs at each trigger. It may be "".
	Exec string
}

const (
	// maxUnsaved bounds the incidents that wait for a slow disk. One round can complete all that are incomplete.
	maxUnsaved    = maxIncomplete + 2
	notesInterval = 5 * time.Second
)

// Watch is a pipeline.Watcher. The pipeline's goroutine uses it, but for Trigger.
type Watch struct {
	options  Options
	folder   *folder
	triggers *triggers
	run      func() stacks.Info
	replay   pipeline.Replayer
	// start is when the run began. It is zero before the first round.
	start time.Time
	ended bool
	// notes are those that have been logged, and nextNotes is when to look for more.
	notes     []string
	nextNotes time.Duration

	past past
	// latest is the samples of the latest round.
	latest []stacks.Sample
	// shownUpTo is the time of the latest round that the rules have seen. It lags while rounds wait for their wakers.
	shownUpTo time.Duration

	// current is the incident that has not been saved yet, or nil. Those in incomplete have been, but their waits go on.
	current    *openIncident
	incomplete []*openIncident

	unsaved chan incident
	// saving counts the incidents that are neither saved nor lost yet.
	saving sync.WaitGroup
}

// Open checks the condition and the folder. Close the watch afterwards.
func (o Options) Open() (*Watch, error) {
	switch {
	case o.Keep < 0:
		return nil, message.Misuse("--keep %d: give a number of incidents, or 0 to keep all", o.Keep)
	case o.For > 0 && o.When == "":
		return nil, message.Misuse("--for is how long --when must hold; give that too")
	}
	triggers, err := newTriggers(o.When, o.For)
	if err != nil {
		return nil, err
	}
	w := &Watch{options: o, folder: newFolder(o.Dir, o.Keep), triggers: triggers, unsaved: make(chan incident, maxUnsaved)}
	w.past.room = maxPastBytes
	if err := w.folder.prepare(); err != nil {
		triggers.close()
		return nil, err
	}
	go func() {
		for each := range w.unsaved {
			w.folder.save(each)
			w.saving.Done()
		}
	}()
	return w, nil
}

// Trigger starts an incident now, or marks this moment in the one that is under way. Any goroutine may call it.
func (w *Watch) Trigger(reason string) { w.triggers.post(reason) }

// Exited is Trigger for the end of a process.
func (w *Watch) Exited(p stacks.Process) { w.Trigger(exitReason(p)) }

// RuleTriggered notes that a rule has called trigger in the current round.
func (w *Watch) RuleTriggered(reason string) { w.triggers.ruleCalled(reason) }

// Sinks returns the sinks for the rounds before and after the stages.
func (w *Watch) Sinks(run func() stacks.Info, replay pipeline.Replayer) (sampled, shown pipeline.Sink) {
	w.run, w.replay = run, replay
	return sampledSink{w}, shownSink{w}
}

// Close returns when all incidents are saved.
func (w *Watch) Close() {
	close(w.unsaved)
	w.saving.Wait()
	w.triggers.close()
}

// sampledSink is the first to see each round.
type sampledSink struct{ *Watch }

func (s sampledSink) Add(round stacks.Round) error {
	if s.start.IsZero() {
		s.start = s.run().Start
		message.Warnf("watching; incidents go to %s", s.options.Dir)
	}
	if round.Time >= s.nextNotes {
		s.nextNotes = round.Time + notesInterval
		s.logNewNotes()
	}
	s.forgetPast()
	err := s.past.add(round, s.run)
	s.latest = append(s.latest[:0], round.Samples...)
	s.followWaits(round)
	s.mark(s.triggers.firedBy(round, s.start.Add(round.Time)), round.Time)
	return err
}

// logNewNotes tells the run's warnings as they come, since its summary may be weeks away.
func (w *Watch) logNewNotes() {
	known := w.notes
	w.notes = nil
	for _, note := range w.run().Notes {
		wording := numbers.ReplaceAllString(note, "") // a note whose count has grown is not new
		if !slices.Contains(known, wording) {
			message.Warnf("%s", note)
		}
		w.notes = append(w.notes, wording)
	}
}

var numbers = regexp.MustCompile(`[\d.]+`)

// Finish saves the open incidents, with as much as there is of them.
func (s sampledSink) Finish(run stacks.Info) func() error {
	s.ended = true
	for _, o := range s.incomplete {
		if s.past.latest > o.savedAt {
			s.saveAgain(o, run, run.Ended, false)
		}
	}
	if !s.start.IsZero() {
		s.mark(s.triggers.takePosted(time.Now()), run.Duration)
	}
	if s.current != nil {
		s.saveCurrent(run, run.Duration, run.Ended)
	}
	return func() error { return nil }
}

func (sampledSink) Abort() {}

// shownSink sees each round after the rules, and so when all its triggers are known.
type shownSink struct{ *Watch }

func (s shownSink) Add(round stacks.Round) error {
	s.shownUpTo = round.Time
	s.mark(s.triggers.firedByRules(s.start.Add(round.Time)), round.Time)
	if s.current != nil && round.Time >= s.began(s.current)+s.options.After {
		s.saveCurrent(s.run(), s.past.latest, "the time of --after was over")
	}
	return nil
}

func (shownSink) Finish(stacks.Info) func() error { return func() error { return nil } }
func (shownSink) Abort()                          {}
