package trace

// Breakpoints are set by name, never by address. gdb would plant an address in every process, whatever
// program it runs, but it looks a name up in each.

import (
	"fmt"
	"slices"
	"strings"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/mi"
)

// maxFunctions is the most breakpoints that one module gets. gdb goes through all of them for each
// that it sets or meets, so its time grows with the square.
const maxFunctions = 20000

// addNewModules gives the observer those modules of a stopped thread's process that are new.
func (s *session) addNewModules(t *thread) error {
	p := t.inferior
	p.space = nil
	program := proc.Program(t.tid)
	for _, mapping := range s.spaceOf(t).Mappings() {
		m := mapping.Module
		if m == nil || p.modules[m] {
			continue
		}
		p.modules[m] = true
		if numbers, known := s.breakpoints[m]; known {
			s.enable(numbers)
			continue
		}
		numbers, err := s.observer.addModule(m, m.Path == program)
		if err != nil && !s.shared.Begun() {
			return err
		}
		if err != nil { // What was gathered so far is worth more than this module.
			s.shared.note("%v", err)
		}
		s.breakpoints[m] = numbers
	}
	s.forgetUnused()
	return nil
}

// enable enables the breakpoints that a new process needs. When gdb is asked to disable a breakpoint's
// only location, it disables the whole breakpoint. That location will now be hit once more.
func (s *session) enable(numbers []string) {
	if len(numbers) == 0 {
		return
	}
	reply, _ := s.do("-break-list")
	disabled := map[string]bool{}
	for _, breakpoint := range reply.Get("BreakpointTable").Get("body").Items {
		disabled[breakpoint.Str("number")] = breakpoint.Str("enabled") == "n"
	}
	numbers = slices.DeleteFunc(slices.Clone(numbers), func(n string) bool { return !disabled[n] })
	if len(numbers) > 0 {
		s.gdb.Send("-break-enable " + strings.Join(numbers, " "))
	}
}

// forgetUnused makes gdb forget dead processes, and the breakpoints of modules that no live one has. Those
// could not serve again, since gdb disables a breakpoint that has lost all its locations.
func (s *session) forgetUnused() {
	living := s.living()
	for m, numbers := range s.breakpoints {
		if !slices.ContainsFunc(living, func(p *inferior) bool { return p.modules[m] }) {
			s.remove(numbers)
			delete(s.breakpoints, m)
		}
	}
	for group := range s.deadGroups {
		s.gdb.Send("-remove-inferior " + group)
	}
	clear(s.deadGroups)
}

func (s *session) remove(numbers []string) {
	if len(numbers) > 0 { // Without any, gdb would delete all.
		s.gdb.Send("-break-delete " + strings.Join(numbers, " "))
	}
}

// insert sets a breakpoint that has no location yet, and returns its number.
func (s *session) insert(location string) (string, error) {
	reply, err := s.do("-break-insert -f %s", location)
	return reply.Get("bkpt").Str("number"), err
}

// insertAll sets a breakpoint with the options at each of a module's functions, and passes it to inserted.
func (s *session) insertAll(m *module.Module, options string, names []string, inserted func(breakpoint mi.Value)) error {
	if len(names) > maxFunctions {
		return fmt.Errorf("set breakpoints in %s: it has %d such functions, and gdb can bear %d; choose fewer with a regex", m.Path, len(names), maxFunctions)
	}
	for _, name := range names {
		if s.shared.ctx.Err() != nil {
			return fmt.Errorf("set breakpoints in %s: the run ended first", m.Path)
		}
		switch reply, err := s.do("-break-insert -f %s%s", options, atFunction(name)); {
		case err == nil:
			inserted(reply.Get("bkpt"))
		case gdb.Refused(err):
			s.shared.note("%s has no breakpoint, so it is never seen to run: %v", name, err)
		default:
			return err
		}
	}
	return nil
}
