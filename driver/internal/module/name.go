package module

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"pmprof/driver/internal/symtab"
	"pmprof/stacks"
	"pmprof/stacks/linkname"
)

// Join adds what is known of a site to a frame that gdb has found there. It reads no file but the module's
// table of exported symbols.
func (s *Site) Join(named stacks.Frame) stacks.Frame {
	if named.Name == "" || s.Frame.Name != "" || named.File == "" && s.pastLabel(named.Name) {
		return s.Frame
	}
	named.Module = s.Frame.Module
	named.BuildID = s.Frame.BuildID
	return named
}

// pastLabel says whether the name that gdb gives a site is merely that of the last symbol before it. gdb takes a
// symbol without a size, as hand-written code has, to reach to the next. In a stripped module, other
// functions lie between.
func (s *Site) pastLabel(name string) bool {
	if s.Module == nil || s.Module.HasSection(".symtab") {
		return false
	}
	isLabel := func(symbol symtab.Symbol) bool { return symbol.Name == name && symbol.Kind == symtab.Label }
	before := s.Module.SymbolsBefore(s.Address)
	return slices.ContainsFunc(before, isLabel) && before[0].Start != s.Frame.Offset
}

// Finish gives one of the site's frames its address, and its name from the symbol tables if gdb gave it
// none or a garbled one. The frame comes from Join, or is the site's own if there is no gdb. Finish may
// have to read the tables, which takes a while.
func (s *Site) Finish(frame stacks.Frame, debugDirs []string) stacks.Frame {
	if s.Module == nil || s.Frame.Name != "" {
		return frame
	}
	frame.Address = s.Address
	if frame.Inlined || !mayBeGarbled(frame) {
		return frame
	}
	if name := bestName(frame.Name, s.aliases(debugDirs)); name != "" {
		frame.Name = name
		frame.Offset = 0
	}
	return frame
}

// mayBeGarbled says whether gdb may have taken a frame's name from a symbol, not from debug info. It decodes
// such a name as Ada's if it can: pool__wait becomes pool.wait, and take.cold becomes take[cold].
func mayBeGarbled(frame stacks.Frame) bool {
	isC := slices.Contains([]string{".c", ".h", ".S"}, path.Ext(frame.File))
	return frame.File == "" || isC && strings.ContainsAny(frame.Name, ".[")
}

// aliases returns the symbols of the site's function, the plainest first.
func (s *Site) aliases(debugDirs []string) []symtab.Symbol {
	if function := s.Module.rules.GoTable().At(s.Address); function != nil {
		return []symtab.Symbol{{Name: function.Name}}
	}
	if name := s.Module.PLTEntry(s.Address); name != "" {
		return []symtab.Symbol{{Name: name}}
	}
	table := s.Module.Functions(debugDirs)
	if found := table.At(s.Address); found != nil || s.Row == nil {
		return found
	}
	return table.At(s.Frame.Offset) // Its symbol may lack a size, while CFI tells where it starts.
}

// mangledForGDB matches the symbols of C++, older Rust and D, which gdb demangles well.
var mangledForGDB = regexp.MustCompile(`^_(Z|D\d)`)

// bestName chooses between gdb's name for a function, which may be "", and the function's symbols.
func bestName(byGDB string, aliases []symtab.Symbol) string {
	unversioned, _, _ := strings.Cut(byGDB, "@")
	trusted := func(s symtab.Symbol) bool { return s.Name == unversioned || mangledForGDB.MatchString(s.Name) }
	if len(aliases) == 0 || byGDB != "" && slices.ContainsFunc(aliases, trusted) {
		return linkname.Demangle(byGDB) // gdb leaves some symbols mangled.
	}
	name := linkname.Demangle(aliases[0].Name)
	if byGDB != "" && strings.HasPrefix(name, "_R") { // It is of a newer Rust than our demangler knows.
		return byGDB
	}
	return name
}
