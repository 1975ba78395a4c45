package capture

// This file compiles an expression without gdb, from the symbol tables of a process's modules.

import (
	"debug/elf"
	"fmt"
	"slices"
	"strings"
	"weak"

	"pmprof/driver/internal/capture/accessor"
	"pmprof/driver/internal/capture/bytecode"
	"pmprof/driver/internal/capture/cexpr"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
)

// maxModules bounds the modules whose symbols are remembered.
const maxModules = 4096

// symbolsByName holds those symbols of a module that the expressions name.
type symbolsByName map[string][]elf.Symbol

// compileWithoutGDB returns the program for an expression that package cexpr knows.
func (c *Capturer) compileWithoutGDB(mappings []*module.Mapping, expression string) *program {
	value, err := cexpr.Compile(expression, processSymbols{c, mappings})
	if err != nil {
		return &program{missing: err.Error()}
	}
	p := &program{Type: gdb.Type{Size: value.Type.Size, Unsigned: value.Type.Unsigned}, value: value.Code}
	isCharacter := func(t cexpr.Type) bool { return t.Kind == cexpr.Integer && t.Size == 1 }
	switch t := value.Type; {
	case t.Kind == cexpr.Text:
		p.Kind = gdb.CountedText
		p.length = value.Length
	case t.Kind == cexpr.Pointer && isCharacter(*t.Target):
		p.Kind = gdb.TextPointer
	case t.Kind == cexpr.Pointer:
		p.Kind = gdb.Pointer
	case isCharacter(t):
		p.Kind = gdb.Character
	default:
		p.Kind = gdb.Integer
	}
	return p
}

