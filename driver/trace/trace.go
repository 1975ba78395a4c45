package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/mi"
	"pmprof/stacks"
)

// Tracer takes a sample at every hit of a breakpoint.
type Tracer struct {
	session *session
	namer   namer
	options Options
	places  []*where
	modules moduleSet
	// placeOf holds the places by the numbers of their breakpoints.
	placeOf map[string]*where
	follower
	rounds   *queue[stacks.Round]
	threads  map[stacks.Thread]*stacks.Thread
	hits     int
	examined map[*module.Module]bool
	// unread holds why each capture could not be read, or "" once it could.
	unread map[string]string
}

// New checks the options, gdb and the target. It starts and stops nothing.
func New(target Target, o Options) (*Tracer, error) {
	places, err := o.places()
	if err != nil {
		return nil, err
	}
	tr := &Tracer{
		options: o, places: places, modules: newModuleSet(o.Modules), placeOf: map[string]*where{},
		rounds: newQueue[stacks.Round](), threads: map[stacks.Thread]*stacks.Thread{}, unread: map[string]string{},
		examined: map[*module.Module]bool{},
	}
	if tr.session, err = newSession(target, tr); err != nil {
		return nil, err
	}
	tr.session.info.Captures = o.Captures
	tr.namer = namer{session: tr.session, frames: map[frameKey]*stacks.Frame{}, answers: map[question]string{}, loops: map[*module.Site]bool{}}
	tr.follower = follower{namer: &tr.namer, emit: tr.emit, nests: map[*thread]*nest{}, helpers: map[string]bool{}}
	return tr, nil
}

// Info returns the run so far. Any goroutine may call it.
func (tr *Tracer) Info() stacks.Info { return tr.session.snapshot() }

// Run traces until all processes have exited, the context ends, or each returns an error. Call it
// once. Each hit is a round of one sample. A followed call arrives when it ends, with the time at
// which it began. No thread ever waits for each.
func (tr *Tracer) Run(ctx context.Context, each func(stacks.Round) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	done := make(chan error)
	go func() { done <- tr.session.run(ctx) }()
	var eachErr error
	deliver := func() {
		for round, ok := tr.rounds.take(); ok; round, ok = tr.rounds.take() {
			if eachErr == nil {
				eachErr = each(round)
			}
			if eachErr != nil {
				cancel(errors.New("of an error"))
			}
		}
	}
	for {
		select {
		case <-tr.rounds.ready:
			deliver()
		case err := <-done:
			deliver()
			if err = errors.Join(eachErr, err); err != nil {
				return err
			}
			return tr.review()
		}
	}
}

// review tells of what was asked for and never found. It is an error if no place was.
func (tr *Tracer) review() error {
	s := tr.session
	if !s.begun {
		return nil
	}
	tr.modules.noteUnseen(s)
	for _, name := range slices.Sorted(maps.Keys(tr.unread)) {
		if reason := tr.unread[name]; reason != "" {
			s.note("capture %s could never be read: %s", name, reason)
		}
	}
	var missing []error
	for _, w := range tr.places {
		placed := slices.ContainsFunc(w.numbers, func(number string) bool { _, ok := s.located[number]; return ok })
		switch {
		case !placed:
			missing = append(missing, fmt.Errorf("trace at %s: no program or library had it; check its spelling and that it has symbols, or try a /REGEX/", w.text))
		case !slices.ContainsFunc(w.numbers, func(number string) bool { return s.located[number] }):
			missing = append(missing, fmt.Errorf("trace at %s: the condition %q makes no sense there; check its names, and that the code has debug info", w.text, tr.options.If))
		}
	}
	if len(missing) == len(tr.places) && tr.hits == 0 {
		return errors.Join(missing...)
	}
	for _, err := range missing {
		s.note("%v", err)
	}
	return nil
}

// condition is the options of -break-insert that make gdb test Options.If.
func (tr *Tracer) condition() string {
	if tr.options.If == "" {
		return ""
	}
	// In brackets, an ending such as "thread 2" is not taken for an option of the breakpoint.
	return "--force-condition -c " + mi.Quote("("+tr.options.If+")") + " "
}

