package attach

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/ptrace"
	"pmprof/driver/internal/round"
	"pmprof/driver/internal/unwind"
	"pmprof/stacks"
)

// Foreign takes rounds of a process that /proc does not show: one in a core file, or behind
// gdbserver. Nothing tells whether its threads sleep, so each is read in every round.
type Foreign struct {
	settings
	selection                stacks.Selection
	core, executable, remote string
	open                     func(path string) (*os.File, error)

	link     *link
	running  atomic.Pointer[link]
	layout   *gdb.Layout
	coreFile *os.File
	library  *module.Library
	walker   *walker
	// code holds the mappings of each file that was seen; mappings are the current ones, as of loaded.
	code     map[mappedFile][]*module.Mapping
	mappings []*module.Mapping
	loaded   time.Time
	sites    map[unwind.PC]*module.Site

	program string
	process atomic.Pointer[stacks.Process]
	seats   map[int]*foreignSeat
	table   stacks.Table
}

type foreignSeat struct {
	round.Seat
	thread  *stacks.Thread
	account round.Account
}

// Place says where a foreign process is: in Core, or at Remote. Executable, if set, is its program.
type Place struct {
	Core, Executable, Remote string
}

// NewForeign returns a source that is connected by Ready.
func NewForeign(place Place, selection stacks.Selection, options gdb.Options, captures []stacks.Capture, meter *round.Meter) *Foreign {
	return &Foreign{
		settings: settings{options, captures, meter}, selection: selection,
		core: place.Core, executable: place.Executable, remote: place.Remote,
		library: module.NewLibrary(), walker: newWalker(options), code: map[mappedFile][]*module.Mapping{}, seats: map[int]*foreignSeat{},
	}
}

// Ready opens the core file or connects, and loads the symbols.
func (f *Foreign) Ready(ctx context.Context) (err error) {
	if f.link != nil {
		return nil
	}
	if f.link, err = startLink(f.settings, f.remote != ""); err != nil {
		return err
	}
	f.running.Store(f.link)
	defer context.AfterFunc(ctx, f.link.Kill)()
	if f.layout, err = gdb.NewLayout(f.link.Session); err != nil {
		return err
	}
	if f.remote != "" {
		err = f.connect()
	} else {
		err = f.openCore()
	}
	if err == nil {
		err = f.loadModules()
	}
	groups, _ := f.link.Run(patience, "-list-thread-groups")
	for _, group := range groups.Get("groups").Items {
		f.process.Store(&stacks.Process{PID: int(group.Uint("pid")), Name: path.Base(f.program)})
	}
	f.loaded = time.Now()
	return err
}

func (f *Foreign) openCore() error {
	f.open = openRegular
	file, err := openRegular(f.core)
	if err == nil {
		f.coreFile = file // gdb opens it again later
		// This name needs no quoting, which gdb's versions disagree on.
		_, err = f.link.Run(gdb.Patience, gdb.CLI("core-file %s", module.FilePath(file)))
	}
	if err != nil {
		return fmt.Errorf("open the core file %s: %w", f.core, err)
	}
	return nil
}

func (f *Foreign) connect() error {
	f.open = f.fetch
	// If pmprof dies, gdb exits, and would kill a process that gdbserver had started.
	if err := f.link.Set("remote kill-packet off", "tcp auto-retry off", "remotetimeout 10"); err != nil {
		return err
	}
	if runtime.GOARCH == "amd64" && f.link.Program.Lacks("expat") {
		if err := f.link.Set(gdb.AMD64Linux...); err != nil {
			return err
		}
	}
	if _, err := f.link.Do(patience, "-target-select remote "+f.remote); err != nil {
		return fmt.Errorf("connect to %s: %w; start gdbserver --attach there", f.remote, err)
	}
	// gdbserver has held the process since it attached.
	if err := f.link.listThreads(); err != nil {
		return err
	}
	return f.link.do("-exec-continue --all")
}

// Begin has nothing to do.
func (f *Foreign) Begin() error { return nil }

