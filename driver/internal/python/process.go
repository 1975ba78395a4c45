package python

import (
	"cmp"
	"runtime"
	"slices"
	"time"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/readplan"
	"pmprof/stacks"
)

// Process is the interpreter in one process.
type Process struct {
	*layout
	live objects
	// whileServing runs all work that takes more than a few reads.
	whileServing func(work func())
	// module holds the interpreter. runtimeState is the address of its _PyRuntime, and loop spans its evaluation loop.
	module       *module.Module
	runtimeState uint64
	loop         struct{ start, size uint64 }
	types        types

	// gil is the address of the main interpreter's GIL. It is 0 until that exists.
	gil uint64
	// slot is where every thread has the address of its own state, from its thread pointer. It is 0 until that is known.
	slot       int64
	slotSearch throttle
	// states lists the threads' states, as of listed.
	states []threadState
	listed throttle

	codes   stacks.Cache[uint64, *code]
	modules stacks.Cache[uint64, moduleNames]
	// threading is the address of the dict of the module of that name, or 0.
	threading uint64
	// namesRead is when the threads' names were last read, and ranSinceNames says that a thread has run since.
	namesRead     time.Time
	naming        throttle
	ranSinceNames bool

	// anyThreadsPlan is nil until slot is known.
	anyThreadsPlan readplan.Plan
}

// types holds the addresses of type objects.
type types struct{ code, function uint64 }

// throttle keeps work that is repeated to a small share of the time.
type throttle struct{ next time.Time }

// runThrottled does the work, unless it was done too recently. Without longestPause, one wait for a CPU would put
// it off for long.
func (p *Process) runThrottled(t *throttle, longestPause time.Duration, work func()) {
	const share = 50
	start := time.Now()
	if start.Before(t.next) {
		return
	}
	p.whileServing(work)
	t.next = start.Add(min(share*time.Since(start), longestPause))
}

func (p *Process) mainInterpreter() uint64 {
	// The list starts with the newest.
	const mostInterpreters = 1 << 10
	oldest := p.live.word(p.runtimeState + p.runtime.interpreters)
	for range mostInterpreters {
		next := p.live.word(oldest + p.interpreter.next)
		if next == 0 {
			break
		}
		oldest = next
	}
	return oldest
}

// threadState is a PyThreadState. threadID is the pthread_t of its thread.
type threadState struct{ address, threadID uint64 }

// refresh lists the threads' states, and learns what it can from them.
func (p *Process) refresh() {
	const pausePerThread = 2 * time.Millisecond // Meanwhile a new thread may have no Python frames.
	p.runThrottled(&p.listed, min(time.Duration(len(p.states)+1)*pausePerThread, time.Second), func() {
		p.states = p.listStates()
		if len(p.states) == 0 {
			return
		}
		p.gil = p.runtimeState + p.runtime.gil
		if p.minor >= 12 {
			p.gil = p.live.word(p.mainInterpreter() + p.interpreter.gil)
		}
		if p.slot != 0 {
			p.anyThreadsPlan = p.plan(0)
		} else if oldest := p.states[len(p.states)-1]; runtime.GOARCH == "amd64" { // There a pthread_t is the thread pointer.
			p.findSlot(oldest.threadID, oldest.address)
		}
	})
}

// listStates returns the states of all interpreters, the oldest last.
func (p *Process) listStates() (states []threadState) {
	seen := map[uint64]bool{0: true}
	for interpreter := p.live.word(p.runtimeState + p.runtime.interpreters); !seen[interpreter] && len(seen) < maxItems; {
		seen[interpreter] = true
		for state := p.live.word(interpreter + p.interpreter.threads); !seen[state] && len(seen) < maxItems; {
			seen[state] = true
			data := p.live.read(state, max(p.thread.next, p.thread.threadID)+8)
			states = append(states, threadState{state, wordAt(data, p.thread.threadID)})
			state = wordAt(data, p.thread.next)
		}
		interpreter = p.live.word(interpreter + p.interpreter.next)
	}
	return states
}

// findSlot learns from one thread where all threads have their states. CPython gives each state to pthread_setspecific,
// and glibc keeps such values next to the thread pointer, each after a small odd number.
func (p *Process) findSlot(threadPointer, state uint64) {
	const reach, mostKeyUses = 2560, 256
	around := make([]byte, 2*reach)
	around = around[:p.live.memory.Read(threadPointer-reach, around)]
	for offset := uint64(8); offset < uint64(len(around)); offset += 8 {
		if sequence := wordAt(around, offset-8); wordAt(around, offset) == state && sequence%2 == 1 && sequence < mostKeyUses {
			p.slot = int64(offset) - reach
			p.anyThreadsPlan = p.plan(0)
			return
		}
	}
}

// statesAbove guesses which states belong to the thread whose stack ends at top. A pthread_t is the address of a structure
// just above its thread's stack. Only the first thread's lies elsewhere, and that thread's stack lies above them all.
// sure says that no other thread can be meant.
func (p *Process) statesAbove(top uint64, isFirstThread bool) (states []uint64, sure bool) {
	const smallestStack = 32 << 10
	p.refresh()
	if len(p.states) == 0 {
		return nil, false
	}
	nearest := slices.MinFunc(p.states, func(a, b threadState) int { return cmp.Compare(a.threadID-top, b.threadID-top) })
	sure = nearest.threadID-top < smallestStack
	if nearest.threadID < top {
		nearest, sure = p.states[len(p.states)-1], isFirstThread
	}
	for _, state := range p.states {
		if state.threadID == nearest.threadID {
			states = append(states, state.address)
		}
	}
	return states, sure
}

// plan returns the reads for the thread that has a state, or with a state of 0, for any thread.
func (p *Process) plan(state uint64) (plan readplan.Plan) {
	if p.gil != 0 {
		plan = append(plan, readplan.Chain{Hops: []readplan.Hop{{Offset: int64(p.gil + p.gilHolder()), Size: 16}}})
	}
	slot := readplan.Chain{Origin: readplan.ThreadPointer, Hops: []readplan.Hop{{Offset: p.slot, Size: 8}}}
	frames := readplan.Chain{Hops: p.frameHops(), Repeat: maxFrames}
	if state == 0 {
		frames.Origin = readplan.ThreadPointer
		frames.Hops = append(slot.Hops, frames.Hops...)
		return append(plan, frames)
	}
	if p.slot != 0 {
		plan = append(plan, slot)
	}
	frames.Hops[0].Offset += int64(state)
	return append(plan, frames)
}
