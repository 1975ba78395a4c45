// Package gotable reads Go's own table of functions, .gopclntab, which stripping leaves in place.
package gotable

import (
	"bytes"
	"debug/elf"
	"debug/gosym"
	"encoding/binary"
	"slices"
	"sort"
)

var order = binary.LittleEndian

// Table is the Go functions of one file. A nil table has none.
type Table struct {
	// Functions is sorted by address.
	Functions []Function
	// step is the unit of the distances between instructions.
	step uint64
}

// Function is a function that Go has compiled or assembled.
type Function struct {
	Name        string
	Start, Size uint64
	// frameSizes says how far the stack pointer has moved at each instruction. It is nil before Go 1.18.
	frameSizes []byte
}

// At returns the function that holds an address, or nil.
func (t *Table) At(address uint64) *Function {
	if t == nil {
		return nil
	}
	i := sort.Search(len(t.Functions), func(i int) bool { return t.Functions[i].Start > address }) - 1
	if i < 0 || address-t.Functions[i].Start >= t.Functions[i].Size {
		return nil
	}
	return &t.Functions[i]
}

// FrameSize returns how far a function has moved the stack pointer at an address. The list holds pairs of
// a change of that size and the length of the code for which it holds, and ends with a change of 0.
func (t *Table) FrameSize(f *Function, address uint64) (size int64, known bool) {
	list := bytes.NewReader(f.frameSizes)
	size = -1
	for end := f.Start; end <= address; {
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

// Read returns nil for a file without Go code.
func Read(file *elf.File) (table *Table) {
	section := file.Section(".gopclntab")
	if section == nil {
		section = file.Section(".data.rel.ro.gopclntab")
	}
	if section == nil {
		return nil
	}
	data, err := section.Data()
	text := textStart(file, section.Addr)
	if err != nil || text == 0 {
		return nil
	}
	parsed, err := gosym.NewTable(nil, gosym.NewLineTable(data, text))
	if err != nil || len(parsed.Funcs) == 0 {
		return nil
	}
	const stepAt = 6
	table = &Table{step: uint64(data[stepAt])}
	for i, f := range parsed.Funcs {
		// The linker lists the C functions that it has linked too, and gaps between sections.
		if sizes := frameSizes(data, i); sizes != nil || !hasFrameSizes(data) {
			table.Functions = append(table.Functions, Function{f.Name, f.Entry, f.End - f.Entry, sizes})
		}
	}
	return table
}

// hasFrameSizes says whether a table has the layout of a 64-bit Go 1.18 or later.
func hasFrameSizes(table []byte) bool {
	const go118, go120, wordSizeAt, headerSize = 0xfffffff0, 0xfffffff1, 7, 72
	return len(table) >= headerSize && table[wordSizeAt] == 8 && slices.Contains([]uint32{go118, go120}, order.Uint32(table))
}

// frameSizes finds a function's list of frame sizes, which debug/gosym does not give. The runtime's types
// pcHeader, functab and _func are the layout.
func frameSizes(table []byte, index int) []byte {
	if !hasFrameSizes(table) {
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

// textStart returns where Go's code starts, or 0 if that is not known. An external linker puts C code before it.
func textStart(file *elf.File, table uint64) uint64 {
	text := file.Section(".text")
	if text == nil {
		return 0
	}
	// Since Go 1.16 the runtime's moduledata starts with the table's address, and has the start of the code
	// in two of its words.
	const minPCAt, textAt = 20 * 8, 22 * 8
	for _, name := range []string{".go.module", ".noptrdata"} {
		section := file.Section(name)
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
	symbols, _ := file.Symbols()
	if i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "runtime.text" }); i >= 0 {
		return symbols[i].Value
	}
	if file.Section(".eh_frame") == nil { // Go's own linker writes none.
		return text.Addr
	}
	return 0
}