// symbolsOf reads a module's symbol table, once for all expressions.
func (c *Capturer) symbolsOf(m *module.Module) symbolsByName {
	c.mu.Lock()
	found, known := c.symbols[weak.Make(m)]
	c.mu.Unlock()
	if known {
		return found
	}
	wanted := map[string]bool{}
	for _, capture := range c.captures {
		for _, name := range gdb.Names(capture.Expression) {
			wanted[name] = true
		}
	}
	all, err := m.ELF().Symbols()
	if err != nil {
		all, _ = m.ELF().DynamicSymbols() // A stripped file may have none of these either.
	}
	found = symbolsByName{}
	for _, symbol := range all {
		if name := sourceName(symbol.Name); wanted[name] && symbol.Section != elf.SHN_UNDEF {
			found[name] = append(found[name], symbol)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.symbols.Put(weak.Make(m), found, maxModules)
	return found
}

// sourceName drops a symbol's version, and the parameters of a C++ function that is in no class or namespace:
// _Z16thd_query_unsafeP3THD is thd_query_unsafe. The parts that a compiler has split off, such as f.cold, keep their names.
func sourceName(symbol string) string {
	symbol, _, _ = strings.Cut(symbol, "@")
	mangled, isMangled := strings.CutPrefix(symbol, "_Z")
	length := 0
	for isMangled && mangled != "" && '0' <= mangled[0] && mangled[0] <= '9' && length < len(symbol) {
		length = 10*length + int(mangled[0]-'0')
		mangled = mangled[1:]
	}
	if length == 0 || length > len(mangled) || strings.Contains(mangled, ".") {
		return symbol
	}
	return mangled[:length]
}

// processSymbols implements cexpr.Symbols.
type processSymbols struct {
	capturer *Capturer
	mappings []*module.Mapping
}

// placedSymbol is a symbol with a mapping of its module.
type placedSymbol struct {
	elf.Symbol
	*module.Mapping
}

func (s placedSymbol) address() uint64 { return s.Bias + s.Value }
func (s placedSymbol) isGlobal() bool  { return elf.ST_BIND(s.Info) != elf.STB_LOCAL }

// all returns the symbols with a name, in the executable or in the libraries.
func (p processSymbols) all(name string, inProgram bool) (found []placedSymbol) {
	for _, m := range p.mappings {
		if m.Module == nil || m.Module.IsProgram() != inProgram {
			continue
		}
		for _, symbol := range p.capturer.symbolsOf(m.Module)[name] {
			placed := placedSymbol{symbol, m}
			if !slices.ContainsFunc(found, func(other placedSymbol) bool { return other.Module == m.Module && other.Value == symbol.Value }) {
				found = append(found, placed)
			}
		}
	}
	return found
}

// find returns the executable's global, as the loader would. Failing that, the name must be that of just one
// library's global, or else of just one static symbol.
func (p processSymbols) find(name string) (placedSymbol, error) {
	isLocal := func(s placedSymbol) bool { return !s.isGlobal() }
	own := p.all(name, true)
	found := slices.DeleteFunc(slices.Clone(own), isLocal)
	if len(found) == 0 {
		found = slices.Concat(own, p.all(name, false))
	}
	if slices.ContainsFunc(found, placedSymbol.isGlobal) {
		found = slices.DeleteFunc(found, isLocal)
	}
	switch len(found) {
	case 0:
		return placedSymbol{}, fmt.Errorf("the process has no symbol %s", name)
	case 1:
		return found[0], nil
	}
	return placedSymbol{}, fmt.Errorf("the process has %d symbols called %s", len(found), name)
}

// moved says whether the executable has its own copy of a library's variable.
func (p processSymbols) moved(name string) (moved gdb.Moved, found bool) {
	isVariable := func(s placedSymbol) bool { return s.isGlobal() && elf.ST_TYPE(s.Info) == elf.STT_OBJECT }
	own := p.all(name, true)
	index := slices.IndexFunc(own, isVariable)
	if index < 0 {
		return moved, false
	}
	moved.Copy = own[index].address()
	for _, original := range p.all(name, false) {
		if isVariable(original) {
			moved.Originals = append(moved.Originals, original.address())
		}
	}
	return moved, len(moved.Originals) > 0
}

// Variable implements cexpr.Symbols.
func (p processSymbols) Variable(name string) (address bytecode.Code, size uint64, err error) {
	symbol, err := p.find(name)
	if err != nil {
		return nil, 0, err
	}
	if elf.ST_TYPE(symbol.Info) != elf.STT_TLS {
		return bytecode.Constant(symbol.address()), symbol.Size, nil
	}
	place, found := symbol.Module.ThreadLocals()
	if !found {
		return nil, 0, onlyLoaderFinds(name)
	}
	address = bytecode.ThreadPointer().Plus(place.Offset + int64(symbol.Value))
	if place.Slot != 0 {
		address = address.Apply(bytecode.Add, bytecode.Constant(symbol.Bias+place.Slot).Then(bytecode.OpLoad, 8))
	}
	return address, symbol.Size, nil
}

func onlyLoaderFinds(name string) error {
	return noValue(name + " is a thread-local variable that only the loader can find")
}

func (p processSymbols) function(name string) (accessor.Function, error) {
	symbol, err := p.find(name)
	if err != nil {
		return accessor.Function{}, err
	}
	code := make([]byte, min(symbol.Size, accessor.MaxSize))
	if elf.ST_TYPE(symbol.Info) != elf.STT_FUNC || !symbol.Module.Read(symbol.Value, code) {
		return accessor.Function{}, fmt.Errorf("%s is not a plain function", name)
	}
	return accessor.Function{Machine: symbol.Module.ELF().Machine, Address: symbol.address(), Code: code}, nil
}

// Call implements cexpr.Symbols.
func (p processSymbols) Call(name string, arguments []bytecode.Code) (accessor.Result, error) {
	function, err := p.function(name)
	if err != nil {
		return accessor.Result{}, err
	}
	result, err := function.Call(arguments...)
	if err != nil {
		return result, fmt.Errorf("pmprof runs no call, and cannot work out what %s returns: %w", name, err)
	}
	return result, nil
}

// FirstLoad implements cexpr.Symbols.
func (p processSymbols) FirstLoad(name string) (bytecode.Code, error) {
	function, err := p.function(name)
	if err != nil {
		return nil, err
	}
	code, err := function.FirstLoad()
	if err != nil {
		return nil, fmt.Errorf("%s does not start by loading a pointer: %w", name, err)
	}
	return code, nil
}
