package attach

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"sync/atomic"
	"time"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/elffile"
	"pmprof/driver/internal/engine"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/meter"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/osthread"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/threads"
	"pmprof/driver/internal/waits"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// Foreign takes rounds of a process that /proc does not show: one in a core file, or behind
// gdbserver. Nothing tells whether its threads sleep, so each is read in every round.
type Foreign struct {
	engine.Shared
	walker
	Place
	selection stacks.Selection
	open      func(path string) (*os.File, error)

	debugger *debugger
	running  atomic.Pointer[debugger]
	coreFile *os.File
	// files holds the mappings of each file that was seen, and loaded is when they were last listed.
	files  map[mappedFile][]*module.Mapping
	loaded time.Time

	program string
	process stacks.Process
	threads map[int]*foreignThread
}

type foreignThread struct {
	identity *stacks.Thread
	pauses   meter.Account
}

// Place says where a foreign process is: in Core, or at Remote. Executable, if set, is its program.
type Place struct {
	Core, Executable, Remote string
}

// NewForeign returns an engine that is connected by Start.
func NewForeign(shared engine.Shared, place Place, selection stacks.Selection) *Foreign {
	f := &Foreign{
		Shared: shared, Place: place, selection: selection,
		files: map[mappedFile][]*module.Mapping{}, threads: map[int]*foreignThread{},
	}
	f.code = walk.NewProcess(shared.Modules.NewForeignSpace(func(address uint64, into []byte) int {
		return copy(into, f.memory(address, len(into)))
	}))
	return f
}

// Start opens the core file or connects, and loads the symbols.
func (f *Foreign) Start(ctx context.Context) (err error) {
	if f.debugger != nil {
		return nil
	}
	f.GDB.DiesWithUs = f.Remote == ""
	if f.debugger, err = startDebugger(f.GDB, f.Remote != ""); err != nil {
		return err
	}
	f.running.Store(f.debugger)
	defer context.AfterFunc(ctx, f.debugger.Kill)()
	if err := f.debugger.TakeOverModules(); err != nil {
		return err
	}
	if f.Remote != "" {
		err = f.connect()
	} else {
		err = f.openCore()
	}
	if err == nil {
		err = f.loadModules()
	}
	groups, _ := f.debugger.Run(patience, "-list-thread-groups")
	for _, group := range groups.Get("groups").Items {
		f.process = stacks.Process{PID: int(group.Uint("pid")), Name: path.Base(f.program)}
	}
	f.Meter.List(nil, f.process)
	f.loaded = time.Now()
	return err
}

func (f *Foreign) openCore() error {
	f.open = openRegular
	file, err := openRegular(f.Core)
	if err == nil {
		f.coreFile = file // gdb opens it again later
		// This name needs no quoting, which gdb's versions disagree on.
		_, err = f.debugger.Run(gdb.Patience, gdb.CLI("core-file %s", elffile.OpenPath(file)))
	}
	if err != nil {
		return fmt.Errorf("open the core file %s: %w", f.Core, err)
	}
	return nil
}

func (f *Foreign) connect() error {
	f.open = f.fetch
	// If pmprof dies, gdb exits, and would kill a process that gdbserver had started.
	if err := f.debugger.Set("remote kill-packet off", "tcp auto-retry off", "remotetimeout 10"); err != nil {
		return err
	}
	if arch.Host.GDBName != "" && f.debugger.Program.Lacks("expat") {
		if err := f.debugger.Set(gdb.NativeTarget...); err != nil {
			return err
		}
	}
	if _, err := f.debugger.Do(patience, "-target-select remote "+f.Remote); err != nil {
		return fmt.Errorf("connect to %s: %w; start gdbserver --attach there", f.Remote, err)
	}
	// gdbserver has held the process since it attached.
	if err := f.debugger.listThreads(); err != nil {
		return err
	}
	return f.debugger.do("-exec-continue --all")
}

