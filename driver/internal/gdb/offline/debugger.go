// Package offline keeps one gdb running that is attached to no process. It names addresses, finishes the stacks that
// the walk could not, and evaluates expressions. Its target is a read-only stub, and its files are those that pmprof
// holds open, so it needs no live process and can touch none.
package offline

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/stacks"
)

const (
	// tries is how many gdbs in a row are given the same work.
	tries = 2
	// When gdb has failed maxFailures times within a failureWindow, none is started for the rest of it.
	maxFailures   = 4
	failureWindow = 5 * time.Minute
	// maxForgotten is how many modules one gdb may load and drop. It does not free all that they took.
	maxForgotten = 2000
)

var errAbandoned = errors.New("gdb is no longer wanted")

// Debugger starts its gdb at the first need, and again after a failure. Any goroutine may use it.
type Debugger struct {
	options gdb.Options
	note    func(format string, args ...any)
	// running and abandoned can be reached while mu is held for a long command.
	running   atomic.Pointer[session]
	abandoned atomic.Bool

	// mu is held while gdb works, and guards the rest.
	mu sync.Mutex
	// failures holds the times of gdb's latest failures, oldest first.
	failures []time.Time
	// forgotten counts the modules that were closed since gdb started.
	forgotten int
	// banned holds the modules that gdb is not asked to name any more. It has failed twice at one address of
	// theirs, or their debug info took too much memory.
	banned map[*module.Module]bool
}

// New returns a debugger, which tells note of gdb's failures.
func New(options gdb.Options, note func(format string, args ...any)) *Debugger {
	options.DiesWithUs = true
	return &Debugger{options: options, note: note, banned: map[*module.Module]bool{}}
}

// PID returns gdb's pid, or 0.
func (d *Debugger) PID() int {
	if s := d.running.Load(); s != nil {
		return s.PID
	}
	return 0
}

// Abandon kills gdb at once, and starts no other.
func (d *Debugger) Abandon() {
	d.abandoned.Store(true)
	if s := d.running.Load(); s != nil {
		s.Kill()
	}
}

// FreeMemory kills gdb for the memory that it takes, and says whether there was one. Another starts at the next need.
func (d *Debugger) FreeMemory() bool {
	s := d.running.Load()
	if s != nil {
		s.tooLarge.Store(true)
		s.Kill()
	}
	return s != nil
}

// Close ends gdb.
func (d *Debugger) Close() {
	d.Abandon()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.end()
}

// Forget closes a module, and takes it away from gdb.
func (d *Debugger) Forget(m *module.Module) {
	d.mu.Lock()
	defer d.mu.Unlock()
	m.Close()
	delete(d.banned, m)
	s := d.running.Load()
	if s == nil {
		return
	}
	d.forgotten++
	if d.forgotten >= maxForgotten {
		d.end()
	} else if err := s.Layout.DropClosed(); err != nil {
		d.fail(err)
	}
}

// Frames returns the functions that are inlined at a site, innermost first, and the one that they are in. It returns
// none if gdb cannot be asked. Then final says that no later gdb will be either.
func (d *Debugger) Frames(site *module.Site) (frames []stacks.Frame, final bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	m := site.Module
	if d.options.Lacking != nil || m.Closed() || d.banned[m] {
		return nil, true
	}
	asked := 0
	answered := d.use(func(s *session) (err error) {
		asked++
		frames, err = s.frames(site)
		return err
	})
	if answered {
		return frames, true
	}
	if asked == tries && !d.banned[m] {
		d.banned[m] = true
		d.note("gdb fails on %s, so its names come from its symbol table alone", m.Path)
	}
	return nil, d.banned[m]
}

// available says whether gdb may be asked now. mu must be held.
func (d *Debugger) available() bool {
	resting := len(d.failures) == maxFailures && time.Since(d.failures[0]) < failureWindow
	return d.options.Lacking == nil && !resting && !d.abandoned.Load()
}

// use runs work on gdb, and says whether it succeeded. If gdb fails, a new one gets a second try. mu must be held.
func (d *Debugger) use(work func(*session) error) bool {
	for try := 0; try < tries && d.available(); try++ {
		s, err := d.start()
		if err == nil {
			err = work(s)
		}
		if err == nil {
			return true
		}
		d.fail(err)
	}
	return false
}

// start returns the running gdb, or a new one.
func (d *Debugger) start() (*session, error) {
	if s := d.running.Load(); s != nil {
		return s, nil
	}
	s, err := startSession(d.options)
	if err != nil {
		return nil, err
	}
	s.Layout.SymbolsOnly = d.banned
	s.Layout.Note = d.note
	d.running.Store(s)
	d.forgotten = 0
	if d.abandoned.Load() { // Abandon may have come too early to kill it.
		return nil, errAbandoned
	}
	return s, nil
}

// fail ends a gdb that has died or hangs, or notes that none could be started. mu must be held.
func (d *Debugger) fail(err error) {
	s := d.running.Load()
	ran := d.end()
	if d.abandoned.Load() || ran && s.tooLarge.Load() && d.makeRoom(s) {
		return
	}
	d.failures = append(d.failures[max(0, len(d.failures)+1-maxFailures):], time.Now())
	switch {
	case !ran:
		d.note("gdb cannot be used, so names come from symbol tables alone: %v", err)
	case d.available():
		d.note("the gdb that names frames was restarted: %v", err)
	default:
		d.note("gdb failed %d times, so for some minutes names came from symbol tables alone: %v", maxFailures, err)
	}
}

// makeRoom sees to it that the next gdb takes less memory than one that was too large, and says whether it could.
func (d *Debugger) makeRoom(s *session) bool {
	// gdb keeps all that it has read. If it took this long to grow, a new one has room for a while.
	const slowGrowth = 10 * time.Minute
	if time.Since(s.started) > slowGrowth {
		d.note("the gdb that names frames was restarted, to stay within --max-memory")
		return true
	}
	m := s.Layout.Heaviest()
	if m != nil {
		d.banned[m] = true
		d.note("the debug info of %s does not fit within --max-memory, so its names come from its symbol table alone", m.Path)
	}
	return m != nil
}

// end says whether there was a gdb to end.
func (d *Debugger) end() bool {
	s := d.running.Swap(nil)
	if s != nil {
		s.Close()
	}
	return s != nil
}
