// Package arch holds the registers, conventions and well-known code of the processor that pmprof runs on, in the one
// value Host. Each machine has a file that fills it in. Decoders of instructions are in package epilogue.
package arch

import (
	"debug/elf"
	"os"
)

// NoRegister stands where a machine lacks a register, or where a word is not a register that a walk tracks.
const NoRegister = 0xff

// PC is the number of the instruction pointer, which CFI calls the return address column. All other
// registers go by their DWARF numbers.
const PC = Columns - 1

// PageSize is the size of the kernel's pages. On arm64 it depends on how the kernel was built.
var PageSize = uint64(os.Getpagesize())

// Machine describes a processor and Linux's conventions for it.
type Machine struct {
	// Name is what people call it.
	Name string
	// ELF marks the programs whose stacks pmprof can walk. With EM_NONE, only the gdb engine serves.
	ELF elf.Machine

	// SP and FP are the stack pointer and the frame pointer. Link holds the return address when a
	// function is entered, on machines whose calls do not push it.
	SP, FP, Link uint8
	// RedZone is the memory below the stack pointer that a function may use. In an epilogue, CFI still
	// points there for the registers that were popped.
	RedZone uint64
	// SignatureBits are the bits of a return address that may hold a signature in place of the address.
	SignatureBits uint64
	// Preserved are the registers that hold the same after a call as before it.
	Preserved []uint8
	// Arguments are the registers of a system call's arguments.
	Arguments [6]uint8

	// Saved lists the register in each word of a Context, as far as ptrace and BPF agree on them.
	Saved []uint8
	// StackWord is the place of the stack pointer among them.
	StackWord int
	// CallWord is the place of a system call's number, and ArgumentWords are those of its first arguments.
	CallWord      int
	ArgumentWords [3]int
	// KernelWords is how many words of a Context the kernel's own pt_regs has.
	KernelWords int
	// ReadContext fetches the context of a thread that ptrace has stopped.
	ReadContext func(tid int, into *Context) bool
	// SystemCall returns the call that a context from BPF is in, or -1 outside any.
	SystemCall func(c *Context) (number int64, arguments [6]uint64)
	// ReturnedCall returns the system call from which a thread that ptrace has stopped is just returning, if any.
	ReturnedCall func(c *Context, read func(address uint64, into []byte) int) (call Call, ok bool)
	// OwnCalls names the system calls in which threads sleep that not every machine has.
	OwnCalls map[int64]string
	// Is32Bit says whether the context is one of 32-bit code.
	Is32Bit func(c *Context) bool
	// Interrupted says whether a stop broke into a system call, which then fails with EINTR or is
	// restarted by the kernel.
	Interrupted func(c *Context) bool
	// WillRestart says whether a stopped thread would go on by calling restart_syscall, and Repeat makes it
	// repeat its own call instead. Both are nil on a machine where a tracer cannot do that.
	WillRestart func(c *Context) bool
	Repeat      func(tid int) bool
	// Rewind is how far the kernel has moved a thread back, onto its system call instruction, by the time
	// that a tracer sees it stopped in a call which will be restarted.
	Rewind uint64
	// TransparentCalls are the system calls, beyond those of every machine, that go on unchanged after a stop.
	TransparentCalls []int64

	// SignalReturn is the code of the trampoline that a signal handler returns to. Its last instruction
	// starts SignalReturnCall bytes in.
	SignalReturn     []byte
	SignalReturnCall uint64
	// SignalContext lists the interrupted registers, which start SignalContextOffset bytes above the
	// trampoline's stack pointer.
	SignalContext       []uint8
	SignalContextOffset int
	// CoroutineRoot is the code that glibc's makecontext makes a coroutine return to. ThreadExit follows
	// the call of a thread's function in musl's clone, which has no CFI. Either may follow a BranchTarget.
	CoroutineRoot, ThreadExit, BranchTarget []byte
	// CoroutineEntry stands in for CoroutineRoot where that has only one fixed instruction.
	CoroutineEntry []byte
	// FiberRoot is Boost.Context's trampoline. A fiber's first function returns FiberRootReturn bytes into it.
	FiberRoot       []byte
	FiberRootReturn uint64
	// CloneCall is the part of glibc's clone that has no CFI, because both threads run it. AfterCloneCall lists
	// the offsets in it at which the new thread can be.
	CloneCall      []byte
	AfterCloneCall []uint64
	// ProbeSlotSize is the size and alignment of the places where the kernel runs an instruction that a uprobe covers.
	ProbeSlotSize uint64
	// TrampolineFrames gives the size of the frame of a return probe's trampoline, at the offsets after its system call.
	TrampolineFrames map[uint64]int64
	// SetFramePointer lists the starts of the instructions with which a prologue sets the frame pointer.
	SetFramePointer [][]byte
	// CallBefore says whether code ends with a call, and how far from that end a direct call leads. It
	// is given the CallSize bytes before a return address.
	CallBefore func(code []byte) (distance int64, direct, indirect bool)
	CallSize   int
	// ExpectsTwo is the instruction that passes the constant 2 as the fourth argument of a call. In
	// syscall(SYS_futex, address, operation, 2, ...), that is the value which the futex is expected to have.
	ExpectsTwo []byte
	// PLTSlot returns the address of the pointer that a stub of the procedure linkage table jumps through, or 0. The
	// table's code is at start, and the stub holds the byte at offset. entrySize is 0 if the linker does not give it.
	PLTSlot func(code []byte, start, offset, entrySize uint64) uint64

	// ThreadPointer returns the address by which a thread that ptrace has stopped finds its own variables, or 0.
	ThreadPointer func(tid int, c *Context) uint64
	// ProgramThreadLocals returns how far from the thread pointer the executable's thread-local variables start,
	// given their segment. ThreadLocalRelocation has the loader store such a distance for a library.
	ProgramThreadLocals   func(address, size, alignment uint64) int64
	ThreadLocalRelocation uint32

	// GDBName is gdb's name for the architecture, and GDBRegisters lists the registers as gdb numbers them.
	GDBName      string
	GDBRegisters []uint8
	// GDBDescription is a target description, for a machine on which gdb's default one will not do.
	// GDBConstants holds the registers that it lists after GDBRegisters.
	GDBDescription string
	GDBConstants   []byte
	// GDBHangsAt is a word of signal frames that gdb must not read when it unwinds a copy.
	GDBHangsAt []byte
}

