package gdb

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"pmprof/driver/internal/module"
)

// Layout tells gdb which modules lie where. gdb's own way, by the loader's list and by file name,
// takes a breakpoint to stay current, and finds the wrong file in a container or after an upgrade.
type Layout struct {
	session *Session
	placed  map[*module.Module]*placement
	// spare is the next address that no process uses.
	spare uint64
	// detour leads to the root folder through a deleted one. gdb resolves the name of each file that
	// it is given, and opens the result again later, when that may be another file. A name that
	// starts with the detour can be opened but not resolved, so gdb keeps it.
	detour string
	files  []*os.File
}

type placement struct {
	// paths are those of the debug file, if we found one, and of the module.
	paths  []string
	bias   uint64
	loaded bool
}

// NewLayout takes over gdb's loading of modules.
func NewLayout(session *Session) (*Layout, error) {
	l := &Layout{session: session, placed: map[*module.Module]*placement{}, spare: 1 << 60}
	if err := l.makeDetour(); err != nil {
		return nil, fmt.Errorf("make a temporary folder: %w; set TMPDIR to one that is writable", err)
	}
	// No file is below /dev/null, so gdb finds none by itself.
	if err := session.Set("sysroot /dev/null", "auto-solib-add off", "exec-file-mismatch off", "trust-readonly-sections on"); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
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
	l.files = append(l.files, folder)
	l.detour = module.FilePath(folder) + strings.Repeat("/..", strings.Count(resolved, "/"))
	return nil
}

// Close closes the files that were opened for gdb.
func (l *Layout) Close() {
	for _, file := range l.files {
		_ = file.Close()
	}
}

// Has says whether gdb has the mapping's module at the mapping's address.
func (l *Layout) Has(m *module.Mapping) bool {
	p := l.placed[m.Module]
	return m.Module == nil || p != nil && p.loaded && p.bias == m.Bias
}

// Match puts the modules where a process has them, moving away any that are in the way.
func (l *Layout) Match(mappings []*module.Mapping) error {
	largest := map[*module.Module]*module.Mapping{} // which gdb gets, of a module that is mapped twice
	for _, m := range mappings {
		if other := largest[m.Module]; other == nil || m.End-m.Start > other.End-other.Start {
			largest[m.Module] = m
		}
	}
	for _, m := range mappings {
		if largest[m.Module] == m && !l.Has(m) {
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
		if p.loaded && other.Start+p.bias < m.End+bias && m.Start+bias < other.End+p.bias {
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
	if err := l.each(p, fmt.Sprintf("add-symbol-file -o %#x -- %%s", bias)); err != nil {
		return err
	}
	if p.loaded {
		err = l.unload(p)
	}
	p.bias, p.loaded = bias, true
	return err
}

func (l *Layout) unload(p *placement) error {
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

func (l *Layout) placement(m *module.Module) (*placement, error) {
	if p := l.placed[m]; p != nil {
		return p, nil
	}
	p := &placement{}
	if file := m.OpenDebugFile(l.session.options.DebugDirs); file != nil {
		l.files, p.paths = append(l.files, file), append(p.paths, l.detour+module.FilePath(file))
	}
	l.placed[m], p.paths = p, append(p.paths, l.detour+m.OpenPath())
	if m.Root == "" {
		return p, nil
	}
	return p, l.session.AddDebugDir(l.detour + m.Root + module.SystemDebugDir)
}
