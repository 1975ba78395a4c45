// Package symtab reads ELF symbol tables, which name code wherever gdb does not.
package symtab

import (
	"bytes"
	"cmp"
	"debug/elf"
	"io"
	"slices"
	"sort"
	"strings"

	"pmprof/stacks/linkname"

	"github.com/ulikunitz/xz"
)

// Kind says what a symbol stands for.
type Kind uint8

// The kinds of symbols.
const (
	Function Kind = iota
	// Indirect is a function that picks, when it is loaded, which other function runs in its place (STT_GNU_IFUNC).
	Indirect
	// Label is hand-written code whose symbol lacks a type or a size. Its Size is an estimate.
	Label
	Variable
)

// Symbol is a function or a variable.
type Symbol struct {
	// Name is as in the file, but for its version: _Z5parsePc.isra.0.
	Name        string
	Start, Size uint64
	Kind        Kind
}

// Table is sorted by address. Of several names for one thing, the shortest comes first.
type Table []Symbol

func newTable(symbols []Symbol) Table {
	slices.SortFunc(symbols, func(a, b Symbol) int {
		if a.Start != b.Start {
			return cmp.Compare(a.Start, b.Start)
		}
		return cmp.Or(cmp.Compare(len(a.Name), len(b.Name)), cmp.Compare(a.Name, b.Name))
	})
	return slices.Clip(slices.Compact(symbols))
}

// At returns all the names of the thing that holds an address.
func (t Table) At(address uint64) (aliases []Symbol) {
	for _, s := range t.before(address) {
		if address-s.Start < s.Size {
			aliases = append(aliases, s)
		}
	}
	return aliases
}

func (t Table) before(address uint64) []Symbol {
	end := sort.Search(len(t), func(i int) bool { return t[i].Start > address })
	first := sort.Search(end, func(i int) bool { return t[i].Start >= t[end-1].Start })
	return t[first:end]
}

var kinds = map[elf.SymType]Kind{elf.STT_FUNC: Function, elf.STT_GNU_IFUNC: Indirect, elf.STT_NOTYPE: Label, elf.STT_OBJECT: Variable}

// read returns the symbols of a file. Of a stripped file, only those that it exports are known.
func read(file *elf.File) (found []Symbol) {
	all, err := file.Symbols()
	stripped := err != nil
	if stripped {
		all, _ = file.DynamicSymbols() // It may have none of these either.
	}
	for _, s := range all {
		kind, known := kinds[elf.ST_TYPE(s.Info)]
		if !known || s.Section == elf.SHN_UNDEF || int(s.Section) >= len(file.Sections) {
			continue
		}
		section := file.Sections[s.Section]
		isCode := section.Flags&elf.SHF_EXECINSTR != 0
		// A local label is only the target of a jump within a function.
		if kind == Label && (!isCode || elf.ST_BIND(s.Info) == elf.STB_LOCAL) {
			continue
		}
		// Code without a size reaches to the next symbol, unless stripping may have removed that.
		if s.Size == 0 && isCode {
			kind = Label
			s.Size = 1
			if !stripped {
				s.Size = section.Addr + section.Size - s.Value
			}
		}
		if s.Size > 0 {
			name, _, _ := strings.Cut(s.Name, "@")
			found = append(found, Symbol{name, s.Value, s.Size, kind})
		}
	}
	return found
}

// HasExplodingName says whether a file has a symbol that a demangler without a bound must not be given.
func HasExplodingName(file *elf.File) bool {
	for _, section := range file.Sections {
		if section.Type != elf.SHT_STRTAB {
			continue
		}
		names, _ := section.Data()
		for name := range strings.SplitSeq(string(names), "\x00") {
			if linkname.Explodes(name) {
				return true
			}
		}
	}
	mini := miniDebugInfo(file)
	return mini != nil && HasExplodingName(mini)
}

// miniDebugInfo unpacks the symbols that Fedora and RHEL leave in a stripped file. It returns nil if there are none.
func miniDebugInfo(file *elf.File) *elf.File {
	const maxSize = 1 << 30
	section := file.Section(".gnu_debugdata")
	if section == nil {
		return nil
	}
	unpacked, err := xz.NewReader(section.Open())
	if err != nil {
		return nil
	}
	image, _ := io.ReadAll(io.LimitReader(unpacked, maxSize)) // A part of a file fails below.
	mini, _ := elf.NewFile(bytes.NewReader(image))
	return mini
}
