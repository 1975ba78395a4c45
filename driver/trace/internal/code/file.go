// Package code answers what trace and cover ask about the code of a module: which functions it has, where
// they begin in the source, and whether an instruction runs once for each call. It needs no process and no gdb.
package code

import (
	"debug/dwarf"
	"path/filepath"
	"slices"
	"sync"

	"pmprof/driver/internal/debugfile"
	"pmprof/driver/internal/elffile"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/symtab"
	"pmprof/stacks"
	"pmprof/stacks/linkname"
)

// File is the code of one module. Addresses are those of the module's file.
type File struct {
	*module.Module
	// Functions holds all that has an entry of its own, by address: functions, their aliases, and the
	// compiler's copies of them.
	Functions symtab.Table
	IFuncs    []IFunc
	// Stripped says that only the exported functions are known.
	Stripped bool
	// HasDWARF says that the module or its debug file has debug info.
	HasDWARF bool

	// dwarf returns nil if the debug info cannot be read.
	dwarf func() *dwarf.Data
	// These hold the answers so far. They grow no larger than the number of places that are traced.
	jumps       map[uint64][]jump
	oncePerCall map[inlinedAt]bool
	ifuncsAt    map[uint64][]IFunc
}

// runtimeSupport are the functions that the toolchain adds to every program. Its other ones have no size.
var runtimeSupport = []string{"_start", "_start_c", "_dl_relocate_static_pie", "__libc_csu_init", "__libc_csu_fini"}

// Read reads the symbols of a module. With forGDB it uses a debug file only if an attached gdb finds it too.
func Read(m *module.Module, debugDirs []string, forGDB bool) *File {
	source, done := openSymbols(m, debugDirs, forGDB)
	defer done()
	f := &File{
		Module: m, Stripped: !source.HasSection(".symtab"), HasDWARF: source.HasDebugInfo(),
		jumps: map[uint64][]jump{}, oncePerCall: map[inlinedAt]bool{}, ifuncsAt: map[uint64][]IFunc{},
	}
	f.dwarf = sync.OnceValue(func() *dwarf.Data {
		source, done := openSymbols(m, debugDirs, forGDB)
		defer done()
		data, _ := source.ELF().DWARF()
		return data
	})
	symbols := m.Functions(debugDirs)
	if forGDB && f.Stripped {
		symbols = m.OwnSymbols()
	}
	for _, s := range symbols {
		switch {
		case s.Kind == symtab.Indirect:
			f.IFuncs = append(f.IFuncs, IFunc{Resolver: s})
		// A function's cold part has no entry: the rest of the function jumps into it.
		case s.Kind == symtab.Function && !slices.Contains(runtimeSupport, s.Name) && !linkname.IsClone(s.Name, "cold"):
			f.Functions = append(f.Functions, s)
		}
	}
	if !f.Stripped { // A variant that is exported would hide that the others are not.
		f.findVariants()
	}
	return f
}

// openSymbols returns the module's debug file, or else the module. Call done afterwards.
func openSymbols(m *module.Module, debugDirs []string, forGDB bool) (source *elffile.File, done func()) {
	debug := debugfile.Of(m.File, debugDirs)
	switch {
	case debug == nil:
		return m.File, func() {}
	case forGDB && debug.Found == debugfile.ByName:
		return m.File, debug.Close
	}
	return debug.File, debug.Close
}

// Name returns a function's name as in its source, with its parameter list if the symbol has one.
func Name(s symtab.Symbol) string { return linkname.Demangle(linkname.Original(s.Name)) }

// ShortName returns a function's label in a profile, which is what regexes are matched against.
func ShortName(s symtab.Symbol) string { return (&stacks.Frame{Name: Name(s)}).ShortName() }

// InClone says whether an address lies in a compiler's copy of a function, of a kind such as "part".
func (f *File) InClone(address uint64, kind string) bool {
	aliases := f.Functions.At(address)
	return len(aliases) > 0 && linkname.IsClone(aliases[0].Name, kind)
}

// Line is a line of source.
type Line struct {
	File   string
	Number int
}

// FirstLines returns the first line of each function that has debug info, by the function's address.
func (f *File) FirstLines() map[uint64]Line {
	first := map[uint64]Line{}
	data := f.dwarf()
	if data == nil {
		return first
	}
	for units := data.Reader(); ; units.SkipChildren() {
		unit, err := units.Next()
		if unit == nil || err != nil {
			return first
		}
		lines, err := data.LineReader(unit)
		if lines == nil || err != nil {
			continue
		}
		folder, _ := unit.Val(dwarf.AttrCompDir).(string)
		for row := new(dwarf.LineEntry); lines.Next(row) == nil; {
			if _, known := first[row.Address]; known || row.EndSequence || row.File == nil || f.startingAt(row.Address) == nil {
				continue
			}
			path := filepath.Clean(row.File.Name)
			if !filepath.IsAbs(path) {
				path = filepath.Join(folder, path)
			}
			first[row.Address] = Line{path, row.Line}
		}
	}
}

// startingAt returns the function that starts at an address, or nil.
func (f *File) startingAt(address uint64) *symtab.Symbol {
	if aliases := f.Functions.At(address); len(aliases) > 0 && aliases[0].Start == address {
		return &aliases[0]
	}
	return nil
}
