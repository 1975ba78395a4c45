package gdb

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"pmprof/driver/internal/elffile"
	"pmprof/driver/internal/module"
)

// Layout tells gdb which modules lie where. gdb's own way, by the loader's list and by file name,
// takes a breakpoint to stay current, and finds the wrong file in a container or after an upgrade.
type Layout struct {
	// SymbolsOnly holds the modules whose debug info gdb must not read.
	SymbolsOnly map[*module.Module]bool
	// Note, unless it is nil, is told why a debug file could not be had.
	Note func(format string, args ...any)

	session *Session
	placed  map[*module.Module]*placement
	// spare is the next address for a module whose place does not matter. Linux puts no modules there. It stays below
	// 48 bits, since on arm64 gdb takes the higher ones for a tag or a signature, and clears them in a breakpoint.
	spare uint64
	// detour leads to the root folder through a deleted one. gdb resolves the name of each file that
	// it is given, and opens the result again later, when that may be another file. A name that
	// starts with the detour can be opened but not resolved, so gdb keeps it.
	detour        string
	deletedFolder *os.File
	// searched are the folders that gdb searches for the sake of single modules.
	searched []string
}

// TakeOverModules keeps gdb from loading modules by itself, and gives the session the Layout that does it instead.
func (s *Session) TakeOverModules() error {
	l := &Layout{session: s, placed: map[*module.Module]*placement{}, spare: 1 << 45}
	if err := l.makeDetour(); err != nil {
		return fmt.Errorf("make a temporary folder: %w; set TMPDIR to one that is writable", err)
	}
	s.Layout = l
	// No file is below /dev/null, so gdb finds none by itself.
	return s.Set("sysroot /dev/null", "auto-solib-add off", "exec-file-mismatch off", "trust-readonly-sections on")
}

func (l *Layout) makeDetour() error {
	path, err := os.MkdirTemp("", "pmprof-")
	if err != nil {
		return err
	}
	defer os.Remove(path)
	resolved, err := filepath.Abs(path)
	if err == nil {
		resolved, err = filepath.EvalSymlinks(resolved)
	}
	if err != nil {
		return err
	}
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	l.deletedFolder = folder
	l.detour = elffile.OpenPath(folder) + strings.Repeat("/..", strings.Count(resolved, "/"))
	return nil
}

// close closes the files that were opened for gdb.
func (l *Layout) close() {
	_ = l.deletedFolder.Close()
	for _, p := range l.placed {
		p.close()
	}
}

// DropClosed takes the modules that were closed away from gdb. Their paths will lead to other files.
func (l *Layout) DropClosed() error {
	for m, p := range l.placed {
		if !m.Closed() {
			continue
		}
		if err := l.unload(p); err != nil {
			return err
		}
		p.close()
		delete(l.placed, m)
	}
	return nil
}

// Heaviest returns the module whose debug info is likely to take most of gdb's memory, or nil.
func (l *Layout) Heaviest() (heaviest *module.Module) {
	for m, p := range l.placed {
		if !p.symbolsOnly && (heaviest == nil || p.weight > l.placed[heaviest].weight) {
			heaviest = m
		}
	}
	return heaviest
}

// Has says whether gdb has the mapping's module at the mapping's address.
func (l *Layout) Has(m *module.Mapping) bool {
	if m.Module == nil {
		return !m.Postponed()
	}
	p := l.placed[m.Module]
	return p != nil && p.loaded && p.bias == m.Bias
}

// Match puts the modules where a process has them, moving away any that are in the way.
func (l *Layout) Match(mappings []*module.Mapping) error {
	if err := l.DropClosed(); err != nil {
		return err
	}
	// Of a module that is mapped twice, gdb gets the larger mapping.
	largest := map[*module.Module]*module.Mapping{}
	for _, m := range mappings {
		if other := largest[m.Module]; other == nil || m.End-m.Start > other.End-other.Start {
			largest[m.Module] = m
		}
	}
	for _, m := range mappings {
		if m.Module != nil && !m.Module.Closed() && largest[m.Module] == m && !l.Has(m) {
			if err := l.place(m.Module, m.Bias); err != nil {
				return err
			}
		}
	}
	return nil
}

// Somewhere returns the bias at which gdb has a module, and loads it if need be. One copy serves to
// name the frames of every process that maps it.
func (l *Layout) Somewhere(m *module.Module) (uint64, error) {
	if p := l.placed[m]; p != nil && p.loaded {
		return p.bias, nil
	}
	const gap = 1 << 24
	bias := l.spare - m.Start
	l.spare += (m.End - m.Start + 2*gap) &^ (gap - 1)
	return bias, l.place(m, bias)
}

func (l *Layout) place(m *module.Module, bias uint64) error {
	for other, p := range l.placed {
		if other.Start+p.bias < m.End+bias && m.Start+bias < other.End+p.bias {
			if err := l.unload(p); err != nil {
				return err
			}
		}
	}
	p, err := l.placement(m)
	if err != nil {
		return err
	}
	// While it has the file at the old address, gdb need not read its debug info again. Of the
	// two copies, it then removes the older.
	if err := l.load(p, bias); err != nil {
		return err
	}
	err = l.unload(p)
	p.bias = bias
	p.loaded = true
	return err
}

// load gives gdb the files of a module.
func (l *Layout) load(p *placement, bias uint64) error {
	s := l.session
	command := fmt.Sprintf("add-symbol-file -o %#x -- %%s", bias)
	switch {
	case p.symbolsOnly: // -readnever does not hold for a debug file that gdb finds by itself.
		command = fmt.Sprintf("add-symbol-file -readnever -o %#x -- %%s", bias)
		s.Send(CLI("set debug-file-directory /dev/null"))
		defer func() { _ = s.searchAlso(l.searched) }() // The next command meets a failure again.
	case s.options.Debuginfod:
		s.Send("-gdb-set debuginfod enabled on")
		defer s.Send("-gdb-set debuginfod enabled off")
	}
	if p.explodes { // gdb demangles every symbol as it loads it. Site.Finish will do that in its place.
		s.Send("-gdb-set demangle-style none")
		defer s.Send("-gdb-set demangle-style auto")
	}
	return l.each(p, command)
}

func (l *Layout) unload(p *placement) error {
	if !p.loaded {
		return nil
	}
	p.loaded = false
	return l.each(p, "remove-symbol-file %s")
}

// each ignores a refusal: a file that gdb cannot read leaves its frames unnamed.
func (l *Layout) each(p *placement, command string) error {
	for _, path := range p.paths {
		if _, err := l.session.Run(Patience, CLI(command, path)); err != nil && !Refused(err) {
			return err
		}
	}
	return nil
}

// searchFolders has gdb search the folders of the modules that it has now.
func (l *Layout) searchFolders() error {
	var folders []string
	for _, p := range l.placed {
		folders = append(folders, p.folders...)
	}
	slices.Sort(folders)
	folders = slices.Compact(folders)
	if slices.Equal(folders, l.searched) {
		return nil
	}
	l.searched = folders
	return l.session.searchAlso(folders)
}
