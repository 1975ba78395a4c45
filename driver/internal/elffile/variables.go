package elffile

import (
	"debug/elf"
	"iter"
	"slices"

	"pmprof/driver/internal/arch"
)

// IsProgram says whether the file is an executable, rather than a library.
func (f *File) IsProgram() bool {
	flags, _ := f.elf.DynValue(elf.DT_FLAGS_1)
	return f.elf.Type == elf.ET_EXEC || len(flags) > 0 && elf.DynFlag1(flags[0])&elf.DF_1_PIE != 0
}

// ExportedVariable returns the address of a variable that the file exports, or 0.
func (f *File) ExportedVariable(name string) uint64 {
	symbols, _ := f.elf.DynamicSymbols()
	for _, symbol := range symbols {
		if symbol.Name == name && symbol.Section != elf.SHN_UNDEF && elf.ST_TYPE(symbol.Info) == elf.STT_OBJECT {
			return symbol.Value
		}
	}
	return 0
}

// ThreadLocals says where each thread has its copy of a file's thread-local variables.
type ThreadLocals struct {
	// The copy starts Offset bytes from the thread pointer. If Slot is set, the loader has chosen the place,
	// and has left a further distance in the word at that address of the file.
	Offset int64
	Slot   uint64
}

// ThreadLocals finds the variables of an executable, and those of a library that has them at a fixed distance
// from the thread pointer, as the C library does. Other libraries ask the loader at each use.
func (f *File) ThreadLocals() (place ThreadLocals, found bool) {
	segment := slices.IndexFunc(f.elf.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_TLS })
	if segment < 0 {
		return place, false
	}
	if f.IsProgram() {
		tls := f.elf.Progs[segment]
		return ThreadLocals{Offset: arch.Host.ProgramThreadLocals(tls.Vaddr, tls.Memsz, max(tls.Align, 1))}, true
	}
	for relocation := range f.Relocations() {
		// A relocation that names no symbol is for one of the file's own variables, which the addend picks.
		if relocation.Info == uint64(arch.Host.ThreadLocalRelocation) {
			return ThreadLocals{Offset: -relocation.Addend, Slot: relocation.Off}, true
		}
	}
	return place, false
}

// Relocations yields what the loader is to fill in, in a 64-bit file.
func (f *File) Relocations() iter.Seq[elf.Rela64] {
	const size = 24
	return func(yield func(elf.Rela64) bool) {
		for _, name := range []string{".rela.plt", ".rela.dyn"} {
			var data []byte
			if section := f.elf.Section(name); section != nil {
				data, _ = section.Data()
			}
			for ; len(data) >= size; data = data[size:] {
				if !yield(elf.Rela64{Off: order.Uint64(data), Info: order.Uint64(data[8:]), Addend: int64(order.Uint64(data[16:]))}) {
					return
				}
			}
		}
	}
}
