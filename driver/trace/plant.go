package trace

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/mi"
	"pmprof/stacks"
)

// maxFunctions is the most breakpoints that one module gets. gdb goes through all of them for each
// that it sets or meets, so its time grows with the square.
const maxFunctions = 20000

// Breakpoints are set by name, never by address: gdb would plant an address in every process,
// whatever program it runs. It looks a name up in each process instead.

// plantModules gives the observer the modules of a stopped thread's process that are new.
func (s *session) plantModules(t *thread) error {
	p := t.process
	p.space = nil
	program, _ := os.Readlink(proc.Path(t.tid, "exe")) // a process that was killed has none
	program = strings.TrimSuffix(program, " (deleted)")
	for _, mapping := range s.spaceOf(t).Mappings() {
		m := mapping.Module
		if m == nil || p.modules[m] {
			continue
		}
		p.modules[m] = true
		if numbers, planted := s.planted[m]; planted {
			s.revive(numbers)
			continue
		}
		numbers, err := s.observer.plant(m, m.Path == program)
		if err != nil && !s.begun {
			return err
		}
		if err != nil { // what was gathered so far is worth more than this module
			s.note("%v", err)
		}
		s.planted[m] = numbers
	}
	s.sweep()
	return nil
}

// revive enables breakpoints that a process needs anew. Asked to disable a
// breakpoint's only place, gdb disables the breakpoint; that place will now be hit once more.
func (s *session) revive(numbers []string) {
	if len(numbers) == 0 {
		return
	}
	reply, _ := s.do("-break-list") // should gdb have ended, the next command says so
	disabled := map[string]bool{}
	for _, breakpoint := range reply.Get("BreakpointTable").Get("body").Items {
		disabled[breakpoint.Str("number")] = breakpoint.Str("enabled") == "n"
	}
	numbers = slices.DeleteFunc(slices.Clone(numbers), func(n string) bool { return !disabled[n] })
	if len(numbers) > 0 {
		s.gdb.Send("-break-enable " + strings.Join(numbers, " "))
	}
}

func (f *family) living() []*process {
	return slices.AppendSeq(slices.Collect(maps.Values(f.groups)), maps.Values(f.newborns))
}

// sweep makes gdb forget dead processes, and the breakpoints of modules that no live one has. Those
// could not serve again: gdb disables a breakpoint that has lost all its places.
func (s *session) sweep() {
	living := s.living()
	for m, numbers := range s.planted {
		if !slices.ContainsFunc(living, func(p *process) bool { return p.modules[m] }) {
			s.remove(numbers)
			delete(s.planted, m)
		}
	}
	for group := range s.deadGroups {
		s.gdb.Send("-remove-inferior " + group)
	}
	clear(s.deadGroups)
}

func (s *session) remove(numbers []string) {
	if len(numbers) > 0 { // without any, gdb would delete all
		s.gdb.Send("-break-delete " + strings.Join(numbers, " "))
	}
}

// atFunction is the location of the functions that have exactly this name.
func atFunction(name string) string { return "--qualified --function " + mi.Quote(name) }

// insert sets a breakpoint that may have no place yet, and returns its number.
func (s *session) insert(location string) (string, error) {
	reply, err := s.do("-break-insert -f %s", location)
	s.noteLocations(reply.Get("bkpt"))
	return reply.Get("bkpt").Str("number"), err
}

// insertAll sets a breakpoint with the options at each function of a module.
func (s *session) insertAll(m *module.Module, options string, names []string) ([]string, error) {
	if len(names) > maxFunctions {
		return nil, fmt.Errorf("set breakpoints in %s: it has %d such functions, and gdb can bear %d; choose fewer with a regex", m.Path, len(names), maxFunctions)
	}
	var numbers []string
	for _, name := range names {
		select {
		case <-s.cancelled:
			return numbers, fmt.Errorf("set breakpoints in %s: the run ended first", m.Path)
		default:
		}
		switch number, err := s.insert(options + atFunction(name)); {
		case err == nil:
			numbers = append(numbers, number)
		case gdb.Refused(err):
			s.note("%s has no breakpoint, so it is never seen to run: %v", name, err)
		default:
			return numbers, err
		}
	}
	return numbers, nil
}

// numberOf returns that of a breakpoint at a frame's address that was set for its function, or "".
func (s *session) numberOf(f frame) string {
	for function, number := range s.numbersAt[f.Address] {
		if (&stacks.Frame{Name: function}).ShortName() == f.ShortName() {
			return number
		}
	}
	return ""
}

// noteLocations reads a breakpoint, which lists its places only if they are several or unusual:
//
//	{number="1",enabled="y",addr="<MULTIPLE>",locations=[{number="1.1",enabled="N",addr="0x1139"}]}
//
// A capital N is a place where the condition makes no sense.
func (s *session) noteLocations(breakpoint mi.Value) {
	number := breakpoint.Str("number")
	places := breakpoint.Get("locations").Items
	if len(places) == 0 {
		places = []mi.Item{{Value: breakpoint}}
	}
	for _, place := range places {
		address := place.Uint("addr")
		if address == 0 {
			continue
		}
		usable := !strings.HasPrefix(place.Str("enabled"), "N")
		s.located[number] = s.located[number] || usable
		if function := place.Str("func"); usable {
			if s.numbersAt[address] == nil {
				s.numbersAt[address] = map[string]string{}
			}
			s.numbersAt[address][function] = number
		} else if function != "" {
			s.note("the condition makes no sense in %s, so hits there were not counted", function)
		}
	}
}

// moduleSet is the modules that the user has named.
type moduleSet struct {
	names []string
	seen  map[string]bool
}

func newModuleSet(names []string) moduleSet { return moduleSet{names, map[string]bool{}} }

// has says whether a name is a path to the module, or its file's name, in which the ending may be
// left out: libz and libz.so.1 both name libz.so.1.2.13.
func (set moduleSet) has(m *module.Module) bool {
	found := false
	for _, name := range set.names {
		rest, prefixed := strings.CutPrefix(filepath.Base(m.Path), name)
		if prefixed && (rest == "" || rest[0] == '.') || name == m.Path || sameFile(name, m.OpenPath()) {
			set.seen[name] = true
			found = true
		}
	}
	return found
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

func (set moduleSet) noteUnseen(s *session) {
	for _, name := range set.names {
		if !set.seen[name] {
			s.note("no process loaded a module called %s", name)
		}
	}
}
