package attach

import (
	"encoding/binary"
	"slices"
	"sync"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/walk"
)

// knownStacks remembers the stacks of threads that do not move, so that they are not stopped again. Our
// own stop makes a sleeper run, back into its wait, so it must be recognised there.
type knownStacks struct {
	mu     sync.Mutex
	sleeps map[int]*walk.KnownSleeps[rounds.Result]
	// frozen holds the threads of a stopped process, which gdb reads all at once.
	frozen map[int]frozenThread
}

type frozenThread struct {
	pc, sp uint64
	result rounds.Result
}

// threadMemory is the memory of the thread with this id. It is for the sampling goroutine, which
// must not share the one of the process's goroutine.
type threadMemory int

func (tid threadMemory) Read(address uint64, into []byte) int {
	memory := proc.NewMemory(int(tid))
	memory.Reopen()
	defer memory.Close()
	return memory.Read(address, into)
}

func (k *knownStacks) forget(tid int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.sleeps, tid)
	delete(k.frozen, tid)
}

// recall returns the stack of a sleeping thread, if it is known. The caller must check afterwards that
// the thread has not run.
func (k *knownStacks) recall(tid int, at *proc.Syscall) (result rounds.Result, known bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	frozen, found := k.frozen[tid]
	delete(k.frozen, tid)
	if found && frozen.pc == at.PC && frozen.sp == at.SP {
		return frozen.result, true
	}
	if k.sleeps[tid] == nil {
		return result, false
	}
	return k.sleeps[tid].Recognise(at, threadMemory(tid))
}

func (k *knownStacks) freeze(threads map[int]frozenThread) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.frozen = threads
}

func (k *knownStacks) learn(tid int, at *proc.Syscall, slots []walk.Slot, result rounds.Result) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.sleeps == nil {
		k.sleeps = map[int]*walk.KnownSleeps[rounds.Result]{}
	}
	if k.sleeps[tid] == nil {
		k.sleeps[tid] = &walk.KnownSleeps[rounds.Result]{}
	}
	k.sleeps[tid].Learn(at.PC, at.SP, slots, result)
}

// findSlots searches a stopped thread's stack for its return addresses, since gdb does not say where
// it read them. It takes every match up to that of the root, and fails if there is none for the root.
func findSlots(memory readplan.Source, at *proc.Syscall, returns []uint64) (slots []walk.Slot, ok bool) {
	const chunkSize, maxSize, wordSize = 16 << 10, 4 << 20, 4
	if len(returns) == 0 {
		return nil, true
	}
	root := returns[len(returns)-1]
	mask := ^arch.Host.SignatureBits
	if at.SP>>32 == 0 { // It is a 32-bit process.
		mask = 1<<32 - 1
	}
	returns = slices.Compact(slices.Sorted(slices.Values(returns)))
	chunk := make([]byte, chunkSize+8)
	for start := at.SP; start-at.SP < maxSize; start += chunkSize {
		data := chunk[:memory.Read(start, chunk)]
		for offset := 0; offset < chunkSize && offset+8 <= len(data); offset += wordSize {
			word := binary.NativeEndian.Uint64(data[offset:])
			if _, found := slices.BinarySearch(returns, word&mask); found {
				slots = append(slots, walk.Slot{Address: start + uint64(offset), Value: word})
			}
			if word&mask == root {
				return slots, true
			}
		}
	}
	return nil, false
}
