// Package readplan describes the memory to copy along with a thread's stack, such as a captured variable or an
// interpreter's frames.
//
// A plan is only a guess, made from the thread's earlier copies. It is carried out while the thread cannot run:
// by a BPF program, during a stop, or while the thread sleeps. Whoever uses the result follows the pointers again,
// within the copy. So a wrong guess leaves a value missing, and never makes it wrong.
package readplan

import (
	"encoding/binary"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/unwind"
)

// The limits of a plan. The BPF programs have the same.
const (
	MaxChains = 12
	MaxHops   = 6
	// MaxSize bounds one read, MaxReads the number of reads, and MaxBytes their sum.
	MaxSize  = 4096
	MaxReads = 1024
	MaxBytes = 64 << 10
	// MaxStack bounds what Chain.Stack copies.
	MaxStack = 1 << 20
)

// Plan is a few chains of reads. What lies beyond the limits is not read.
type Plan []Chain

// Origin says what a chain's first hop counts from.
type Origin uint8

// The origins.
const (
	// Absolute counts from 0, so the first hop's offset is an address.
	Absolute Origin = iota
	// Register counts from the value of Chain.Register. A stack slot is a hop from the stack pointer.
	Register
	// ThreadPointer counts from the address by which the thread finds its own variables.
	ThreadPointer
)

// Chain follows pointers. It ends early at a null pointer, or at memory that cannot be read.
type Chain struct {
	Origin Origin
	// Register is a DWARF number.
	Register uint8
	Hops     []Hop
	// Repeat is how many more times the last hop is taken, which follows a linked list.
	Repeat int
	// Stack says that the first two words of the last hop are the low and the high end of a stack, such as a
	// goroutine's. Up to MaxStack bytes below its high end are copied too, beyond MaxBytes.
	Stack bool
}

// Hop copies Size bytes at Offset from the present pointer. The word at Next within those bytes is the pointer for
// the next hop.
type Hop struct {
	Offset int64
	Size   int
	Next   int
	// Branch is a short side chain. Its first read starts from the hop's bytes, and its second from those of the
	// first. A size of 0 ends it. The main chain goes on even if it fails.
	Branch [2]Branch
}

// Branch copies Size bytes at Offset from the word at Pointer, within the bytes that were read before it.
type Branch struct {
	Pointer int
	Offset  int64
	Size    int
}

// Source is a process's memory.
type Source interface {
	// Read returns how many bytes it copied.
	Read(address uint64, into []byte) int
}

// Result holds what a plan has read. It can be used again, and Run allocates nothing.
type Result struct {
	Memory      unwind.Memory
	room, stack []byte
	pages       pageCache
}

// NewResult returns the room for any plan.
func NewResult() *Result {
	return &Result{Memory: make(unwind.Memory, 0, MaxReads), room: make([]byte, 0, MaxBytes), stack: make([]byte, 0, MaxStack)}
}

// Run carries out a plan for a thread that cannot run meanwhile. threadPointer is 0 if it is not known.
func (r *Result) Run(plan Plan, registers *arch.Registers, threadPointer uint64, source Source) {
	r.Memory = r.Memory[:0]
	r.room = r.room[:0]
	r.stack = r.stack[:0]
	r.pages.begin(source, registers.SP())
	for _, chain := range plan[:min(len(plan), MaxChains)] {
		pointer, known := uint64(0), true
		switch chain.Origin {
		case Register:
			pointer, known = registers.Get(chain.Register)
		case ThreadPointer:
			pointer, known = threadPointer, threadPointer != 0
		}
		if known && len(chain.Hops) > 0 {
			r.follow(chain, pointer, source)
		}
	}
}

func (r *Result) follow(chain Chain, pointer uint64, source Source) {
	hops := chain.Hops[:min(len(chain.Hops), MaxHops)]
	for i := range len(hops) + chain.Repeat {
		hop := hops[min(i, len(hops)-1)]
		data := r.read(source, pointer+uint64(hop.Offset), hop.Size)
		side := data
		for _, branch := range hop.Branch {
			start := wordAt(side, branch.Pointer)
			if start == 0 {
				break
			}
			side = r.read(source, start+uint64(branch.Offset), branch.Size)
		}
		if chain.Stack && i == len(hops)-1 {
			r.readStack(source, wordAt(data, 0), wordAt(data, 8))
		}
		if pointer = wordAt(data, hop.Next); pointer == 0 {
			return
		}
	}
}

// read returns fewer bytes than size if the memory ends, as it may behind a string.
func (r *Result) read(source Source, address uint64, size int) []byte {
	size = min(size, MaxSize)
	if size == 0 || len(r.Memory) == cap(r.Memory) || len(r.room)+size > cap(r.room) {
		return nil
	}
	data := r.room[len(r.room):][:size]
	data = data[:r.pages.read(source, address, data)]
	if len(data) > 0 {
		r.room = r.room[:len(r.room)+len(data)]
		r.Memory = append(r.Memory, unwind.Region{Address: address, Data: data})
	}
	return data
}

// readStack has room for one stack.
func (r *Result) readStack(source Source, low, high uint64) {
	if low == 0 || low >= high || len(r.stack) > 0 || len(r.Memory) == cap(r.Memory) {
		return
	}
	size := min(high-low, MaxStack)
	r.stack = r.stack[:source.Read(high-size, r.stack[:size])]
	r.Memory = append(r.Memory, unwind.Region{Address: high - size, Data: r.stack})
}

// wordAt returns 0 for a word that is not within the data.
func wordAt(data []byte, offset int) uint64 {
	if offset+8 > len(data) {
		return 0
	}
	return binary.LittleEndian.Uint64(data[offset:])
}
