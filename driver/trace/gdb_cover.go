package trace

import (
	"fmt"
	"slices"
	"time"

	"pmprof/driver/internal/module"
	"pmprof/driver/mi"
)

// gdbCoverer catches the first call of each function with gdb's breakpoints.
type gdbCoverer struct {
	*coverer
	*session
}

func newGDBCoverer(c *coverer) *session {
	g := &gdbCoverer{coverer: c}
	g.session = newSession(c.run, g)
	g.namesOnly = true
	return g.session
}

func (g *gdbCoverer) prepare() error {
	if err := g.gdb.Set("$forking = 0"); err != nil || len(g.named) == 0 {
		return err
	}
	return g.stopAtLibraries()
}

func (g *gdbCoverer) addModule(m *module.Module, program bool) (numbers []string, err error) {
	var names []string
	for _, s := range g.watch(m, program).symbols {
		names = append(names, s.Name)
	}
	slices.Sort(names)
	err = g.insertAll(m, "", slices.Compact(names), func(breakpoint mi.Value) {
		number := breakpoint.Str("number")
		numbers = append(numbers, number)
		// A temporary breakpoint would go from all processes at once. gdb must pick the location
		// itself, at the hit, since the numbers of locations change with each fork.
		g.gdb.Send(fmt.Sprintf(`-break-commands %s "if !$forking" "disable %[1]s.$_hit_locno" "end"`, number))
	})
	if err != nil {
		delete(g.watched, m)
	}
	return numbers, err
}

func (g *gdbCoverer) threadStopped(t *thread, stop event) error {
	// A vfork's child shares its parent's breakpoints, so what it runs counts for the parent.
	p := g.memoryOwner(t.inferior).process
	g.list(p)
	if stop.because("fork") {
		g.list(g.newborns[int(stop.Uint("newpid"))].process)
		return g.resumeFork(t)
	}
	if stop.because("breakpoint-hit") {
		address := stop.Get("frame").Uint("addr")
		if m := module.Find(g.spaceOf(t).Mappings(), address); m != nil {
			g.reached(p, m.Module, address-m.Bias)
		}
	}
	return g.resume(t, 0, "continue")
}

// resumeFork has all breakpoints enabled when the child gets its locations, since it may run at once.
// Meanwhile a hit by another thread must not disable one.
func (g *gdbCoverer) resumeFork(parent *thread) error {
	g.gdb.Send("-gdb-set $forking = 1")
	defer g.gdb.Send("-gdb-set $forking = 0")
	var numbers []string
	for m := range parent.inferior.modules {
		numbers = append(numbers, g.breakpoints[m]...)
	}
	g.enable(numbers)
	return g.resume(parent, 0, "continue")
}

func (g *gdbCoverer) located(mi.Value) {}

func (g *gdbCoverer) threadLost(*thread, time.Time) {}
