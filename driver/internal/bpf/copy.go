package bpf

// This file is the Go side of c/copy.h, which the programs of trace use too.

import (
	"bytes"
	"encoding/binary"
	"slices"
	"unsafe"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
)

// MaxStack is the most that a program copies of one stack. That takes about a millisecond.
const MaxStack = 4 << 20

// Task stands for a thread. Unlike an id, it passes to no other thread before the end of this one has been reported.
type Task uint64

// Identity says who a thread is at one moment.
type Identity struct {
	Task Task
	// PID and TID are the ids in pmprof's pid namespace. They are 0 for a thread outside it, and at the very end of an exit.
	PID, TID int
	// HostPID is the process's id in the host's namespace.
	HostPID           uint32
	Name, ProcessName string
	// Flags are the kernel's PF_ flags.
	Flags uint32
}

// IsExiting says that the thread will run none of its process's code any more.
func (i *Identity) IsExiting() bool { return i.Flags&0x4 != 0 }

// IsKernelThread says that the thread belongs to no program.
func (i *Identity) IsKernelThread() bool { return i.Flags&0x200000 != 0 }

// IsIOWorker says that io_uring has started the thread, so that it has no stack in the process.
func (i *Identity) IsIOWorker() bool { return i.Flags&proc.IOWorkerFlag != 0 }

func identityOf(who *samplerIdentity) Identity {
	return Identity{
		Task: Task(who.Task), PID: int(who.Pid), TID: int(who.Tid), HostPID: who.HostPid, Flags: who.Flags,
		Name: cString(who.Name[:]), ProcessName: cString(who.ProcessName[:]),
	}
}

func cString(text []byte) string {
	text, _, _ = bytes.Cut(text, []byte{0})
	return string(text)
}

// Copy is a thread as a program has copied it.
type Copy struct {
	Identity
	Time          uint64
	Context       arch.Context
	ThreadPointer uint64
	// Dropped says that some of the memory is missing, because the ring was full.
	Dropped bool

	// Stack and Planned hold those parts of the stacks and of the plan's reads that were in memory.
	Stack, Planned unwind.Memory
	// Kernel holds the addresses of the kernel's frames, leaf first.
	Kernel []uint64
	// CommandLine is the start of that, with its nulls.
	CommandLine []byte
	// Argument lies around the first argument of the thread's system call, and Path is that call's path or file name.
	Argument unwind.Memory
	Path     []byte
	// ProbedReturns holds a stack pointer and a return address for each return that a uprobe has diverted.
	// SteppingAt is the address of a probed instruction if the thread is running the kernel's copy of that.
	ProbedReturns []uint64
	SteppingAt    uint64

	// room is where the memory lies.
	room []byte
}

// ForWalk returns the copy as the read step takes it.
func (c *Copy) ForWalk() walk.Copy {
	copied := walk.Copy{Registers: c.Context.Registers(), Memory: c.Stack, Planned: c.Planned, ThreadPointer: c.ThreadPointer, Exact: true}
	if len(copied.Memory) == 0 {
		copied.Memory = unwind.Memory{{Address: copied.Registers.SP()}}
	}
	for pair := range slices.Chunk(c.ProbedReturns, 2) {
		copied.Probed = append(copied.Probed, unwind.ProbedReturn{SP: pair[0], Address: pair[1]})
	}
	// The thread is before or just behind the kernel's copy of an instruction, unless it has been moved back already.
	if pc := copied.Registers.PC(); c.SteppingAt != 0 && pc-c.SteppingAt >= arch.Host.ProbeSlotSize {
		copied.Registers.Set(arch.PC, c.SteppingAt+pc%arch.Host.ProbeSlotSize)
	}
	return copied
}

// Syscall returns where the thread has left its user code.
func (c *Copy) Syscall() proc.Syscall {
	registers := c.Context.Registers()
	call, arguments := arch.Host.SystemCall(&c.Context)
	return proc.Syscall{Call: call, Args: arguments, SP: registers.SP(), PC: registers.PC()}
}

