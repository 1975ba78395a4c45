package walk

import (
	"slices"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/unwind"
)

// Plan says what to copy of a thread's memory, and has the room for it. It is made before the thread
// is stopped, so that the stop allocates nothing.
type Plan struct {
	Source readplan.Source
	// Stack is the room for the stack. If Top lies within its reach, nothing above Top is copied.
	Stack []byte
	Top   uint64
	// Extra is copied as well.
	Extra unwind.Memory

	// start is the address of the copy in Stack.
	start uint64
}

// Plan returns the plan for a thread that runs, and so may unload a library right after its stop.
// Hand it to Recycle afterwards.
func (w *Walker) Plan(p *Process, e *Extent) Plan { return w.plan(p, e, p.headers.spans()) }

func (w *Walker) plan(p *Process, e *Extent, headers []Span) Plan {
	plan := Plan{Source: p.Space, Stack: w.buffers.take(e.Window()), Top: e.Top}
	for _, span := range slices.Concat(headers, e.Others) {
		plan.Extra = append(plan.Extra, unwind.Region{Address: span.Address, Data: w.buffers.take(span.Size)})
	}
	return plan
}

// Recycle takes back the room of a plan.
func (w *Walker) Recycle(plan Plan) {
	w.buffers.giveBack(plan.Stack)
	for _, region := range plan.Extra {
		w.buffers.giveBack(region.Data)
	}
}

// Fill copies from a thread that is not running. Go's scheduler cannot come between its steps.
//
//go:nosplit
//go:norace
func (p *Plan) Fill(sp uint64) {
	p.start = sp - arch.Host.RedZone
	if p.Top > sp && p.Top-p.start < uint64(len(p.Stack)) {
		p.Stack = p.Stack[:p.Top-p.start]
	}
	p.Stack = p.Stack[:p.Source.Read(p.start, p.Stack)]
	for i := range p.Extra {
		region := &p.Extra[i]
		region.Data = region.Data[:p.Source.Read(region.Address, region.Data)]
	}
}

// Copy returns what Fill has copied.
func (p *Plan) Copy(registers arch.Registers) Copy {
	return Copy{Registers: registers, Memory: append(unwind.Memory{{Address: p.start, Data: p.Stack}}, p.Extra...)}
}

// buffers keeps the room for copies, by size. There are only as many as there were stops under way at once.
type buffers map[int][][]byte

func (b *buffers) take(size int) []byte {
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

func (b *buffers) giveBack(room []byte) {
	if *b == nil {
		*b = buffers{}
	}
	(*b)[cap(room)] = append((*b)[cap(room)], room[:cap(room)])
}
