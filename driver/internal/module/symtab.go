package module

// This file reads ELF symbol tables, which name code wherever gdb does not.

import (
	"bytes"
	"cmp"
	"debug/elf"
	"io"
	"slices"
	"sort"
	"strings"

	"github.com/ulikunitz/xz"
)

// symbol is a variable or a function.
type symbol struct {
	start, size uint64
	name        string
}

// symbolTable is sorted by address. Of several names for one thing, the plainest comes first.
type symbolTable []symbol

func newSymbolTable(symbols []symbol) symbolTable {
	slices.SortFunc(symbols, func(a, b symbol) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(len(a.name), len(b.name)), cmp.Compare(a.name, b.name))
	})
	return slices.Clip(slices.Compact(symbols))
}

// at returns the names of the thing that holds an address.
func (t symbolTable) at(address uint64) (aliases []symbol) {
	end := sort.Search(len(t), func(i int) bool { return t[i].start > address })
	first := sort.Search(end, func(i int) bool { return t[i].start >= t[end-1].start })
	for _, s := range t[first:end] {
		if address-s.start < s.size {
			aliases = append(aliases, s)
		}
	}
	return aliases
}

// symbolsOf returns the symbols of some kinds in a file, without their versions.
func symbolsOf(file *elf.File, kinds ...elf.SymType) (found []symbol) {
	all, err := file.Symbols()
	stripped := err != nil
	if stripped {
		all, _ = file.DynamicSymbols() // It may have none of these either.
	}
	for _, s := range all {
		if s.Section == elf.SHN_UNDEF || int(s.Section) >= len(file.Sections) || !slices.Contains(kinds, elf.ST_TYPE(s.Info)) {
			continue
		}
		section := file.Sections[s.Section]
		isCode := section.Flags&elf.SHF_EXECINSTR != 0
		// Hand-written code has symbols without a type. Those that are local are mere labels.
		if elf.ST_TYPE(s.Info) == elf.STT_NOTYPE && (!isCode || elf.ST_BIND(s.Info) == elf.STB_LOCAL) {
			continue
		}
		// A function without a size reaches to the next symbol, unless stripping may have removed that.
		if s.Size == 0 && isCode && !stripped {
			s.Size = section.Addr + section.Size - s.Value
		} else if s.Size == 0 && isCode {
			s.Size = 1
		}
		if s.Size > 0 {
			name, _, _ := strings.Cut(s.Name, "@")
			found = append(found, symbol{s.Value, s.Size, name})
		}
	}
	return found
}

// HasReadSymbols says whether Symbol will answer at once.
func (m *Module) HasReadSymbols() bool { return m.ownSymbols.Load() != nil }

// Symbol returns the variable or function that holds an address, by the file's own symbol tables, and how
// far into it the address lies. The name is "" if there is none. The first call reads the tables.
func (m *Module) Symbol(address uint64) (name string, offset uint64) {
	if !m.HasReadSymbols() {
		m.ownSymbols.Store(new(newSymbolTable(symbolsOf(m.elf, elf.STT_OBJECT, elf.STT_FUNC))))
	}
	aliases := m.ownSymbols.Load().at(address)
	if aliases == nil {
		return "", 0
	}
	return aliases[0].name, address - aliases[0].start
}

// functions returns the functions in the symbol tables of the module, of its MiniDebugInfo and of its debug
// file. It reads them at the first call.
func (m *Module) functions(debugDirs []string) symbolTable {
	m.functionsOnce.Do(func() {
		files := []*elf.File{m.elf}
		if debug := m.OpenDebugFile(debugDirs); debug != nil {
			defer debug.Close()
			files = append(files, debug.elf)
		} else if mini := m.miniDebugInfo(); mini != nil {
			files = append(files, mini)
		}
		var all []symbol
		for _, file := range files {
			all = append(all, symbolsOf(file, elf.STT_FUNC, elf.STT_GNU_IFUNC, elf.STT_NOTYPE)...)
		}
		m.functionTable = newSymbolTable(all)
	})
	return m.functionTable
}

// HasAllNames says whether the file names its functions, and not just those that it exports.
func (m *Module) HasAllNames() bool {
	return m.HasSection(".symtab") || m.HasSection(".gnu_debugdata") || m.goTable() != nil
}

// SomeFunctions returns the addresses of up to count functions, spread over the module.
func (m *Module) SomeFunctions(count int, debugDirs []string) (addresses []uint64) {
	table := m.functions(debugDirs)
	count = min(count, len(table))
	for i := range count {
		addresses = append(addresses, table[i*len(table)/count].start)
	}
	return addresses
}

// miniDebugInfo unpacks the symbols that Fedora and RHEL leave in a stripped file, or returns nil.
func (m *Module) miniDebugInfo() *elf.File {
	section := m.elf.Section(".gnu_debugdata")
	if section == nil {
		return nil
	}
	unpacked, err := xz.NewReader(section.Open())
	if err != nil {
		return nil
	}
	image, _ := io.ReadAll(io.LimitReader(unpacked, maxImageSize)) // A part of a file fails below.
	file, _ := elf.NewFile(bytes.NewReader(image))
	return file
}