// reset empties the copy, and keeps its room.
func (c *Copy) reset(time uint64) {
	*c = Copy{
		Time: time, room: c.room[:0], Stack: c.Stack[:0], Planned: c.Planned[:0], Kernel: c.Kernel[:0],
		CommandLine: c.CommandLine[:0], Argument: c.Argument[:0], Path: c.Path[:0], ProbedReturns: c.ProbedReturns[:0],
	}
}

func (c *Copy) addChunk(kind samplerChunkKind, address uint64, data []byte) {
	switch kind {
	case samplerChunkKindCHUNK_STACK:
		c.Stack = c.addRegion(c.Stack, address, data)
	case samplerChunkKindCHUNK_PLANNED:
		c.Planned = c.addRegion(c.Planned, address, data)
	case samplerChunkKindCHUNK_ARGUMENT:
		c.Argument = c.addRegion(c.Argument, address, data)
	case samplerChunkKindCHUNK_TITLE:
		c.CommandLine = append(c.CommandLine, data...)
	case samplerChunkKindCHUNK_PATH:
		c.Path = append(c.Path, data...)
	case samplerChunkKindCHUNK_KERNEL:
		c.Kernel = appendWords(c.Kernel, data)
	case samplerChunkKindCHUNK_PROBED:
		c.ProbedReturns = appendWords(c.ProbedReturns, data)
		c.SteppingAt = address
	}
}

// addRegion joins a chunk to the last region if it follows that. The chunks of one kind come one after another, so
// that region also ends the room.
func (c *Copy) addRegion(memory unwind.Memory, address uint64, data []byte) unwind.Memory {
	c.room = append(c.room, data...)
	size := len(data)
	if last := len(memory) - 1; last >= 0 && memory[last].Address+uint64(len(memory[last].Data)) == address {
		address = memory[last].Address
		size += len(memory[last].Data)
		memory = memory[:last]
	}
	return append(memory, unwind.Region{Address: address, Data: c.room[len(c.room)-size:]})
}

func appendWords(words []uint64, data []byte) []uint64 {
	for ; len(data) >= 8; data = data[8:] {
		words = append(words, binary.NativeEndian.Uint64(data))
	}
	return words
}

func (c *Copy) finish(record *samplerCopy) {
	c.Identity = identityOf(&record.Who)
	c.ThreadPointer = record.ThreadPointer
	c.Dropped = record.Dropped != 0
	copy(c.Context[:arch.Host.KernelWords], record.Registers[:])
}

// Copies puts copies together from the records of a ring. The zero value is ready.
type Copies struct {
	// partial holds the copy whose chunks are coming in, for each slot of scratch memory.
	partial map[uint32]*Copy
	spare   []*Copy
}

// AddChunk takes a record, and says whether that was a chunk.
func (c *Copies) AddChunk(record []byte) bool {
	const headerSize = int(unsafe.Sizeof(samplerHeader{}))
	header := view[samplerHeader](record)
	if header.Kind >= uint32(samplerChunkKindFIRST_RECORD) {
		return false
	}
	address := binary.NativeEndian.Uint64(record[headerSize:])
	c.copyOf(header).addChunk(samplerChunkKind(header.Kind), address, record[headerSize+8:])
	return true
}

// Finish takes a record that starts with a struct copy. The result is valid until the next call of either method.
func (c *Copies) Finish(record []byte) *Copy {
	last := view[samplerCopy](record)
	whole := c.copyOf(&last.Header)
	whole.finish(last)
	delete(c.partial, last.Header.Slot)
	c.spare = append(c.spare, whole)
	return whole
}

func (c *Copies) copyOf(header *samplerHeader) *Copy {
	known := c.partial[header.Slot]
	if known != nil && known.Time == header.Time {
		return known
	}
	// A copy with another time has lost its last record.
	if last := len(c.spare) - 1; known == nil && last >= 0 {
		known = c.spare[last]
		c.spare = c.spare[:last]
	} else if known == nil {
		known = &Copy{}
	}
	if c.partial == nil {
		c.partial = map[uint32]*Copy{}
	}
	c.partial[header.Slot] = known
	known.reset(header.Time)
	return known
}

// view returns the structure that a record starts with, without copying it.
func view[T any](record []byte) *T {
	var zero T
	return (*T)(unsafe.Pointer(&record[:unsafe.Sizeof(zero)][0]))
}
