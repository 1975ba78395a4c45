// Package watch keeps the recent past of a run in memory, and saves it as an incident when
// something happens.
package watch

import (
	"errors"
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
}

const (
	// maxMarks bounds the triggers that one incident notes, and maxReason the bytes of each reason.
	maxMarks  = 20
	maxReason = 200
	// maxUnsaved bounds the incidents that wait for a slow disk.
	maxUnsaved    = 2
	notesInterval = 5 * time.Second
)

// Watch is a pipeline.Watcher. The pipeline's goroutine uses it, but for Trigger.
type Watch struct {
	options  Options
	folder   *folder
	triggers *triggers
	run      func() stacks.Info
	// start is when the run began. It is zero before the first round.
	start time.Time
	// notes are those that have been logged, and nextNotes is when to look for more.
	notes     []string
	nextNotes time.Duration

	// The rounds as they were sampled become the recording, and those after the stages the page.
	sampled, shown past
	// marks are the triggers of the incident that is under way, if one is. The first began it.
	marks []stacks.Incident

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
	w.sampled.room, w.shown.room = maxPastBytes, maxPastBytes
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

// Sinks returns the sinks for the rounds before and after the stages, given the info of the run so far.
func (w *Watch) Sinks(run func() stacks.Info) (sampled, shown pipeline.Sink) {
	w.run = run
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
	s.triggers.judge(round)
	return s.keep(&s.sampled, round)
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

// Finish saves the incident that is under way, with as much as there is of its time after.
func (s sampledSink) Finish(run stacks.Info) func() error {
	s.mark(s.triggers.takePosted(time.Now()), run.Start.Add(run.Duration))
	if len(s.marks) > 0 && !s.start.IsZero() {
		s.endIncident(run, run.Duration, run.Ended)
	}
	return func() error { return nil }
}

func (sampledSink) Abort() {}

// shownSink sees each round after the rules, and so when all its triggers are known.
type shownSink struct{ *Watch }

func (s shownSink) Add(round stacks.Round) error {
	err := s.keep(&s.shown, round)
	now := s.start.Add(round.Time)
	s.mark(s.triggers.fired(now), now)
	if len(s.marks) > 0 && !now.Before(s.marks[0].Time.Add(s.options.After)) {
		s.endIncident(s.run(), round.Time, "the incident was over")
	}
	return err
}

func (shownSink) Finish(stacks.Info) func() error { return func() error { return nil } }
func (shownSink) Abort()                          {}

// keep adds a round to a past, which forgets what no incident can need any more.
func (w *Watch) keep(p *past, round stacks.Round) error {
	earliestTrigger := p.latest // the next one may lie anywhere after the round before this
	if len(w.marks) > 0 {
		earliestTrigger = w.marks[0].Time.Sub(w.start)
	}
	p.forget(earliestTrigger - w.options.Before)
	return p.add(round, w.run)
}

// mark notes triggers. One that was posted before the first round or after the last is moved there.
func (w *Watch) mark(triggers []stacks.Incident, latest time.Time) {
	for _, trigger := range triggers[:min(len(triggers), maxMarks-len(w.marks))] {
		trigger.Time = w.start.Add(max(0, min(trigger.Time.Sub(w.start), latest.Sub(w.start))))
		w.marks = append(w.marks, trigger)
	}
}

// endIncident hands the incident that is under way to the goroutine that saves it.
func (w *Watch) endIncident(run stacks.Info, end time.Duration, why string) {
	from := w.marks[0].Time.Sub(run.Start) - w.options.Before
	over := incident{run: run, sampled: w.sampled.since(from), shown: w.shown.since(from)}
	over.run.Incidents, over.run.Duration, over.run.Ended = w.marks, end, why
	w.marks = nil
	w.saving.Add(1)
	select {
	case w.unsaved <- over:
	default:
		w.saving.Done()
		over.lost(errors.New("the disk has not yet taken the incidents before it"))
	}
}
