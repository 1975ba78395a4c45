package attach

import (
	"encoding/binary"
	"slices"
	"sync"

	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/round"
	"pmprof/driver/internal/unwind"
)

// reading is a thread's stack with its captured values.
type reading struct {
	trace  round.Trace
	values map[string]string
}

// memory remembers the stacks of threads that do not move, so that they are not stopped again. Our
// own stop makes a sleeper run, back into its wait, so it must be recognised there.
type memory struct {
	mu    sync.Mutex
	waits map[int]*round.Waits
	// frozen holds the threads of a stopped process, which gdb reads all at once.
	frozen map[int]frozenThread
}

type frozenThread struct {
	pc, sp uint64
	reading
}

func (m *memory) forget(tid int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.waits, tid)
	delete(m.frozen, tid)
}

// recall returns what is known of a sleeping thread, unless it woke meanwhile.
func (m *memory) recall(t *round.Thread, wait *proc.Wait, runs proc.Runs) (known reading, woke bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	frozen, found := m.frozen[t.TID]
	if delete(m.frozen, t.TID); found && frozen.pc == wait.PC && frozen.sp == wait.SP {
		return frozen.reading, false
	}
	waits := m.waits[t.TID]
	if waits == nil || waits.Extent(wait) == 0 {
		return reading{}, false
	}
	stack := make([]byte, waits.Extent(wait))
	stack = stack[:proc.ReadMemory(t.TID, wait.SP, stack)]
	return reading{trace: waits.Recognise(wait, unwind.Memory{{Address: wait.SP, Data: stack}})}, !t.Slept(runs, wait)
}

func (m *memory) freeze(threads map[int]frozenThread) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.frozen = threads
}

func (m *memory) learn(tid int, wait *proc.Wait, slots []round.Slot, trace round.Trace) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.waits == nil {
		m.waits = map[int]*round.Waits{}
	}
	if m.waits[tid] == nil {
		m.waits[tid] = &round.Waits{}
	}
	m.waits[tid].Learn(wait.PC, wait.SP, slots, trace)
}

// findSlots searches a stopped thread's stack for its return addresses, since gdb does not say where
// it read them. It takes every match up to that of the root, and fails if there is none for the root.
func findSlots(tid int, wait *proc.Wait, returns []uint64) (slots []round.Slot, ok bool) {
	const chunkSize, maxSize, wordSize = 16 << 10, 4 << 20, 4
	if len(returns) == 0 {
		return nil, true
	}
	root := returns[len(returns)-1]
	mask := ^uint64(0)
	if wait.SP>>32 == 0 { // a 32-bit process
		mask >>= 32
	}
	returns = slices.Compact(slices.Sorted(slices.Values(returns)))
	chunk := make([]byte, chunkSize+8)
	for start := wait.SP; start-wait.SP < maxSize; start += chunkSize {
		data := chunk[:proc.ReadMemory(tid, start, chunk)]
		for at := 0; at < chunkSize && at+8 <= len(data); at += wordSize {
			word := binary.NativeEndian.Uint64(data[at:])
			if _, found := slices.BinarySearch(returns, word&mask); found {
				slots = append(slots, round.Slot{Address: start + uint64(at), Value: word})
			}
			if word&mask == root {
				return slots, true
			}
		}
		if len(data) < len(chunk) {
			break
		}
	}
	return nil, false
}
