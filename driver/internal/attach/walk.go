package attach

import (
	"slices"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/names"
	"pmprof/driver/internal/round"
	"pmprof/driver/internal/unwind"
)

// walker finishes the x86-64 stacks that gdb cannot, such as those through generated code or a stripped
// musl, with the snapshot engine's walk. Those are named by a second gdb, which starts when it is needed.
type walker struct {
	namer  *names.Namer
	traces *names.Traces
	walk   unwind.Walk
	// given holds the traces that were handed out.
	given map[*names.Trace]struct{}
}

func newWalker(options gdb.Options) *walker {
	namer := names.New(options)
	return &walker{namer: namer, traces: namer.NewTraces(), given: map[*names.Trace]struct{}{}}
}

// image is a process as a walk needs it.
type image struct {
	mappings []*module.Mapping
	site     gdb.Sites
	// read returns as much as it can.
	read func(address uint64, size int) []byte
}

func (i image) Place(pc unwind.PC) *unwind.Place {
	if site := i.site(pc); site != nil {
		return &site.Place
	}
	return nil
}

func (i image) Bytes(address uint64, into []byte) bool {
	if m := module.Find(i.mappings, address); m != nil && m.Module != nil {
		return m.Module.Read(address-m.Bias, into)
	}
	return copy(into, i.read(address, len(into))) == len(into)
}

func isAMD64(mappings []*module.Mapping) bool {
	return slices.ContainsFunc(mappings, func(m *module.Mapping) bool { return m.Module != nil && m.Module.IsAMD64() })
}

// fromStop walks a thread that gdb has stopped.
func (w *walker) fromStop(l *link, thread string, i image) (round.Trace, []round.Slot) {
	if !isAMD64(i.mappings) {
		return nil, nil
	}
	reply, _ := l.Run(patience, "-data-list-register-values --thread "+thread+" x 0 3 2 1 4 5 6 7 8 9 10 11 12 13 14 15 16") // in DWARF's order
	values := reply.Get("register-values").Items
	if len(values) != unwind.RIP+1 { // the next command meets a failure again
		return nil, nil
	}
	var registers unwind.Registers
	for number, value := range values {
		registers.Set(uint8(number), value.Uint("value"))
	}
	return w.from(registers, i)
}

// from returns a whole stack and where its return addresses lie, or nil.
func (w *walker) from(registers unwind.Registers, i image) (round.Trace, []round.Slot) {
	const firstSize, maxSize, redZone = 8 << 10, 128 << 20, 128
	var memory unwind.Memory
	for base, size := registers.SP(), firstSize; size <= maxSize; base, size = w.walk.Base, 2*size {
		region := unwind.Region{Address: base - redZone, Data: i.read(base-redZone, size)}
		memory = slices.Insert(memory, 0, region)
		if w.walk.Run(registers, memory, i); w.walk.End == unwind.Complete {
			trace := w.traces.Of(&w.walk, i.site)
			w.given[trace] = struct{}{}
			return trace, round.SlotsOf(&w.walk)
		}
		if w.walk.End != unwind.LacksMemory || w.walk.Base == base && len(region.Data) < size {
			break
		}
	}
	return nil, nil
}

// close names what was handed out while the modules are still open, and ends gdb.
func (w *walker) close() {
	for trace := range w.given {
		trace.Stack()
	}
	w.namer.Close()
}
