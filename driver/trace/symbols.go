package trace

import (
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"path/filepath"
	"slices"
	"strings"

	"pmprof/driver/internal/debugfile"
	"pmprof/driver/internal/elffile"
	"pmprof/driver/internal/module"
	"pmprof/stacks"
	"pmprof/stacks/linkname"
)

// symbol is a piece of code with an entry of its own: a function, or a compiler's copy of one.
type symbol struct {
	// linkName is as in the file, such as _Z5parsePc.isra.0.
	linkName      string
	address, size uint64
}

func (s symbol) holds(address uint64) bool { return address-s.address < s.size }

// runtimeSupport are the functions that the toolchain adds to every program. Its others have no size.
var runtimeSupport = []string{"_start", "_start_c", "_dl_relocate_static_pie", "__libc_csu_init", "__libc_csu_fini"}

// openSymbols returns the module's debug file, or else the module. Breakpoints are set by name, so a debug file
// serves only if gdb finds it too. Call done afterwards.
func openSymbols(m *module.Module, debugDirs []string) (source *elffile.File, done func()) {
	debug := debugfile.Of(m.File, debugDirs)
	switch {
	case debug == nil:
		return m.File, func() {}
	case debug.Found == debugfile.ByName:
		return m.File, debug.Close
	}
	return debug.File, debug.Close
}

// readSymbols returns a file's functions by address, aliases included, and the resolvers of its
// ifuncs. Of a stripped file only the exported ones are known.
func readSymbols(file *elf.File) (symbols, resolvers []symbol, stripped bool) {
	all, err := file.Symbols()
	stripped = err != nil
	if stripped {
		all, _ = file.DynamicSymbols() // it may have none of these either
	}
	for _, s := range all {
		name, _, _ := strings.Cut(s.Name, "@") // a version
		switch kind := elf.ST_TYPE(s.Info); {
		case s.Section == elf.SHN_UNDEF || s.Size == 0:
		case kind == elf.STT_GNU_IFUNC:
			resolvers = append(resolvers, symbol{name, s.Value, s.Size})
		// A function's cold part is entered by a jump from the rest of it.
		case kind == elf.STT_FUNC && !slices.Contains(runtimeSupport, name) && !linkname.IsClone(name, "cold"):
			symbols = append(symbols, symbol{name, s.Value, s.Size})
		}
	}
	slices.SortFunc(symbols, func(a, b symbol) int { // of aliases, the plainest comes first
		return cmp.Or(cmp.Compare(a.address, b.address), cmp.Compare(len(a.linkName), len(b.linkName)), cmp.Compare(a.linkName, b.linkName))
	})
	return symbols, resolvers, stripped
}

// name returns the function's name as in its source, with its parameter list if it is mangled.
func (s symbol) name() string { return linkname.Demangle(linkname.Original(s.linkName)) }

// shortName is what regexes are matched against: the function's label in a profile.
func (s symbol) shortName() string { return (&stacks.Frame{Name: s.name()}).ShortName() }

// place is a line of source.
type place struct {
	file string
	line int
}

// readPlaces returns the first line of each symbol that has debug info, by address.
func readPlaces(file *elf.File, symbols []symbol) map[uint64]place {
	places := map[uint64]place{}
	data, err := file.DWARF()
	if err != nil {
		return places
	}
	for units := data.Reader(); ; units.SkipChildren() {
		unit, err := units.Next()
		if unit == nil || err != nil {
			return places
		}
		lines, err := data.LineReader(unit)
		if lines == nil || err != nil {
			continue
		}
		folder, _ := unit.Val(dwarf.AttrCompDir).(string)
		for row := new(dwarf.LineEntry); lines.Next(row) == nil; {
			_, known := places[row.Address]
			if i, ok := symbolAt(symbols, row.Address); ok && symbols[i].address == row.Address && !known && !row.EndSequence && row.File != nil {
				path := filepath.Clean(row.File.Name)
				if !filepath.IsAbs(path) {
					path = filepath.Join(folder, path)
				}
				places[row.Address] = place{path, row.Line}
			}
		}
	}
}

// symbolAt returns the index of a symbol that holds the address.
func symbolAt(symbols []symbol, address uint64) (int, bool) {
	i, exact := slices.BinarySearchFunc(symbols, address, func(s symbol, address uint64) int { return cmp.Compare(s.address, address) })
	if exact {
		return i, true
	}
	return i - 1, i > 0 && symbols[i-1].holds(address)
}
