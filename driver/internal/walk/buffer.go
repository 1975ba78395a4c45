package walk

import (
	"slices"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/unwind"
)

// Buffer receives the copy of a thread's stack. It is made before the thread
// is stopped, so that the stop allocates nothing.
type Buffer struct {
	Source readplan.Source
	// Stack receives the stack. If Top lies within its reach, nothing above Top is copied.
	Stack []byte
	Top   uint64
	// Extra receives further ranges: module headers, and other stacks that the thread uses.
	Extra unwind.Memory

	// start is the address of the copy in Stack.
	start uint64
}

// Buffer returns a buffer for a running thread. It includes the headers of the modules that the thread
// might unload right after its stop. Hand it to Recycle afterwards.
func (w *Walker) Buffer(p *Process, e *Extent) Buffer { return w.buffer(p, e, p.headers.spans()) }

func (w *Walker) buffer(p *Process, e *Extent, headers []Span) Buffer {
	b := Buffer{Source: p.Space, Stack: w.pool.take(e.Window()), Top: e.Top}
	for _, span := range slices.Concat(headers, e.Others) {
		b.Extra = append(b.Extra, unwind.Region{Address: span.Address, Data: w.pool.take(span.Size)})
	}
	return b
}

// Recycle returns a buffer's memory to the pool.
func (w *Walker) Recycle(b Buffer) {
	w.pool.giveBack(b.Stack)
	for _, region := range b.Extra {
		w.pool.giveBack(region.Data)
	}
}

// Fill copies from a thread that is not running. Go's scheduler cannot come between its steps.
//
//go:nosplit
//go:norace
func (b *Buffer) Fill(sp uint64) {
	b.start = sp - arch.Host.RedZone
	if b.Top > sp && b.Top-b.start < uint64(len(b.Stack)) {
		b.Stack = b.Stack[:b.Top-b.start]
	}
	b.Stack = b.Stack[:b.Source.Read(b.start, b.Stack)]
	for i := range b.Extra {
		region := &b.Extra[i]
		region.Data = region.Data[:b.Source.Read(region.Address, region.Data)]
	}
}

// Copy returns what Fill has copied.
func (b *Buffer) Copy(registers arch.Registers) Copy {
	return Copy{Registers: registers, Memory: append(unwind.Memory{{Address: b.start, Data: b.Stack}}, b.Extra...)}
}

// pool keeps free buffers, by size. There are only as many as there were stops under way at once.
type pool map[int][][]byte

func (b *pool) take(size int) []byte {
	if free := (*b)[size]; len(free) > 0 {
		(*b)[size] = free[:len(free)-1]
		return free[len(free)-1]
	}
	room := make([]byte, size)
	for i := 0; i < size; i += int(arch.PageSize) {
		room[i] = 1 // Its page faults come now, not while a thread is stopped.
	}
	return room
}

func (b *pool) giveBack(room []byte) {
	if *b == nil {
		*b = pool{}
	}
	(*b)[cap(room)] = append((*b)[cap(room)], room[:cap(room)])
}
