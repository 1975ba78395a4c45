package attach

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/guard"
	"pmprof/driver/internal/proc"
)

// attach loads the symbols and only then attaches. A stopped process is read whole and left again,
// so that a SIGCONT finds it untraced.
func (p *process) attach(ctx context.Context) error {
	d, err := startDebugger(p.GDB, true)
	if err != nil {
		return err
	}
	p.debugger.Store(d)
	// gdb may be killed only until it attaches. After that, a kill would lose signals and stop new children.
	keepAlive := context.AfterFunc(ctx, d.Kill)
	err = p.load(d)
	if !keepAlive() {
		p.disconnect()
		return nil
	}
	if err != nil {
		return err
	}
	if p.guard, err = guard.Start(d.Session, p.pid, proc.State(p.pid) == 'T'); err != nil {
		return err
	}
	stopped := proc.State(p.pid) == 'T' // Read again, since the guard took a while to start.
	p.guard.Stopped(stopped)
	p.attachPerThread = !canAttachWhole(p.pid)
	if p.attachPerThread {
		if proc.HasIOWorkers(p.pid) {
			p.Meter.Note("process %d uses io_uring, whose requests gdb would cancel by attaching, so its main thread is read only while it sleeps; use another engine", p.pid)
		}
		p.listening.Store(true)
		return nil
	}
	command := "attach %d &"
	if stopped {
		command = "attach %d"
	}
	if err := p.attachTo(gdb.CLI(command, p.pid)); err != nil {
		return err
	}
	if stopped {
		defer p.disconnect()
		return p.readFrozen()
	}
	p.known.freeze(nil)
	err = p.settle()
	p.listening.Store(p.guard != nil)
	return err
}

// settle waits until the threads that the attach stopped are back where they were.
func (p *process) settle() error {
	for deadline := time.Now().Add(stopPatience); time.Now().Before(deadline); {
		if err := errors.Join(p.debugger.Load().ping(), p.serveStops()); err != nil || p.guard == nil {
			return err
		}
		held := slices.ContainsFunc(proc.ThreadIDs(p.pid), func(tid int) bool {
			status, _ := proc.ReadStatus(tid)
			return status.State == 't' || status.State != 'D' && status.StopPending()
		})
		time.Sleep(shortWait)
		if !held {
			break
		}
	}
	return nil
}

// attachTo tries more than once: a new child belongs to its parent's gdb for a moment.
func (p *process) attachTo(command string) (err error) {
	for range 5 {
		if _, err = p.debugger.Load().Run(patience, command); !gdb.Refused(err) {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
	if cause := proc.Check(p.pid); cause != nil {
		return cause
	}
	if scope := proc.YamaScope(); scope != "" && scope != "0" {
		return fmt.Errorf("%w; Yama lets only an ancestor trace (kernel.yama.ptrace_scope is %s), and gdb is none; use sudo or --engine snapshot", err, scope)
	}
	return err
}

// load gives a new gdb the process's modules.
func (p *process) load(d *debugger) error {
	if err := d.TakeOverModules(); err != nil {
		return err
	}
	if err := d.handleSignals(); err != nil {
		return err
	}
	if err := p.matchModules(); err != nil {
		return err
	}
	// Without a program file of its own, an old gdb takes the process for a 32-bit one.
	if d.Program.Major < 13 && p.canWalk() {
		return d.Set(gdb.NativeTarget...)
	}
	return nil
}

// matchModules tells gdb of the libraries that were loaded since the last time.
func (p *process) matchModules() error {
	if status, err := proc.ReadStatus(p.code.TID); err != nil || status.Dead() {
		p.code.TID, _ = proc.LiveThread(p.pid)
	}
	p.code.Tick()
	if !p.code.Reload() {
		return nil
	}
	return p.debugger.Load().Layout.Match(p.code.Mappings())
}

func stoppable(tid int) bool {
	status, err := proc.ReadStatus(tid)
	return err == nil && !status.Dead() && !stuck(tid)
}

// stuck says that a thread stays in uninterruptible sleep (state D), as the parent of a vfork does.
func stuck(tid int) bool {
	for range 20 {
		if proc.State(tid) != 'D' {
			return false
		}
		time.Sleep(time.Millisecond)
	}
	return true
}

// readFrozen reads every thread of a stopped process.
func (p *process) readFrozen() error {
	d := p.debugger.Load()
	frozen := map[int]frozenThread{}
	for deadline, waiting := time.Now().Add(stopPatience), true; waiting && time.Now().Before(deadline); {
		if err := d.listThreads(); err != nil {
			return err
		}
		waiting = false
		for tid, info := range d.threads {
			if _, done := frozen[tid]; done || !info.stopped {
				waiting = waiting || !done
				continue
			}
			stop, err := p.readStopped(tid, info.id, true)
			if err != nil {
				return err
			}
			frozen[tid] = frozenThread{}
			if stop.at != nil {
				frozen[tid] = frozenThread{stop.at.PC, stop.at.SP, p.resultOf(tid, stop)}
			}
			deadline = time.Now().Add(stopPatience)
		}
	}
	p.known.freeze(frozen)
	return nil
}
