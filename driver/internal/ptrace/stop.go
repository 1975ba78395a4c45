package ptrace

import (
	"time"

	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/unwind"
)

// redZone is the memory below the stack pointer that a function may use. In an epilogue, CFI still
// points there for the registers that were popped.
const redZone = 128

// Plan says what to copy of a thread's memory.
type Plan struct {
	// Stack is the room for the stack. If Top lies within its reach, nothing above Top is copied.
	Stack []byte
	Top   uint64
	// Extra is copied as well.
	Extra unwind.Memory
}

// stackSpan returns what to copy for a stack pointer.
//
//go:nosplit
func (p *Plan) stackSpan(sp uint64) (start, size uint64) {
	start, size = sp-redZone, uint64(len(p.Stack))
	if p.Top > sp && p.Top-start < size {
		size = p.Top - start
	}
	return start, size
}

// Copy copies by the plan from a thread that is not running.
//
//go:nosplit
//go:norace
func (p *Plan) Copy(tid int, sp uint64) (stack unwind.Region) {
	start, size := p.stackSpan(sp)
	n := readMemory(tid, start, p.Stack[:size])
	if n == 0 { // the red zone can reach into a guard page
		start = sp
		n = readMemory(tid, start, p.Stack[:size])
	}
	for i := range p.Extra {
		region := &p.Extra[i]
		region.Data = region.Data[:readMemory(tid, region.Address, region.Data)]
	}
	return unwind.Region{Address: start, Data: p.Stack[:n]}
}

// Stop is one stop of a thread: the request, and then its result.
type Stop struct {
	TID int
	Plan
	// Spin has Start wait a moment for the thread, without giving up the CPU.
	Spin bool
	// Hold leaves the thread stopped until Release.
	Hold bool
	// Owner is the caller's own.
	Owner any

	// Gone says that the thread ended instead; then there is no other result.
	Gone bool
	// Prompt says that it stopped while Start was spinning.
	Prompt bool
	Copied unwind.Region
	Pause  time.Duration

	registers userRegisters
	// signal is the one that the thread was about to take, and must still get.
	signal   uintptr
	began    int64
	finished bool
}

// userRegisters is the kernel's user_regs_struct of x86-64.
type userRegisters struct {
	r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi uint64
	call, rip, cs, flags, rsp, ss, fsBase, gsBase, ds, es, fs, gs           uint64
}

// Finished says whether there is a result.
func (s *Stop) Finished() bool { return s.finished }

// Registers returns the thread's registers.
func (s *Stop) Registers() (all unwind.Registers) {
	r := &s.registers
	for number, value := range [...]uint64{r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp,
		r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, r.rip} {
		all.Set(uint8(number), value)
	}
	return all
}

// Is32Bit says whether the thread ran 32-bit code.
func (s *Stop) Is32Bit() bool { return s.registers.cs == 0x23 }

// Interrupted says whether the stop broke into a system call, which then fails with EINTR or is
// restarted by the kernel.
func (s *Stop) Interrupted() bool {
	const eintr, firstRestart, lastRestart = 4, 512, 516
	errno := -int64(s.registers.rax)
	return int64(s.registers.call) >= 0 && s.signal == 0 && (errno == eintr || errno >= firstRestart && errno <= lastRestart)
}

// WaitRegisters returns the registers that /proc shows of a sleeping thread.
func WaitRegisters(wait *proc.Wait) (some unwind.Registers) {
	some.Set(unwind.RSP, wait.SP)
	some.Set(unwind.RIP, wait.PC)
	if wait.Call >= 0 {
		for i, number := range [...]uint8{unwind.RDI, unwind.RSI, unwind.RDX, unwind.R10, unwind.R8, unwind.R9} {
			some.Set(number, wait.Args[i])
		}
	}
	return some
}
