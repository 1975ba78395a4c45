package module

import (
	"debug/elf"
	"debug/gosym"
	"slices"
)

type role uint8

const (
	// root starts a stack.
	root role = iota + 1
	// switches moves to another stack, keeping a frame pointer to the one it came from.
	switches
)

// roles names the functions whose CFI, if they have any, does not tell their role.
var roles = map[string]role{
	"runtime.goexit":    root,
	"runtime.mstart":    root,
	"runtime.rt0_go":    root,
	"runtime.mcall":     root,
	"runtime.morestack": root,
	"runtime.clone":     root,

	"runtime.systemstack": switches,
	"runtime.asmcgocall":  switches,
	"runtime.nanotime1":   switches,
	"runtime.walltime":    switches,
	"time.now":            switches,
}

// landmark is a function that has a role.
type landmark struct {
	start, size uint64
	role        role
}

// readLandmarks reads Go's own function table, which stripping leaves in place.
func (m *Module) readLandmarks() []landmark {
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
	var marks []landmark
	for _, function := range table.Funcs {
		if role := roles[function.Name]; role != 0 {
			marks = append(marks, landmark{function.Entry, function.End - function.Entry, role})
		}
	}
	return marks
}

// goTextStart allows for the C code that an external linker puts before Go's.
func (m *Module) goTextStart(text uint64) uint64 {
	symbols, _ := m.elf.Symbols()
	if i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "runtime.text" }); i >= 0 {
		return symbols[i].Value
	}
	return text
}