// prepare sets breakpoints while gdb knows no symbols. One that starts out pending is not
// disabled when a program lacks its function.
func (tr *Tracer) prepare() error {
	s := tr.session
	for _, w := range tr.places {
		if isPattern(w) {
			continue
		}
		number, err := tr.insert(w)
		if err != nil {
			return fmt.Errorf("trace at %s: %w", w.text, err)
		}
		tr.register(w, number)
	}
	if slices.ContainsFunc(tr.places, isPattern) {
		if err := s.stopAtLibraries(); err != nil {
			return err
		}
	}
	for _, name := range spawners {
		number, err := s.insert(atFunction(name))
		if err != nil {
			return err
		}
		tr.helpers[number] = false
	}
	if tr.options.Returns {
		if err := tr.watchJumps(); err != nil {
			return err
		}
	}
	return s.gdb.PrepareEvaluation()
}

func (tr *Tracer) insert(w *where) (number string, err error) {
	s := tr.session
	if w.probe == "" {
		return s.insert(tr.condition() + w.location)
	}
	// -break-insert crashes gdb when it is given a probe.
	if _, err := s.gdb.Run(gdb.Patience, gdb.CLI("break -probe-stap %s", w.probe)); err != nil {
		return "", err
	}
	reply, err := s.do("-data-evaluate-expression $bpnum")
	if number = reply.Str("value"); err == nil && tr.options.If != "" {
		_, err = s.do("-break-condition --force %s %s", number, mi.Quote("("+tr.options.If+")"))
	}
	return number, err
}

func (tr *Tracer) register(w *where, numbers ...string) {
	w.numbers = append(w.numbers, numbers...)
	for _, number := range numbers {
		tr.placeOf[number] = w
	}
}

func (tr *Tracer) plant(m *module.Module, _ bool) ([]string, error) {
	tr.noteIndirect(m)
	if !slices.ContainsFunc(tr.places, isPattern) || len(tr.options.Modules) > 0 && !tr.modules.has(m) || tr.full() {
		return nil, nil
	}
	file, err := openSymbols(m, tr.session.target.DebugDirs)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	symbols, _ := readSymbols(file)
	var all []string
	for _, w := range tr.places {
		if !isPattern(w) {
			continue
		}
		var names []string
		for _, s := range symbols {
			if w.pattern.MatchString(s.shortName()) {
				names = append(names, original(s.linkName), s.linkName)
			}
		}
		slices.Sort(names)
		numbers, err := tr.session.insertAll(m, tr.condition(), slices.Compact(names))
		tr.register(w, numbers...)
		if all = append(all, numbers...); err != nil {
			return all, err
		}
	}
	return all, nil
}

func (tr *Tracer) full() bool { return tr.options.MaxHits > 0 && tr.hits >= tr.options.MaxHits }

func (tr *Tracer) stopped(t *thread, stop event) error {
	tr.arrive(t, stop)
	var frames []frame
	w := tr.placeHit(t, stop)
	mayBeInHandler := t.repeats.last != 0 && tr.nests[t] == nil && !stop.because("function-finished")
	if w != nil || mayBeInHandler || tr.needsFrames(t) {
		var err error
		if frames, err = tr.namer.backtrace(t, stop); err != nil {
			return err
		}
		tr.dropLeft(t, frames, stop.at)
		if t.repeats.isRepeat(frames, w != nil) {
			w = nil
		}
	}
	if w != nil && tr.counts(t, w, frames) {
		tr.hit(t, w, frames, stop)
	}
	err := tr.depart(t, frames, stop)
	tr.endIfFull()
	return err
}

func (tr *Tracer) left(t *thread, at time.Time) {
	tr.abandon(t, at)
	tr.endIfFull()
}

func (tr *Tracer) endIfFull() {
	if tr.full() && len(tr.nests) == 0 {
		tr.session.end("the last hit was taken")
	}
}

