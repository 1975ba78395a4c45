// Package transfers tells which threads a stop would harm by cutting a transfer short.
//
// A stop acts like a signal. A blocking write to a pipe, socket or terminal then returns what it has written so
// far, and a read of /dev/urandom what it has read. A program without signal handlers never sees that otherwise,
// so many do not check, and lose data. /proc does not show whether a running thread is in a call. So we go by
// what it has moved of late, by the descriptors that are open, and by the calls in which it was found asleep.
package transfers

import (
	"fmt"
	"strconv"
	"time"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/proc"
)

const (
	// surveyTime is how long Survey watches threads, and surveyPause is the time between its looks.
	surveyTime  = 15 * time.Millisecond
	surveyPause = 100 * time.Microsecond
	// newborn is the CPU time up to which a process may still be in its first large read.
	newborn = 20 * time.Millisecond
)

// Process watches the threads of one process. It belongs to one goroutine.
type Process struct {
	files   *proc.Process
	memory  Memory
	threads map[int]*history
	// open holds the kinds of its descriptors, which are read again after openExpires.
	open        kinds
	openExpires time.Time
	// blocks says that one of its threads was found in a transfer, which makes each new one suspect.
	blocks bool
}

// Watch returns the watch of a process. It reads nothing yet.
func Watch(files *proc.Process, memory Memory) *Process {
	return &Process{files: files, memory: memory, threads: map[int]*history{}}
}

// Forget drops a thread that has ended.
func (p *Process) Forget(tid int) { delete(p.threads, tid) }

func (p *Process) historyOf(tid int) *history {
	if p.threads[tid] == nil {
		p.threads[tid] = &history{}
		if p.blocks {
			p.threads[tid].blocksUntil = horizon
		}
	}
	return p.threads[tid]
}

// AtRisk says whether a thread must be left running now.
func (p *Process) AtRisk(t *proc.Thread) bool { return p.judge(t) == atRisk }

func (p *Process) judge(t *proc.Thread) verdict {
	now := readCounters(t)
	if t.TID == p.files.PID && now.cpu < newborn && kindsOfAll(t.TID)&readsDevice != 0 {
		return atRisk
	}
	readDetails := func() details {
		status, _ := proc.ReadStatus(t.TID)
		user, system := t.Ticks()
		return details{status.Sleeps, user, system}
	}
	return p.historyOf(t.TID).judge(now, readDetails, func() kinds { return p.openKinds(t.TID) })
}

func readCounters(t *proc.Thread) counters {
	runs, _ := t.Runs()
	return counters{t.IO(), time.Duration(runs.Nanoseconds)}
}

// openKinds spends at most a fiftieth of the time on reading descriptors, of which a server has thousands.
func (p *Process) openKinds(tid int) kinds {
	if began := time.Now(); began.After(p.openExpires) {
		p.open = kindsOfAll(tid)
		p.openExpires = began.Add(50 * time.Since(began))
	}
	return p.open
}

// canCut says whether a stop can cut a thread's transfer short.
func (p *Process) canCut(tid int, t transfer) bool {
	switch {
	case t.cutOn == 0:
		return true
	case t.fd == arch.UnknownArgument:
		return t.canBeCut(p.openKinds(tid))
	}
	return t.canBeCut(kindsOf(tid, strconv.Itoa(int(int32(t.fd)))))
}

// Asleep is told of each call in which a thread is found asleep.
func (p *Process) Asleep(t *proc.Thread, call *proc.Syscall) {
	if found, ok := transferOf(call.Call, &call.Args, p.memory); ok && found.cutOn == writesBlocking && p.canCut(t.TID, found) {
		p.blocks = true
		p.historyOf(t.TID).sleptInTransfer(readCounters(t))
	}
}

// Stopped is told of each stop of a thread, with its registers. It returns an error if the stop has cut a transfer
// short. The thread is then at risk until it is seen to have sent the rest, which most never are.
func (p *Process) Stopped(tid int, context *arch.Context) error {
	h := p.historyOf(tid)
	h.details.sleeps++ // The kernel counts a stop as a sleep.
	call, ok := arch.Host.ReturnedCall(context, p.memory)
	if !ok || call.Result <= 0 {
		return nil
	}
	done := uint64(call.Result)
	t, ok := transferOf(call.Number, &call.Args, p.memory)
	if !ok || done >= t.size || !p.canCut(tid, t) {
		return nil
	}
	p.blocks = true
	h.cut = &cut{asked: t.size, before: h.counters.IO}
	return fmt.Errorf("a transfer of thread %d came back with %d of %d bytes", tid, done, t.size)
}

// Survey watches processes for a moment before their first stop, to find the threads that sleep in transfers.
// The kernel's counts do not show those that use send.
func Survey(processes ...*Process) {
	for deadline := time.Now().Add(surveyTime); time.Now().Before(deadline); time.Sleep(surveyPause) {
		for _, p := range processes {
			p.eachThread(func(t *proc.Thread) {
				if call, _ := t.Syscall(); call != nil {
					p.Asleep(t, call)
				} else {
					p.judge(t)
				}
			})
		}
	}
}

// Find returns a thread of a process that makes large transfers which block, or 0. It takes a moment.
func Find(files *proc.Process) (tid int) {
	p := Watch(files, func(address uint64, into []byte) int { return proc.ReadMemory(files.PID, address, into) })
	Survey(p)
	p.blocks = false
	p.eachThread(func(t *proc.Thread) {
		if tid == 0 && p.judge(t) != noTransfers {
			tid = t.TID
		}
	})
	return tid
}

func (p *Process) eachThread(visit func(*proc.Thread)) {
	for _, tid := range p.files.Threads() {
		t := p.files.Thread(tid)
		visit(t)
		t.Close()
	}
}
