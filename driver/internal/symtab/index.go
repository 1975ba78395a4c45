package symtab

import (
	"slices"
	"sync"
	"sync/atomic"

	"pmprof/driver/internal/debugfile"
	"pmprof/driver/internal/elffile"
)

// Index holds the symbols of one module. It reads each table at its first use. Any goroutine may use it.
type Index struct {
	file *elffile.File
	// own holds the symbols in the module's own file.
	own           atomic.Pointer[Table]
	functions     Table
	functionsOnce sync.Once
	hasDWARF      bool
	hasDWARFOnce  sync.Once
}

// NewIndex returns the index of a module's file.
func NewIndex(file *elffile.File) *Index { return &Index{file: file} }

// HasReadSymbols says whether Symbol will answer at once.
func (x *Index) HasReadSymbols() bool { return x.own.Load() != nil }

// OwnSymbols returns the symbols in the module's own file.
func (x *Index) OwnSymbols() Table {
	if !x.HasReadSymbols() {
		x.own.Store(new(newTable(read(x.file.ELF()))))
	}
	return *x.own.Load()
}

// Symbol returns the variable or function that holds an address, by the module's own file, and how far into it
// the address lies. The name is "" if there is none.
func (x *Index) Symbol(address uint64) (name string, offset uint64) {
	aliases := x.OwnSymbols().At(address)
	if aliases == nil {
		return "", 0
	}
	return aliases[0].Name, address - aliases[0].Start
}

// SymbolsBefore returns the last symbols in the module's own file that start at or before an address.
func (x *Index) SymbolsBefore(address uint64) []Symbol { return x.OwnSymbols().before(address) }

// HasDWARF says whether the module or its debug file has debug info. Only the first call's folders are searched.
func (x *Index) HasDWARF(debugDirs []string) bool {
	x.hasDWARFOnce.Do(func() {
		x.hasDWARF = x.file.HasDebugInfo()
		if debug := debugfile.Of(x.file, debugDirs); debug != nil {
			defer debug.Close()
			x.hasDWARF = debug.HasDebugInfo()
		}
	})
	return x.hasDWARF
}

// Functions returns the code symbols of the module, and those of its debug file or else of its MiniDebugInfo.
// Only the first call's folders are searched for the debug file.
func (x *Index) Functions(debugDirs []string) Table {
	x.functionsOnce.Do(func() {
		all := read(x.file.ELF())
		if debug := debugfile.Of(x.file, debugDirs); debug != nil {
			defer debug.Close()
			all = append(all, read(debug.ELF())...)
		} else if mini := miniDebugInfo(x.file.ELF()); mini != nil {
			all = append(all, read(mini)...)
		}
		x.functions = newTable(slices.DeleteFunc(all, func(s Symbol) bool { return s.Kind == Variable }))
	})
	return x.functions
}