// Round reads every selected thread, and says whether the process lives on.
func (f *Foreign) Round() (changes []round.Change, alive bool, err error) {
	if f.remote != "" && time.Since(f.loaded) > time.Second {
		f.loaded, err = time.Now(), f.loadModules()
	}
	_, resumeErr := f.resumeOthers("")
	if err = errors.Join(err, resumeErr, f.link.listThreads()); err != nil {
		return nil, false, err
	}
	for tid, seat := range f.seats {
		if _, lives := f.link.threads[tid]; !lives {
			changes = append(changes, round.Change{Seat: &seat.Seat})
			delete(f.seats, tid)
		}
	}
	for _, tid := range slices.Sorted(maps.Keys(f.link.threads)) {
		seat := f.seat(tid)
		change := round.Change{Seat: &seat.Seat, Thread: seat.thread}
		if f.selection.Thread(seat.thread) {
			if change.Shot, err = f.sample(seat, f.link.threads[tid]); err != nil {
				return nil, false, err
			}
		}
		changes = append(changes, change)
	}
	return changes, len(f.link.threads) > 0, nil
}

func (f *Foreign) seat(tid int) *foreignSeat {
	if f.seats[tid] == nil {
		f.seats[tid] = &foreignSeat{}
	}
	seat, process := f.seats[tid], f.Processes()[0]
	if thread := (stacks.Thread{PID: process.PID, TID: tid, Name: f.link.threads[tid].name, Process: process.Name}); seat.thread == nil || *seat.thread != thread {
		seat.thread = &thread
	}
	return seat
}

func (f *Foreign) sample(seat *foreignSeat, thread threadInfo) (*round.Shot, error) {
	began := time.Now()
	if !thread.stopped {
		if stopped, err := f.interrupt(thread.id); !stopped {
			return nil, err
		}
	}
	s, err := f.link.read(f.settings, thread.id, f.site, f.walker, image{f.mappings, f.site, f.memory})
	if err == nil && f.remote != "" {
		err = f.link.do("-exec-continue --thread " + thread.id)
		f.meter.Stopped(&seat.account, time.Since(began), false)
	}
	if err != nil {
		return nil, err
	}
	return round.NewShot().Finish(f.link.trace(s, &f.table), s.captured.Values), nil
}

// interrupt stops a thread, and lets any other go that has stopped late.
func (f *Foreign) interrupt(id string) (stopped bool, err error) {
	if _, err := f.link.Run(patience, "-exec-interrupt --thread "+id); err != nil {
		return false, unlessRefused(err)
	}
	for timeout := time.After(stopPatience); !stopped && err == nil; {
		select {
		case <-f.link.news:
			stopped, err = f.resumeOthers(id)
		case <-timeout:
			return false, nil
		}
	}
	return stopped, err
}

// resumeOthers lets go of the threads that have stopped, but for one, and says if that was among them.
func (f *Foreign) resumeOthers(wanted string) (found bool, err error) {
	for _, record := range f.link.takeStops() {
		switch id := record.Str("thread-id"); id {
		case "":
		case wanted:
			found = true
		default:
			err = errors.Join(err, f.link.do("-exec-continue --thread "+id))
		}
	}
	return found, err
}

// Idle waits. It may return early.
func (f *Foreign) Idle(until time.Time) {
	_, _ = f.resumeOthers("") // the next round meets a failure again
	ptrace.Sleep(until)
}

// Release has nothing to do: between rounds no thread is held.
func (f *Foreign) Release() {}

// Processes returns the one process.
func (f *Foreign) Processes() []stacks.Process {
	if process := f.process.Load(); process != nil {
		return []stacks.Process{*process}
	}
	return []stacks.Process{{}}
}

// Err returns the failure of the gdb that names the walk's frames. The other works only within calls.
func (f *Foreign) Err() error { return f.walker.namer.Err() }

// Abandon stops waiting for names.
func (f *Foreign) Abandon() { f.walker.namer.Abandon() }

// Helpers returns the pids of the gdbs.
func (f *Foreign) Helpers() (pids []int) {
	if l := f.running.Load(); l != nil {
		pids = append(pids, l.PID)
	}
	if pid := f.walker.namer.PID(); pid != 0 {
		pids = append(pids, pid)
	}
	return pids
}

// Close detaches, and ends gdb.
func (f *Foreign) Close() {
	if f.link != nil {
		if f.remote != "" {
			_ = f.link.do("-target-detach")
		}
		f.link.Close()
	}
	if f.layout != nil {
		f.layout.Close()
	}
	_ = f.coreFile.Close() // which a nil file allows
	f.walker.close()
	f.library.Close()
}
