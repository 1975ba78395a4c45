package capture

// This file serves uprobes. A hit has no second try, so what its copy must hold is worked out before the first one.

import (
	"errors"
	"slices"
	"strings"

	"pmprof/driver/internal/capture/bytecode"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/gdb/offline"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// PlanAt returns the plan for a thread that is at a site, and says whether that is sure to serve all captures.
// It is not if the function of one may be a caller, or if an address depends on an index.
func (c *Capturer) PlanAt(process *walk.Process, site *module.Site) (plan readplan.Plan, sure bool) {
	l := c.layoutOf(process)
	globals, here := c.compileGlobals(l), c.compileAt(l, site)
	var tracer bytecode.Tracer
	var planned []*program
	for i, capture := range c.captures {
		p := here.of(i)
		if isGlobal(capture) {
			p = globals.of(i)
		}
		// A library that is loaded later may bring a symbol that is missing now.
		if p == nil || p.untranslated != "" || strings.Contains(strings.ToLower(p.missing), "symbol") {
			continue
		}
		p.trace(&tracer)
		planned = append(planned, p)
	}
	plan = tracer.Plan()
	sure = len(planned) == len(c.captures) && !slices.ContainsFunc(planned, func(p *program) bool { return !serves(plan, p) })
	return plan[:min(len(plan), readplan.MaxChains)], sure
}

// serves tries whether a plan reads all that a program needs, on made-up threads.
func serves(plan readplan.Plan, p *program) bool {
	const tries = 4
	result := readplan.NewResult()
	for seed := range uint64(tries) {
		f := newProbe(0, seed, nil).frame()
		result.Run(plan, &f.Registers, f.ThreadPointer, source{f})
		f.Memory = &walk.Copy{Planned: result.Memory}
		_, err := p.fetch(f)
		if _, lacks := errors.AsType[bytecode.MemoryError](err); lacks {
			return false
		}
	}
	return true
}

// source gives a frame's memory to a plan.
type source struct{ frame *bytecode.Frame }

func (s source) Read(address uint64, into []byte) int {
	if s.frame.Read(address, into) != nil {
		return 0
	}
	return len(into)
}

// Condition is an expression that must hold at one address.
type Condition struct {
	// Code gives 0 if it does not hold. It is nil if only gdb can tell.
	Code bytecode.Code
	// capture asks gdb for 1 or 0.
	capture stacks.Capture
}

// ErrSenseless says that a condition names something that does not exist at an address.
var ErrSenseless = errors.New("the condition makes no sense")

// Condition compiles an expression for an address of a process. function is the one, among those that are
// inlined there, whose variables it sees. That may be "".
func (c *Capturer) Condition(process *walk.Process, pc uint64, function, expression string) (*Condition, error) {
	condition := &Condition{capture: stacks.Capture{Name: "if", Function: function, Expression: "!!(" + expression + ")"}}
	var p *program
	alive := c.withGDB(process.Mappings(), func(evaluator *offline.Evaluator) {
		p = compile(evaluator, process.Mappings(), pc, condition.capture)
	})
	switch {
	case !alive:
		return nil, errors.New(gdbFailed)
	case p != nil && p.missing != "":
		return nil, ErrSenseless
	case p != nil && p.untranslated == "" && p.pointsTo() == 0:
		condition.Code = p.value
	}
	return condition, nil
}

// Holds has gdb evaluate a condition, for a thread that has stood still since its copy was made.
func (c *Capturer) Holds(condition *Condition, process *walk.Process, copied walk.Copy) (holds, evaluated bool) {
	const maxInlined = 256
	memory := &memoryForGDB{memory: &liveMemory{space: process.Space, bringsIn: true, recorded: slices.Clone(copied.Memory)}}
	defer memory.close()
	var value string
	c.withGDB(process.Mappings(), func(evaluator *offline.Evaluator) {
		evaluator.Show(memory.view(copied.Registers))
		value, evaluated = evaluator.Capture(gdb.Patience, maxInlined, []stacks.Capture{condition.capture}).Values["if"]
	})
	return value == "1" || value == "true", evaluated
}

// FormatResult returns the value that a function has returned in a register, as gdb would print it. The
// copy holds the text that the value points to, if it is a C string.
func FormatResult(t gdb.Type, register uint64, copied walk.Copy) string {
	p := &program{Type: t, value: bytecode.Constant(register)}
	value, err := p.fetch(&leafOf(copied).Frame)
	if t.Kind == gdb.TextPointer && err != nil { // It points at no text.
		p.Kind = gdb.Pointer
		value.number = register
	}
	text, formatted := p.format(value)
	if !formatted && t.Kind == gdb.Enumeration {
		p.Kind = gdb.Integer
		text, _ = p.format(value)
	}
	return text
}
