package gdb

import (
	"os"
	"path/filepath"

	"pmprof/driver/internal/debugfile"
	"pmprof/driver/internal/elffile"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/symtab"
)

// placement is what gdb is given of one module.
type placement struct {
	// paths are those of the debug file, if gdb cannot find that by itself, and of the module.
	paths []string
	// opened holds the files that are open only for gdb.
	opened []*elffile.File
	// folders are where gdb is to look for more of the module's debug info. links is a temporary one among them, or "".
	folders []string
	links   string
	// weight is the size of the file with the debug info, unpacked, or else of the module.
	weight uint64
	// explodes says that one of the module's symbols demangles to a huge name, which would hang gdb.
	explodes    bool
	symbolsOnly bool

	bias   uint64
	loaded bool
}

func (p *placement) close() {
	for _, file := range p.opened {
		file.Close()
	}
	if p.links != "" {
		_ = os.RemoveAll(p.links)
	}
}

// placement finds the files of a module, once.
func (l *Layout) placement(m *module.Module) (*placement, error) {
	if p := l.placed[m]; p != nil {
		return p, nil
	}
	p := &placement{symbolsOnly: l.SymbolsOnly[m], explodes: symtab.HasExplodingName(m.ELF())}
	if !p.symbolsOnly {
		l.offerDebugInfo(m, p)
	}
	p.paths = append(p.paths, l.detour+m.OpenPath())
	l.placed[m] = p
	return p, l.searchFolders()
}

func (l *Layout) offerDebugInfo(m *module.Module, p *placement) {
	withDWARF := m.File
	if debug := l.debugFile(m); debug != nil {
		withDWARF = debug.File
		p.explodes = p.explodes || symtab.HasExplodingName(debug.ELF())
		if debug.Found == debugfile.ByBuildID {
			defer debug.Close()
		} else { // gdb cannot find it by its name, since it is not told the module's.
			p.opened = append(p.opened, debug.File)
			p.paths = append(p.paths, l.detour+debug.OpenPath())
		}
	}
	for _, section := range withDWARF.ELF().Sections {
		p.weight += section.Size
	}
	if m.Root != "" {
		p.folders = append(p.folders, l.detour+m.Root+debugfile.SystemDir)
	}
	if name, path := debugfile.Shared(withDWARF, m.Root); path != "" {
		p.link(name, l.detour+path)
	}
	if withDWARF.HasSection(".debug_addr") {
		l.offerSplitDWARF(m, p)
	}
}

// debugFile returns the module's debug file, or nil.
func (l *Layout) debugFile(m *module.Module) *debugfile.File {
	s := l.session
	if found := debugfile.Of(m.File, s.options.DebugDirs); found != nil || m.HasDebugInfo() || len(s.ownServers) == 0 {
		return found
	}
	fetched, err := debugfile.Identity{Path: m.Path, BuildID: m.BuildID}.FindOrFetch(nil, s.ownServers)
	if err != nil && l.Note != nil {
		l.Note("a debug file could not be fetched: %v", err)
	}
	if fetched == nil {
		return nil
	}
	return &debugfile.File{File: fetched, Found: debugfile.ByName}
}

// offerSplitDWARF lets gdb find the .dwo files beside a module, and its .dwp file. gdb looks for the latter
// under the last part of the path that it was given, so that name becomes a link. It checks by ids that what
// it finds is of the same build.
func (l *Layout) offerSplitDWARF(m *module.Module, p *placement) {
	home := m.Root + filepath.Dir(m.Path)
	if searchable(home) {
		p.folders = append(p.folders, l.detour+home)
	}
	for _, folder := range append([]string{home}, l.session.options.DebugDirs...) {
		dwp := filepath.Join(folder, filepath.Base(m.Path)+".dwp")
		if info, err := os.Stat(dwp); err != nil || !info.Mode().IsRegular() {
			continue
		}
		for _, path := range append([]string{m.OpenPath()}, p.paths...) {
			p.link(filepath.Base(path)+".dwp", l.detour+dwp)
		}
		return
	}
}

// link lets gdb find a file under a name, in a folder that it searches. If that fails, the frames still have
// their symbols' names.
func (p *placement) link(name, target string) {
	if p.links == "" {
		p.links, _ = os.MkdirTemp("", "pmprof-")
	}
	if p.links == "" || !searchable(p.links) {
		return
	}
	path := filepath.Join(p.links, name)
	_ = os.MkdirAll(filepath.Dir(path), 0o700)
	_ = os.Symlink(target, path)
	p.folders = append(p.folders, p.links)
}
