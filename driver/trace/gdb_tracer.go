package trace

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/mi"
	"pmprof/driver/trace/internal/code"
	"pmprof/stacks"
)

// gdbTracer catches a Tracer's hits with gdb's breakpoints.
type gdbTracer struct {
	*Tracer
	*session
	// placeOf holds the places by the numbers of their breakpoints, and firstOf the breakpoint at each
	// place's own location.
	placeOf map[string]*place
	firstOf map[*place]string
	// helpers holds the numbers of the breakpoints that the user did not ask for. It is true for a longjmp.
	helpers map[string]bool
	// numberAt holds the number of the breakpoint at each location.
	numberAt map[functionAt]string
	answers  stacks.Cache[question, string]
	delay    delay
}

// functionAt is one of the functions that are inlined at an address, or the one that they are in.
type functionAt struct {
	address   uint64
	shortName string
}

func newGDBTracer(tr *Tracer) *session {
	g := &gdbTracer{
		Tracer: tr, placeOf: map[string]*place{}, firstOf: map[*place]string{},
		helpers: map[string]bool{}, numberAt: map[functionAt]string{},
	}
	g.session = newSession(tr.run, g)
	return g.session
}

// condition returns the options of -break-insert that make gdb test Options.If.
func (g *gdbTracer) condition() string {
	if g.options.If == "" {
		return ""
	}
	// In brackets, an ending such as "thread 2" is not taken for an option of the breakpoint.
	return "--force-condition -c " + mi.Quote("("+g.options.If+")") + " "
}

// prepare sets breakpoints while gdb knows no symbols. A breakpoint that starts out pending is not
// disabled when a program lacks its function.
func (g *gdbTracer) prepare() error {
	for _, p := range g.places {
		if p.isPattern() {
			continue
		}
		number, err := g.insertPlace(p)
		if err != nil {
			return fmt.Errorf("trace at %s: %w", p.text, err)
		}
		g.placeOf[number] = p
		g.firstOf[p] = number
	}
	helpers := spawners
	if g.options.Returns {
		helpers = slices.Concat(spawners, longjmps, catchers)
	}
	for _, name := range helpers {
		location := atFunction(name)
		if strings.HasPrefix(name, "__rust") { // Its namespace depends on the compiler.
			location = "--function " + name
		}
		number, err := g.insert(location)
		if err != nil {
			return err
		}
		g.helpers[number] = slices.Contains(longjmps, name)
	}
	if slices.ContainsFunc(g.places, (*place).isEntry) {
		if err := g.stopAtLibraries(); err != nil {
			return err
		}
	}
	return g.gdb.PrepareEvaluation()
}

func (g *gdbTracer) insertPlace(p *place) (number string, err error) {
	if p.usdt == "" {
		return g.insert(g.condition() + p.location)
	}
	// -break-insert crashes gdb when it is given a probe.
	if _, err := g.gdb.Run(gdb.Patience, gdb.CLI("break -probe-stap %s", p.usdt)); err != nil {
		return "", err
	}
	reply, err := g.do("-data-evaluate-expression $bpnum")
	number = reply.Str("value")
	if err == nil && g.options.If != "" {
		_, err = g.do("-break-condition --force %s %s", number, mi.Quote("("+g.options.If+")"))
	}
	return number, err
}

func (g *gdbTracer) addModule(m *module.Module, _ bool) (numbers []string, err error) {
	for _, p := range g.places {
		if !p.entry || g.full() {
			continue
		}
		file := g.file(m)
		if slices.ContainsFunc(file.IFuncs, func(f code.IFunc) bool { return !p.isPattern() && p.means(f.Resolver) }) {
			g.dropResolverBreakpoint(g.firstOf[p])
		}
		err := g.insertAll(m, g.condition(), g.namesIn(p, file), func(breakpoint mi.Value) {
			numbers = append(numbers, breakpoint.Str("number"))
			g.placeOf[breakpoint.Str("number")] = p
			g.located(breakpoint)
		})
		if err != nil {
			return numbers, err
		}
	}
	return numbers, nil
}

// dropResolverBreakpoint removes a breakpoint that gdb has put in an ifunc's resolver. gdb would follow the
// resolver in one process only, and fails an assertion if there are two. The breakpoint stays if it also
// serves ordinary functions of that name.
func (g *gdbTracer) dropResolverBreakpoint(number string) {
	reply, _ := g.do("-break-info %s", number)
	for _, breakpoint := range reply.Get("BreakpointTable").Get("body").Items {
		if strings.Contains(breakpoint.Str("type"), "IFUNC") {
			g.remove([]string{number})
		}
	}
}