// Context is a thread's registers as the kernel saves them.
type Context [contextWords]uint64

// Registers returns the registers of the context.
func (c *Context) Registers() (all Registers) {
	for word, number := range Host.Saved {
		if number != NoRegister {
			all.Set(number, c[word])
		}
	}
	return all
}

// Registers holds the registers whose values are known.
type Registers struct {
	values [Columns]uint64
	known  uint64
}

// Get returns a register, and whether it is known.
func (r *Registers) Get(number uint8) (uint64, bool) {
	if r.known&(1<<number) == 0 {
		return 0, false
	}
	return r.values[number], true
}

// Set makes a register known.
func (r *Registers) Set(number uint8, value uint64) {
	r.values[number] = value
	r.known |= 1 << number
}

// Forget makes a register unknown.
func (r *Registers) Forget(number uint8) { r.known &^= 1 << number }

// SP returns the stack pointer, which is always known.
func (r *Registers) SP() uint64 { return r.values[Host.SP] }

// PC returns the instruction pointer, which is always known.
func (r *Registers) PC() uint64 { return r.values[PC] }

// Call is a system call that has its result.
type Call struct {
	Number int64
	Args   [6]uint64
	Result int64
}

// UnknownArgument stands for an argument whose register was overwritten.
const UnknownArgument = ^uint64(0)
