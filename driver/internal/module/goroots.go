package module

import (
	"debug/elf"
	"debug/gosym"
	"slices"
)

// goRoots names the functions at which a stack of a Go program begins, which their CFI does not tell.
// Those from mcall on have moved to the thread's system stack, where runtime and C code run.
var goRoots = []string{
	"runtime.goexit", "runtime.mstart", "runtime.rt0_go", "runtime.clone",
	"runtime.mcall", "runtime.morestack", "runtime.systemstack", "runtime.asmcgocall",
	"runtime.nanotime1", "runtime.walltime", "time.now",
}

// span is a function's addresses.
type span struct{ start, size uint64 }

// readGoRoots reads Go's own function table, which stripping leaves in place.
func (m *Module) readGoRoots() []span {
	section, text := m.elf.Section(".gopclntab"), m.elf.Section(".text")
	if section == nil {
		section = m.elf.Section(".data.rel.ro.gopclntab")
	}
	if section == nil || text == nil {
		return nil
	}
	data, err := section.Data()
	if err != nil {
		return nil
	}
	table, err := gosym.NewTable(nil, gosym.NewLineTable(data, m.goTextStart(text.Addr)))
	if err != nil {
		return nil
	}
	var roots []span
	for _, function := range table.Funcs {
		if slices.Contains(goRoots, function.Name) {
			roots = append(roots, span{function.Entry, function.End - function.Entry})
		}
	}
	return roots
}

// goTextStart allows for the C code that an external linker puts before Go's.
func (m *Module) goTextStart(text uint64) uint64 {
	symbols, _ := m.elf.Symbols()
	if i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "runtime.text" }); i >= 0 {
		return symbols[i].Value
	}
	return text
}