// Round reads every selected thread.
func (f *Foreign) Round(time.Time) (changes []rounds.Change, err error) {
	if f.Remote != "" && time.Since(f.loaded) > time.Second {
		f.loaded = time.Now()
		err = f.loadModules()
	}
	_, resumeErr := f.resumeOthers("")
	if err = errors.Join(err, resumeErr, f.debugger.listThreads()); err != nil {
		return nil, err
	}
	if len(f.debugger.threads) == 0 {
		return nil, threads.ErrExited
	}
	for tid := range f.threads {
		if _, lives := f.debugger.threads[tid]; !lives {
			changes = append(changes, rounds.Change{Key: tid})
			delete(f.threads, tid)
		}
	}
	var coreWaits map[int]*stacks.Wait
	if f.coreFile != nil {
		coreWaits = waits.OfCore(f.coreFile, f.code.Space)
	}
	for _, tid := range slices.Sorted(maps.Keys(f.debugger.threads)) {
		t := f.thread(tid)
		change := rounds.Change{Key: tid, Thread: t.identity, Wait: coreWaits[tid]}
		if f.selection.Thread(t.identity) {
			if change.Reading, err = f.sample(t, f.debugger.threads[tid]); err != nil {
				return nil, err
			}
		}
		changes = append(changes, change)
	}
	return changes, nil
}

func (f *Foreign) thread(tid int) *foreignThread {
	if f.threads[tid] == nil {
		f.threads[tid] = &foreignThread{}
	}
	t := f.threads[tid]
	identity := stacks.Thread{PID: f.process.PID, TID: tid, Name: f.debugger.threads[tid].name, Process: f.process.Name}
	if t.identity == nil || *t.identity != identity {
		t.identity = &identity
	}
	return t
}

func (f *Foreign) sample(t *foreignThread, info threadInfo) (*rounds.Reading, error) {
	began := time.Now()
	if !info.stopped {
		if stopped, err := f.interrupt(info.id); !stopped {
			return nil, err
		}
	}
	s, err := f.debugger.read(f.Shared, info.id, f.site, &f.walker)
	if err == nil && f.Remote != "" {
		err = f.debugger.do("-exec-continue --thread " + info.id)
		f.Meter.Stopped(&t.pauses, time.Since(began), false)
	}
	if err != nil {
		return nil, err
	}
	return rounds.Finished(f.debugger.result(s)), nil
}

// interrupt stops a thread, and lets any other go that has stopped late.
func (f *Foreign) interrupt(id string) (stopped bool, err error) {
	if _, err := f.debugger.Run(patience, "-exec-interrupt --thread "+id); err != nil {
		return false, gdb.UnlessRefused(err)
	}
	for timeout := time.After(stopPatience); !stopped && err == nil; {
		select {
		case <-f.debugger.hasStops:
			stopped, err = f.resumeOthers(id)
		case <-timeout:
			return false, nil
		}
	}
	return stopped, err
}

// resumeOthers lets go of the threads that have stopped, but for one, and says if that was among them.
func (f *Foreign) resumeOthers(wanted string) (found bool, err error) {
	for _, record := range f.debugger.takeStops() {
		switch id := record.Str("thread-id"); id {
		case "":
		case wanted:
			found = true
		default:
			err = errors.Join(err, f.debugger.do("-exec-continue --thread "+id))
		}
	}
	return found, err
}

// Idle waits. It may return early.
func (f *Foreign) Idle(until time.Time) {
	_, _ = f.resumeOthers("") // the next round meets a failure again
	osthread.Sleep(until)
}

// Stop has nothing to do, since no thread is held between rounds.
func (f *Foreign) Stop() {}

// Abandon has nothing to do, since Start gives up when its context ends.
func (f *Foreign) Abandon() {}

// Helpers returns the pid of the gdb.
func (f *Foreign) Helpers() (pids []int) {
	if d := f.running.Load(); d != nil {
		pids = append(pids, d.PID)
	}
	return pids
}

// Close detaches, and ends gdb.
func (f *Foreign) Close() {
	if f.debugger != nil {
		if f.Remote != "" {
			_ = f.debugger.do("-target-detach")
		}
		f.debugger.Close()
	}
	_ = f.coreFile.Close() // which a nil file allows
}