func (g *gdbTracer) located(breakpoint mi.Value) {
	number := breakpoint.Str("number")
	p := g.placeOf[number]
	if p == nil {
		return
	}
	for _, location := range gdb.Locations(breakpoint) {
		p.found = true
		function := stacks.Frame{Name: location.Str("func")}
		// A capital N marks a location where the condition makes no sense.
		if !strings.HasPrefix(location.Str("enabled"), "N") {
			p.usable = true
			g.numberAt[functionAt{location.Uint("addr"), function.ShortName()}] = number
		} else if function.Name != "" {
			g.noteSenselessCondition(function.Name)
		}
	}
}

func (g *gdbTracer) threadStopped(t *thread, stop event) error {
	t.tracer = g.Tracer
	g.checkReturn(t, stop)
	var frames []gdb.Frame
	p := g.placeHit(t, stop)
	mayBeInHandler := t.repeats.lastHit != 0 && len(t.calls) == 0 && !stop.because("function-finished")
	if p != nil || mayBeInHandler || len(t.calls) > 0 && t.longjmpFrom == 0 {
		var err error
		if frames, err = g.backtrace(t, stop); err != nil {
			return err
		}
		g.abandonLeftCalls(t, frames, stop.at)
		if t.repeats.isRepeat(frames, p != nil) {
			p = nil
		}
	}
	if p != nil {
		g.takeHits(t, p, frames, stop)
	}
	err := g.resumeToReturn(t, frames, stop)
	g.stopIfFull()
	return err
}

func (g *gdbTracer) threadLost(t *thread, at time.Time) {
	t.abandon(0, at)
	t.longjmpFrom = 0
	g.stopIfFull()
}

// placeHit returns the place whose breakpoint stopped the thread, or nil.
func (g *gdbTracer) placeHit(t *thread, stop event) *place {
	if !stop.because("breakpoint-hit") || t.repeats.unmoved(stop) || g.full() {
		return nil
	}
	number := stop.Str("bkptno")
	if _, isHelper := g.helpers[number]; isHelper { // Of several breakpoints at one address, gdb names only the oldest.
		name := stop.Get("frame").Str("func")
		for _, p := range g.places {
			if p.isPattern() && p.pattern.MatchString(name) && len(g.options.Modules) == 0 && g.options.If == "" {
				return p
			}
		}
	}
	return g.placeOf[number]
}

// takeHits takes the hits of a stop. There are several if a traced function begins with the inlined copy
// of another, though gdb names only one breakpoint.
func (g *gdbTracer) takeHits(t *thread, named *place, frames []gdb.Frame, stop event) {
	byLevel := map[int]*place{}
	for level := 0; level < len(frames) && frames[0].Inlined && (level == 0 || frames[level-1].Inlined); level++ {
		if p := g.placeOf[g.numberAt[functionAt{frames[level].Address, frames[level].ShortName()}]]; p != nil {
			byLevel[level] = p
		}
	}
	if len(byLevel) < 2 {
		byLevel = map[int]*place{0: named}
	}
	for _, level := range slices.Backward(slices.Sorted(maps.Keys(byLevel))) {
		p := byLevel[level]
		if g.full() || p.entry && g.isLooping(t, frames, level) || !g.counts(p, t.inferior.process, frames[level:]) {
			continue
		}
		if g.conditionHolds(t, cmp.Or(frames[level].Name, p.text), level, len(byLevel) > 1) {
			g.takeHit(t, p, frames, level, stop.at)
		}
	}
}

// conditionHolds checks the condition again. gdb also stops when it cannot evaluate it, and at a
// shared address when it is true for another function.
func (g *gdbTracer) conditionHolds(t *thread, function string, level int, shared bool) bool {
	if g.options.If == "" {
		return true
	}
	fails, err := g.gdb.Evaluate(gdb.Patience, t.id, level, "!("+g.options.If+")")
	if err != nil {
		g.noteFailedCondition(function)
	}
	return err == nil && (!shared || fails == "0" || fails == "false")
}

func (g *gdbTracer) takeHit(t *thread, p *place, frames []gdb.Frame, level int, at time.Time) {
	h := g.take(stacks.Thread{PID: t.inferior.PID, TID: t.tid, Name: nameOf(t.tid), Process: t.inferior.Name}, at)
	h.Stack = g.stackOf(t, frames[level:])
	if len(g.options.Captures) > 0 {
		captured, _ := t.inferior.captures.Read(g.capturer, g.spaceOf(t), g.gdb, t.id, frames, gdb.Patience)
		h.Vars = captured.Finish()
	}
	if g.full() {
		g.remove(slices.Collect(maps.Keys(g.placeOf)))
	}
	if p.entry && g.options.Returns && g.openCall(t, frames, level, h) {
		return
	}
	g.emit(h)
	if p.entry && !g.full() && g.isLoopHead(frames[level].Site) {
		g.openCall(t, frames, level, nil)
	}
}
