package module

// This file reads Go's own table of functions, .gopclntab, which stripping leaves in place.

import (
	"bytes"
	"debug/elf"
	"debug/gosym"
	"encoding/binary"
	"slices"
	"sort"
)

// goTable is nil for a module that has no Go code.
type goTable struct {
	// functions is sorted by address.
	functions []goFunction
	// step is the unit of the distances between instructions.
	step uint64
}

type goFunction struct {
	symbol
	// frameSizes says how far the stack pointer has moved at each instruction. It is nil before Go 1.18.
	frameSizes []byte
}

// function returns the function that holds an address, or nil.
func (t *goTable) function(address uint64) *goFunction {
	if t == nil {
		return nil
	}
	i := sort.Search(len(t.functions), func(i int) bool { return t.functions[i].start > address }) - 1
	if i < 0 || address-t.functions[i].start >= t.functions[i].size {
		return nil
	}
	return &t.functions[i]
}

// frameSize returns how far a function has moved the stack pointer at an address. The list holds pairs of
// a change of that size and the length of the code for which it holds, and ends with a change of 0.
func (t *goTable) frameSize(f *goFunction, address uint64) (size int64, known bool) {
	list := bytes.NewReader(f.frameSizes)
	size = -1
	for end := f.start; end <= address; {
		change, changeErr := binary.ReadVarint(list)
		length, lengthErr := binary.ReadUvarint(list)
		if changeErr != nil || lengthErr != nil || change == 0 {
			return 0, false
		}
		size += change
		end += length * t.step
	}
	return size, size >= 0
}

func (m *Module) readGoTable() (table *goTable) {
	section := m.elf.Section(".gopclntab")
	if section == nil {
		section = m.elf.Section(".data.rel.ro.gopclntab")
	}
	if section == nil {
		return nil
	}
	data, err := section.Data()
	text := m.goTextStart(section.Addr)
	if err != nil || text == 0 {
		return nil
	}
	parsed, err := gosym.NewTable(nil, gosym.NewLineTable(data, text))
	if err != nil || len(parsed.Funcs) == 0 {
		return nil
	}
	const stepAt = 6
	table = &goTable{step: uint64(data[stepAt])}
	for i, f := range parsed.Funcs {
		// The linker lists the C functions that it has linked too, and gaps between sections.
		if sizes := goFrameSizes(data, i); sizes != nil || !hasGoFrameSizes(data) {
			table.functions = append(table.functions, goFunction{symbol{f.Entry, f.End - f.Entry, f.Name}, sizes})
		}
	}
	return table
}

// hasGoFrameSizes says whether a table has the layout of a 64-bit Go 1.18 or later.
func hasGoFrameSizes(table []byte) bool {
	const go118, go120, wordSizeAt, headerSize = 0xfffffff0, 0xfffffff1, 7, 72
	return len(table) >= headerSize && table[wordSizeAt] == 8 && slices.Contains([]uint32{go118, go120}, order.Uint32(table))
}

// goFrameSizes finds a function's list of frame sizes, which debug/gosym does not give. The runtime's types
// pcHeader, functab and _func are the layout.
func goFrameSizes(table []byte, index int) []byte {
	if !hasGoFrameSizes(table) {
		return nil
	}
	offsetAt := func(at uint64) uint64 {
		if at > uint64(len(table)-4) {
			return 0
		}
		return uint64(order.Uint32(table[at:]))
	}
	const listsAt, functionsAt, frameSizesAt = 56, 64, 16
	functions := offsetAt(functionsAt)
	function := functions + offsetAt(functions+8*uint64(index)+4)
	list := offsetAt(function + frameSizesAt)
	if list == 0 {
		return nil
	}
	return table[min(offsetAt(listsAt)+list, uint64(len(table))):]
}

// goTextStart returns where Go's code starts, or 0 if that is not known. An external linker puts C code before it.
func (m *Module) goTextStart(table uint64) uint64 {
	text := m.elf.Section(".text")
	if text == nil {
		return 0
	}
	// Since Go 1.16 the runtime's moduledata starts with the table's address, and has the start of the code
	// in two of its words.
	const minPCAt, textAt = 20 * 8, 22 * 8
	for _, name := range []string{".go.module", ".noptrdata"} {
		section := m.elf.Section(name)
		if section == nil {
			continue
		}
		data, _ := section.Data()
		for ; len(data) >= textAt+8; data = data[8:] {
			start := order.Uint64(data[textAt:])
			if order.Uint64(data) == table && order.Uint64(data[minPCAt:]) == start && start-text.Addr < text.Size {
				return start
			}
		}
	}
	symbols, _ := m.elf.Symbols()
	if i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "runtime.text" }); i >= 0 {
		return symbols[i].Value
	}
	if m.elf.Section(".eh_frame") == nil { // Go's own linker writes none.
		return text.Addr
	}
	return 0
}
