package module

import (
	"cmp"
	"debug/elf"
	"slices"
	"sort"
	"strings"
)

// sizedSymbol is a variable or a function.
type sizedSymbol struct {
	start, size uint64
	name        string
}

// HasReadSymbols says whether Symbol will answer at once.
func (m *Module) HasReadSymbols() bool { return m.sizedSymbols.Load() != nil }

// Symbol returns the variable or function that holds an address, by the file's own symbol tables, and how
// far into it the address lies. The name is "" if there is none. The first call reads the tables.
func (m *Module) Symbol(address uint64) (name string, offset uint64) {
	if !m.HasReadSymbols() {
		m.sizedSymbols.Store(new(m.readSizedSymbols()))
	}
	symbols := *m.sizedSymbols.Load()
	i := sort.Search(len(symbols), func(i int) bool { return symbols[i].start > address }) - 1
	if i < 0 || address-symbols[i].start >= symbols[i].size {
		return "", 0
	}
	return symbols[i].name, address - symbols[i].start
}

// readSizedSymbols sorts by address. Of several names for one thing, the shortest comes last, where Symbol finds it.
func (m *Module) readSizedSymbols() (sized []sizedSymbol) {
	all, err := m.elf.Symbols()
	if err != nil {
		all, _ = m.elf.DynamicSymbols()
	}
	for _, symbol := range all {
		kind := elf.ST_TYPE(symbol.Info)
		if (kind == elf.STT_OBJECT || kind == elf.STT_FUNC) && symbol.Size > 0 && symbol.Section != elf.SHN_UNDEF {
			name, _, _ := strings.Cut(symbol.Name, "@")
			sized = append(sized, sizedSymbol{symbol.Value, symbol.Size, name})
		}
	}
	slices.SortFunc(sized, func(a, b sizedSymbol) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(len(b.name), len(a.name)))
	})
	return sized
}
