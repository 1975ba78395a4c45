package capture

import (
	"errors"
	"fmt"
	"strings"

	"pmprof/driver/internal/capture/bytecode"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/gdb/offline"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/stub"
	"pmprof/driver/mi"
	"pmprof/stacks"
)

// gdb takes milliseconds to evaluate an expression, which is too long for each sample. So it is asked to translate the
// expression into bytecode, with "maint agent-eval", while the stub shows it a made-up thread at the address in question.

// compiler has gdb translate one capture for one address of a process.
type compiler struct {
	evaluator *offline.Evaluator
	mappings  []*module.Mapping
	pc        uint64
	// scope is the frame of the capture's function.
	scope gdb.Scope
	// bound holds the names that are replaced before a translation. corrected holds those among them for which
	// gdb's own evaluation would be wrong too, such as thread-local variables.
	bound, corrected bindings
	// carriers counts the convenience variables ($pmprof1 and so on) that were made to carry the types of such names.
	carriers int
}

// noValue is the reason why not even gdb could get a value.
type noValue string

func (n noValue) Error() string { return string(n) }

// compile returns nil if the capture's function is not at the address, which is 0 for a capture without one.
func compile(evaluator *offline.Evaluator, mappings []*module.Mapping, pc uint64, capture stacks.Capture) *program {
	c := &compiler{evaluator: evaluator, mappings: mappings, pc: pc}
	c.showBlank()
	scope, found := evaluator.ScopeAt(pc, capture)
	if !found {
		return nil
	}
	c.scope = scope
	p, err := c.compile(capture.Expression)
	switch _, never := errors.AsType[noValue](err); {
	case err == nil:
		return p
	case never || len(c.corrected) > 0:
		return &program{missing: message(err)}
	}
	if _, refusal := scope.Evaluate(capture.Expression); refusal != nil && strings.Contains(message(refusal), "Cannot call functions") {
		return &program{missing: message(refusal)}
	}
	return &program{untranslated: message(err), clobberedByCalls: gdb.NamesScratchRegister(capture.Expression)}
}

// compileAtEntry compiles a capture for the first instruction of its function. It returns nil if gdb does not find that.
func compileAtEntry(evaluator *offline.Evaluator, mappings []*module.Mapping, capture stacks.Capture) *program {
	c := &compiler{evaluator: evaluator}
	c.showBlank()
	nowhere, _ := evaluator.ScopeAt(0, stacks.Capture{})
	entry, found := nowhere.EntryOf(capture.Function)
	if !found {
		return nil
	}
	return compile(evaluator, mappings, entry, capture)
}

// message returns gdb's own words for a refusal.
func message(err error) string {
	if refusal, refused := errors.AsType[*mi.Error](err); refused {
		return refusal.Message
	}
	return err.Error()
}

// showBlank shows gdb a thread with empty memory, for questions about names and types. gdb reads memory even for
// those: for a thread-local variable it looks for the loader's list of libraries, and must find none.
func (c *compiler) showBlank() {
	c.evaluator.Show(stub.View{Registers: newProbe(c.pc, 0, nil).registers, Read: func(_ uint64, into []byte) int { return len(into) }})
}

func (c *compiler) show(seed uint64, files []*module.Mapping) *probe {
	p := newProbe(c.pc, seed, files)
	c.evaluator.Show(p.view())
	return p
}

func (c *compiler) compile(expression string) (p *program, err error) {
	p = &program{}
	if p.Type, err = c.scope.Describe(expression); err != nil {
		if _, unknown := c.scope.Ask("whatis " + expression); unknown != nil {
			return nil, noValue(message(unknown))
		}
		return nil, err
	}
	// gdb translates only for the innermost function at an address. If that is the capture's, its own translation is tried
	// first, since it knows more kinds of location. Otherwise, and if that fails, the locals are replaced by their places.
	if c.scope.Level == 0 {
		err = c.translateAll(p, expression, false)
	}
	if _, never := errors.AsType[noValue](err); c.scope.Level > 0 || err != nil && !never {
		second := c.translateAll(p, expression, true)
		if second == nil || err == nil {
			err = second
		}
	}
	if err == nil && (p.value.UsesScratchRegister() || p.length.UsesScratchRegister()) {
		p.clobberedByCalls = gdb.NamesScratchRegister(expression) || !c.scope.TrustsScratchRegisters()
	}
	return p, err
}

// translateAll fills in a program's bytecode.
func (c *compiler) translateAll(p *program, expression string, bindLocals bool) (err error) {
	if err := c.bind(expression, bindLocals); err != nil {
		return err
	}
	switch p.Kind {
	case gdb.Other, gdb.TextArray:
		p.value, err = c.translate("&("+expression+")", 8)
	case gdb.Float: // The bytecode knows only integers.
		integer := map[uint64]string{4: "int", 8: "long"}[p.Size]
		p.value, err = c.translate(fmt.Sprintf("*(%s *) &(%s)", integer, expression), p.Size)
	case gdb.CountedText:
		if p.value, err = c.translate(p.Start, 8); err == nil {
			p.length, err = c.translate("(long) ("+p.Length+")", 8)
		}
	default:
		p.value, err = c.translate(expression, p.Size)
	}
	if err == nil && p.Kind == gdb.Other && len(c.corrected) > 0 {
		return errors.New("of this variable only numbers and text can be captured; name one of its members")
	}
	return err
}

// translate returns the bytecode for an integer or a pointer of some size.
func (c *compiler) translate(expression string, size uint64) (bytecode.Code, error) {
	innermost := c.scope
	innermost.Level = 0
	listing, err := innermost.Ask("maintenance agent-eval " + c.bound.apply(expression))
	if err != nil && strings.Contains(message(err), "optimized out") {
		return nil, noValue("optimized out")
	}
	if err != nil {
		return nil, err
	}
	code, err := bytecode.Parse(listing)
	if err != nil {
		return nil, err
	}
	return code, c.check(code, c.corrected.apply(expression), size)
}

// check compares the bytecode's result with gdb's own evaluation. The translator is a little-used part of gdb, and for
// some types and locations it gives wrong code without a word.
func (c *compiler) check(code bytecode.Code, expression string, size uint64) error {
	const firstSeed, probes = 3, 2
	defer c.showBlank()
	for seed := range uint64(probes) {
		p := c.show(firstSeed+seed, c.mappings)
		want, err := c.scope.Number(expression)
		got, failure := code.Run(p.frame())
		if (err == nil) != (failure == nil) || bytecode.ExtendZero(got^want, 8*size) != 0 {
			return errors.New("gdb's translation does not give what gdb does")
		}
	}
	return nil
}
