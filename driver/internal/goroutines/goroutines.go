// Package goroutines reads the goroutines of a Go program that are on no thread: those that are parked, and those that
// wait for a thread to run them. It needs the program's DWARF, and stops nothing.
//
// Such a goroutine has saved its registers in its runtime.g, and its stack holds still until it runs again. So both are
// read twice, and count only if they are the same both times.
package goroutines

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// Goroutine is a goroutine that is on no thread.
type Goroutine struct {
	ID        uint64
	Addresses *walk.Addresses
	// Wait is nil for one that is ready to run.
	Wait *stacks.Wait
}

// ErrNotGo says that a process has no Go code.
var ErrNotGo = errors.New("it is no Go program")

// Limits on what is read. A stack that is larger is truncated.
const (
	maxGoroutines = 1 << 22
	maxStackSize  = 1 << 20
)

// Read returns a process's goroutines, but for the runtime's own, which Go's tracebacks leave out too.
// It reads all of the program's DWARF, which can take seconds.
func Read(process *walk.Process) ([]Goroutine, error) {
	mappings := process.Mappings()
	found := slices.IndexFunc(mappings, func(m *module.Mapping) bool { return m.Module != nil && m.Module.HasSection(".go.buildinfo") })
	if found < 0 {
		return nil, ErrNotGo
	}
	r := reader{process: process, program: mappings[found]}
	if !r.program.Module.IsNative() {
		return nil, errors.New("it is a 32-bit program")
	}
	data, err := r.program.Module.ELF().DWARF()
	if err != nil {
		return nil, errNoDWARF
	}
	if r.layout, err = readLayout(data); err != nil {
		return nil, err
	}
	return r.all(), nil
}

// reader reads one process.
type reader struct {
	*layout
	process *walk.Process
	program *module.Mapping
	walker  walk.Walker
	// semaphoreOf has the address of the semaphore that each waiting goroutine is queued at, by the address of its g.
	semaphoreOf map[uint64]uint64
	waits       map[waitKey]*stacks.Wait
}

func (r *reader) all() (all []Goroutine) {
	r.semaphoreOf = r.semaphoreWaiters()
	r.waits = map[waitKey]*stacks.Wait{}
	slice := r.read(r.program.Bias+r.allGoroutines.address, 16)
	pointers := r.read(slice.word(0), 8*min(slice.word(8), maxGoroutines))
	for offset := uint64(0); offset < uint64(len(pointers)); offset += 8 {
		if g, found := r.goroutine(pointers.word(offset)); found {
			all = append(all, g)
		}
	}
	return all
}

// The values of runtime.g's status for a goroutine that is on no thread. The collector adds a bit while it scans the stack.
const (
	runnable  = 1
	waiting   = 4
	preempted = 9
	leaked    = 10
	scanning  = 0x1000
)

// state is what a runtime.g says of its goroutine.
type state struct {
	id, status, reason uint64
	start, stackTop    uint64
	pc, sp, fp, link   uint64
}

// state returns false for a goroutine that is on a thread, or has ended.
func (r *reader) state(address uint64) (s state, offThread bool) {
	g := r.read(address, r.g.size)
	s = state{
		id: g.word(r.g.id), status: g.word(r.g.status) & 0xffff &^ scanning, reason: g.word(r.g.reason) & 0xff,
		start: g.word(r.g.start), stackTop: g.word(r.g.stackTop),
		pc: g.word(r.g.pc), sp: g.word(r.g.sp), fp: g.word(r.g.fp), link: g.word(r.g.link),
	}
	// A goroutine that helps the collector says that it waits, but keeps its thread.
	return s, slices.Contains([]uint64{runnable, waiting, preempted, leaked}, s.status) && g.word(r.g.thread) == 0
}

func (r *reader) goroutine(address uint64) (g Goroutine, found bool) {
	const tries = 5
	for range tries {
		s, offThread := r.state(address)
		if !offThread {
			return g, false
		}
		g = Goroutine{ID: s.id, Addresses: walk.Unknown, Wait: r.wait(s, address)}
		size := min(s.stackTop-s.sp, maxStackSize)
		stack := r.read(s.sp, size)
		stackAgain := r.read(s.sp, size)
		if again, offThread := r.state(address); offThread && again == s && bytes.Equal(stack, stackAgain) {
			g.Addresses = r.walk(s, stack)
			return g, !r.isRuntimesOwn(g.Addresses)
		}
	}
	return g, true
}

func (r *reader) walk(s state, stack []byte) *walk.Addresses {
	var registers arch.Registers
	registers.Set(arch.Host.SP, s.sp)
	registers.Set(arch.Host.FP, s.fp)
	if s.link != 0 && arch.Host.Link != arch.NoRegister {
		registers.Set(arch.Host.Link, s.link)
	}
	// Unless the goroutine has yet to start, its pc follows a call, and may belong to the next line.
	if s.pc != s.start {
		s.pc--
	}
	registers.Set(arch.PC, s.pc)
	r.walker.Run(r.process, walk.Copy{Registers: registers, Memory: unwind.Memory{{Address: s.sp, Data: stack}}, Exact: true})
	return r.walker.Addresses()
}

// isRuntimesOwn recognises the collector's workers and their like. A finalizer that is stuck in the program's code is not one.
func (r *reader) isRuntimesOwn(addresses *walk.Addresses) bool {
	return !slices.ContainsFunc(addresses.Sites, func(site *module.Site) bool {
		if site.Module == nil {
			return true
		}
		name, _ := site.Module.Symbol(site.Address)
		return !strings.HasPrefix(name, "runtime.") || name == "runtime.main"
	})
}

// memory is bytes of the process.
type memory []byte

// word returns 0 for a word that is not within the memory.
func (m memory) word(offset uint64) uint64 {
	if offset > uint64(len(m)) || uint64(len(m))-offset < 8 {
		return 0
	}
	return binary.LittleEndian.Uint64(m[offset:])
}

// read returns as much as could be read. A page of the program that the process has never touched is read from the file.
func (r *reader) read(address, size uint64) memory {
	data := make([]byte, size)
	length := r.process.Read(address, data)
	if length < len(data) && r.program.Module.Read(address+uint64(length)-r.program.Bias, data[length:]) {
		return data
	}
	return data[:length]
}
