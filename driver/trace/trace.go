package trace

import (
	"cmp"
	"context"
	"debug/dwarf"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/mi"
	"pmprof/stacks"
	"pmprof/stacks/linkname"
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
	indirect map[*module.Module][]indirect
	// countable holds the verdicts on inlined copies, and debugInfo what they were drawn from.
	countable map[*module.Site]bool
	debugInfo map[*module.Module]*dwarf.Data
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
		indirect: map[*module.Module][]indirect{}, countable: map[*module.Site]bool{}, debugInfo: map[*module.Module]*dwarf.Data{},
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
// which it began. No thread ever waits for each, so the run ends when 100,000 hits do.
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
	if slices.ContainsFunc(tr.places, isEntry) {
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
	number = reply.Str("value")
	if err == nil && tr.options.If != "" {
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
	if !slices.ContainsFunc(tr.places, isEntry) || tr.full() {
		return nil, nil
	}
	source, done := openSymbols(m, tr.session.target.DebugDirs)
	defer done()
	symbols, resolvers, stripped := readSymbols(source.ELF())
	if stripped { // a variant that is exported would hide that the others are not
		tr.indirect[m] = readIndirect(m, nil, resolvers)
	} else {
		tr.indirect[m] = readIndirect(m, symbols, resolvers)
	}
	var all []string
	for _, w := range tr.places {
		if isPattern(w) && len(tr.options.Modules) > 0 && !tr.modules.has(m) {
			continue
		}
		names := tr.indirectNames(w, m)
		for _, s := range symbols {
			// Without debug info, gdb knows a function of Rust's v0 mangling only with the hash of its crate.
			hashed := strings.HasPrefix(s.linkName, "_R") && !source.HasDebugInfo()
			if (isPattern(w) || hashed) && w.means(s) {
				names = append(names, linkname.Original(s.linkName), s.linkName)
			}
		}
		slices.Sort(names)
		numbers, err := tr.session.insertAll(m, tr.condition(), slices.Compact(names))
		tr.register(w, numbers...)
		all = append(all, numbers...)
		if err != nil {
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
	if w != nil {
		tr.hitAll(t, w, frames, stop)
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

// hitAll takes the hits of a stop. It has several if a traced function begins with the inlined copy
// of another, though gdb names only one breakpoint.
func (tr *Tracer) hitAll(t *thread, named *where, frames []frame, stop event) {
	places := map[int]*where{}
	for level := 0; level < len(frames) && frames[0].Inlined && (level == 0 || frames[level-1].Inlined); level++ {
		if w := tr.placeOf[tr.session.numberOf(frames[level])]; w != nil {
			places[level] = w
		}
	}
	if len(places) < 2 {
		places = map[int]*where{0: named}
	}
	for _, level := range slices.Backward(slices.Sorted(maps.Keys(places))) {
		if w := places[level]; !tr.full() && tr.counts(t, w, frames[level:]) && tr.holds(t, w, frames[level], len(places) > 1) {
			tr.hit(t, w, frames[level:], tr.capture(t, frames), stop)
		}
	}
}

// counts says whether a stop at a place's breakpoint is a hit, but for the condition.
func (tr *Tracer) counts(t *thread, w *where, frames []frame) bool {
	if w.entry && (tr.isLooping(t, frames) || tr.namer.leafIs(t, frames, "part")) {
		return false // the rest of a call whose start was hit already
	}
	if w.entry && tr.isDetour(t, w, frames) {
		return false
	}
	if w.entry && frames[0].Inlined && !tr.isCountable(t, frames) {
		tr.session.note("the copy of %s that is inlined in %s was not counted: its first instruction does not run once for each call", frames[0].Name, frames[1].Name)
		return false
	}
	return true
}

// holds says whether the condition is true. gdb also stops when it cannot evaluate it, and at a
// shared address when it is true for another function.
func (tr *Tracer) holds(t *thread, w *where, f frame, shared bool) bool {
	if tr.options.If == "" {
		return true
	}
	fails, err := tr.session.gdb.Evaluate(gdb.Patience, t.id, f.level, "!("+tr.options.If+")")
	if err != nil {
		tr.session.note("hits in %s were not counted where the condition could not be evaluated", cmp.Or(f.Name, w.text))
	}
	return err == nil && (!shared || fails == "0" || fails == "false")
}

func (tr *Tracer) hit(t *thread, w *where, frames []frame, vars map[string]string, stop event) {
	stack, complete := tr.namer.stack(t, frames)
	sample := stacks.Sample{Thread: tr.describe(t), Stack: stack, Activity: stacks.RunningActivity, Count: 1, Vars: vars}
	tr.hits++
	tr.session.update(func(info *stacks.Info) {
		info.Rounds = tr.hits
		info.Samples = tr.hits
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
	if w.entry && tr.options.Returns && tr.enter(t, frames, sample) {
		return
	}
	tr.emit(sample, stop.at)
	if w.entry && !tr.full() && !frames[0].Inlined && tr.namer.loopsToLeaf(t, frames) {
		tr.enter(t, frames, stacks.Sample{})
	}
}

func (tr *Tracer) emit(sample stacks.Sample, at time.Time) {
	tr.rounds.put(stacks.Round{Time: at.Sub(tr.session.info.Start), Samples: []stacks.Sample{sample}})
	tr.session.endIfBehind(tr.rounds.length(), "hits waited for rules or the output")
}

func (tr *Tracer) describe(t *thread) *stacks.Thread {
	now := stacks.Thread{PID: t.process.PID, TID: t.tid, Name: nameOf(t.tid), Process: t.process.Name}
	if tr.threads[now] == nil {
		if len(tr.threads) >= maxCached {
			clear(tr.threads)
		}
		tr.threads[now] = &now
	}
	return tr.threads[now]
}

func (tr *Tracer) capture(t *thread, frames []frame) map[string]string {
	if len(tr.options.Captures) == 0 {
		return nil
	}
	// Should gdb have ended, the next command says so.
	captured, _ := tr.session.gdb.Capture(time.Now().Add(gdb.Patience), t.id, withoutLevels(frames), tr.options.Captures)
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