// placeHit returns the place whose breakpoint stopped the thread, if one did.
func (tr *Tracer) placeHit(t *thread, stop event) *where {
	if !stop.because("breakpoint-hit") || t.repeats.unmoved(stop) || tr.full() {
		return nil
	}
	number := stop.Str("bkptno")
	if _, ours := tr.helpers[number]; ours { // of breakpoints at one address, gdb names only the oldest
		name := stop.Get("frame").Str("func")
		for _, w := range tr.places {
			if isPattern(w) && w.pattern.MatchString(name) && len(tr.options.Modules) == 0 && tr.options.If == "" {
				return w
			}
		}
	}
	return tr.placeOf[number]
}

// counts says whether a stop at a place's breakpoint is a hit.
func (tr *Tracer) counts(t *thread, w *where, frames []frame) bool {
	if w.entry && (tr.isLooping(t, frames) || tr.namer.leafIs(t, frames, "part")) {
		return false // the rest of a call whose start was hit already
	}
	if tr.options.If == "" {
		return true
	}
	// gdb also stops when it cannot evaluate the condition.
	if _, err := tr.session.gdb.Evaluate(gdb.Patience, t.id, 0, "!("+tr.options.If+")"); err != nil {
		tr.session.note("hits in %s were not counted where the condition could not be evaluated", cmp.Or(frames[0].Name, w.text))
		return false
	}
	return true
}

func (tr *Tracer) hit(t *thread, w *where, frames []frame, stop event) {
	stack, complete := tr.namer.stack(t, frames)
	sample := stacks.Sample{Thread: tr.describe(t), Stack: stack, State: stacks.Running, Count: 1, Vars: tr.capture(t, frames)}
	tr.hits++
	tr.session.update(func(info *stacks.Info) {
		info.Rounds, info.Samples = tr.hits, tr.hits
		if !complete {
			info.Truncated++
		}
	})
	if tr.full() {
		tr.session.remove(slices.Collect(maps.Keys(tr.placeOf)))
	}
	if w.entry && frames[0].Inlined {
		tr.session.note("%s was hit where it is inlined: such hits have no return, and the optimizer may have merged or repeated them", frames[0].Name)
	}
	if frames[0].site != nil {
		tr.noteIndirect(frames[0].site.Module)
	}
	if w.entry && tr.options.Returns && tr.enter(t, frames, sample) {
		return
	}
	tr.emit(sample, stop.at)
	if w.entry && !tr.full() && !frames[0].Inlined && tr.namer.loopsToLeaf(t, frames) {
		tr.enter(t, frames, stacks.Sample{})
	}
}

// noteIndirect warns of places that a module has as an ifunc, where gdb may break in the code that
// picks the function, and not in the function.
func (tr *Tracer) noteIndirect(m *module.Module) {
	if m == nil || tr.examined[m] {
		return
	}
	tr.examined[m] = true
	for _, name := range indirectFunctions(m) {
		if slices.Contains(tr.options.At, name) {
			tr.session.note("%s is picked at run time (an ifunc), so its count may be wrong; trace its variants, as with /^__%[1]s_/", name)
		}
	}
}

func (tr *Tracer) emit(sample stacks.Sample, at time.Time) {
	tr.rounds.put(stacks.Round{Time: at.Sub(tr.session.info.Start), Samples: []stacks.Sample{sample}})
}

func (tr *Tracer) describe(t *thread) *stacks.Thread {
	now := stacks.Thread{PID: t.process.PID, TID: t.tid, Name: nameOf(t.tid), Process: t.process.Name}
	if tr.threads[now] == nil {
		tr.threads[now] = &now
	}
	return tr.threads[now]
}

func (tr *Tracer) capture(t *thread, frames []frame) map[string]string {
	if len(tr.options.Captures) == 0 {
		return nil
	}
	listed := make([]gdb.Frame, len(frames))
	for i, f := range frames {
		listed[i] = f.Frame
	}
	// Should gdb have ended, the next command says so.
	captured, _ := tr.session.gdb.Capture(time.Now().Add(gdb.Patience), t.id, listed, tr.options.Captures)
	for name, reason := range captured.Reasons {
		if _, tried := tr.unread[name]; !tried {
			tr.unread[name] = reason
		}
	}
	for name := range captured.Values {
		tr.unread[name] = ""
	}
	return captured.Values
}
