// Package module knows which executables and libraries each process has mapped, and where. It holds them open, so that
// they can be read after a process has ended or a file was replaced.
package module

import (
	"sync"

	"pmprof/driver/internal/elffile"
	"pmprof/driver/internal/framerules"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/symtab"
	"pmprof/driver/internal/unwind"
	"pmprof/stacks"
)

// Module is an ELF file that processes have mapped, with what has been learnt about it.
type Module struct {
	*elffile.File
	*symtab.Index
	rules *framerules.Code
	// releaseRoot lets go of the folder that Root leads to. It is nil if Root is "".
	releaseRoot func()

	mu    sync.Mutex
	sites map[unwind.PC]*Site
	// snippets holds the few bytes of code that walks have asked for at an address.
	snippets map[uint64][]byte
	// calls holds the results of searches for calls.
	calls stacks.Cache[callSearch, []uint64]
}

// New takes over a file.
func New(file *elffile.File) *Module {
	index := symtab.NewIndex(file)
	return &Module{File: file, Index: index, rules: framerules.New(file, index), sites: map[unwind.PC]*Site{}, snippets: map[uint64][]byte{}}
}

// Close closes the module's files. Its sites stay valid, and every read of it fails.
func (m *Module) Close() {
	m.File.Close()
	if m.releaseRoot != nil {
		m.releaseRoot()
	}
}

// HasCFI says whether a fair part of the module's code has call frame information.
func (m *Module) HasCFI() bool { return m.rules.HasCFI() }

// GoroutinePlan returns what a copy must hold for a walk through the module's Go code, or nil.
func (m *Module) GoroutinePlan() readplan.Plan { return m.rules.GoroutinePlan() }

// HasAllNames says whether the file names its functions, and not just those that it exports.
func (m *Module) HasAllNames() bool {
	return m.HasSection(".symtab") || m.HasSection(".gnu_debugdata") || m.rules.GoTable() != nil
}
