//go:build amd64

package arch

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Columns is the number of registers that a walk tracks: sixteen, and the instruction pointer.
const Columns = 17

const (
	rax = iota
	rdx
	rcx
	rbx
	rsi
	rdi
	rbp
	rsp
	r8
	r9
	r10
	r11
	r12
	r13
	r14
	r15
)

// A Context is a user_regs_struct. These are the places of some of its words.
const (
	resultWord   = 10
	callWord     = 15
	segmentWord  = 17
	fsBaseWord   = 21
	contextWords = 27
)

// Host is x86-64.
var Host = Machine{
	Name: "x86-64",
	ELF:  elf.EM_X86_64,

	SP:        rsp,
	FP:        rbp,
	Link:      NoRegister,
	RedZone:   128,
	Preserved: []uint8{rbx, rbp, rsp, r12, r13, r14, r15, PC},
	Arguments: [6]uint8{rdi, rsi, rdx, r10, r8, r9},

	Saved: []uint8{
		r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi,
		NoRegister, PC, NoRegister, NoRegister, rsp,
	},
	StackWord:        19,
	CallWord:         callWord,
	ArgumentWords:    [3]int{14, 13, 12},
	KernelWords:      21,
	ReadContext:      readContext,
	SystemCall:       systemCall,
	ReturnedCall:     returnedCall,
	Is32Bit:          func(c *Context) bool { return uint16(c[segmentWord]) == 0x23 },
	Interrupted:      interrupted,
	WillRestart:      willRestart,
	Repeat:           repeat,
	TransparentCalls: []int64{unix.SYS_PAUSE, unix.SYS_POLL, unix.SYS_SELECT, unix.SYS_VFORK},
	OwnCalls: map[int64]string{
		unix.SYS_POLL: "poll", unix.SYS_SELECT: "select", unix.SYS_EPOLL_WAIT: "epoll_wait", unix.SYS_PAUSE: "pause", unix.SYS_VFORK: "vfork",
		unix.SYS_OPEN: "open", unix.SYS_STAT: "stat", unix.SYS_LSTAT: "lstat", unix.SYS_ACCESS: "access", unix.SYS_UNLINK: "unlink",
		unix.SYS_MKDIR: "mkdir", unix.SYS_RENAME: "rename", unix.SYS_READLINK: "readlink",
	},

	SignalReturn:        []byte{0x48, 0xc7, 0xc0, 0x0f, 0x00, 0x00, 0x00, 0x0f, 0x05}, // mov $15, %rax; syscall
	SignalReturnCall:    7,
	SignalContext:       []uint8{r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, PC},
	SignalContextOffset: 40,
	CoroutineRoot:       []byte{0x48, 0x89, 0xdc, 0x48, 0x8b, 0x3c, 0x24},       // mov %rbx, %rsp; mov (%rsp), %rdi
	ThreadExit:          []byte{0x89, 0xc7, 0x31, 0xc0, 0xb0, 0x3c, 0x0f, 0x05}, // exit(%eax)
	BranchTarget:        []byte{0xf3, 0x0f, 0x1e, 0xfa},                         // endbr64
	FiberRoot:           []byte{0x55, 0xff, 0xe3, 0x48, 0x31, 0xff},             // push %rbp; jmp *%rbx; xor %rdi, %rdi
	FiberRootReturn:     3,
	CloneCall:           []byte{0x0f, 0x05, 0x48, 0x85, 0xc0, 0x7c}, // syscall; test %rax, %rax; jl
	AfterCloneCall:      []uint64{2, 5, 7},
	// mov %rsp, %rbp has two forms, and so has lea n(%rsp), %rbp.
	SetFramePointer:  [][]byte{{0x48, 0x89, 0xe5}, {0x48, 0x8b, 0xec}, {0x48, 0x8d, 0x6c, 0x24}, {0x48, 0x8d, 0xac, 0x24}},
	CallBefore:       callBefore,
	ProbeSlotSize:    128,
	TrampolineFrames: map[uint64]int64{13: 24, 15: 16, 16: 8}, // pop %r11; pop %rcx; ret
	PLTSlot:          pltSlot,
	CallSize:         7,
	ExpectsTwo:       []byte{0xb9, 2, 0, 0, 0}, // mov $2, %ecx

	ThreadPointer: func(_ int, c *Context) uint64 { return c[fsBaseWord] },
	// The variables end at the thread pointer, but for padding.
	ProgramThreadLocals:   func(address, size, alignment uint64) int64 { return -int64(size + -(address+size)%alignment) },
	ThreadLocalRelocation: uint32(elf.R_X86_64_TPOFF64),

	GDBName:      "i386:x86-64",
	GDBRegisters: []uint8{rax, rbx, rcx, rdx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, PC},
}

//go:nosplit
//go:norace
func readContext(tid int, into *Context) bool {
	_, _, errno := syscall.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_GETREGS, uintptr(tid), 0, uintptr(unsafe.Pointer(into)), 0, 0)
	return errno == 0
}

func systemCall(c *Context) (number int64, values [6]uint64) {
	if number = int64(int32(c[callWord])); number < 0 {
		return -1, values
	}
	for i, word := range [...]int{14, 13, 12, 7, 9, 8} { // the places of the arguments' registers
		values[i] = c[word]
	}
	return number, values
}

// The results with which the kernel marks a call that it will restart.
const (
	restartAlways    = -512
	restartAsItWas   = -514
	restartWithBlock = -516
)

func interrupted(c *Context) bool {
	result := int64(c[resultWord])
	restarts := restartWithBlock <= result && result <= restartAlways
	return int64(c[callWord]) >= 0 && (restarts || result == -int64(unix.EINTR))
}

// willRestart is false for a thread that is in restart_syscall already: its filter allows that.
//
//go:nosplit
//go:norace
func willRestart(c *Context) bool {
	call := int64(c[callWord])
	return call >= 0 && call != unix.SYS_RESTART_SYSCALL && int32(c[resultWord]) == restartWithBlock
}

//go:nosplit
//go:norace
func repeat(tid int) bool {
	result := int64(restartAsItWas)
	_, _, errno := syscall.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_POKEUSR, uintptr(tid), 8*resultWord, uintptr(result), 0, 0)
	return errno == 0
}

// callBefore may find both kinds, since x86 code cannot be decoded backwards.
func callBefore(code []byte) (distance int64, direct, indirect bool) {
	const directCall, directSize = 0xe8, 5
	if last := code[len(code)-directSize:]; last[0] == directCall {
		distance = int64(int32(binary.LittleEndian.Uint32(last[1:])))
		direct = true
	}
	for start := range len(code) - 1 {
		if indirectCallLength(code[start:]) == len(code)-start {
			indirect = true
		}
	}
	return distance, direct, indirect
}

func pltSlot(code []byte, start, offset, entrySize uint64) uint64 {
	const jumpSize = 6 // jmp *distance(%rip)
	entrySize = cmp.Or(entrySize, 16)
	offset -= offset % entrySize
	jump := bytes.Index(code[offset:][:min(entrySize, uint64(len(code))-offset)], []byte{0xff, 0x25})
	end := offset + uint64(jump) + jumpSize
	if jump < 0 || end > uint64(len(code)) {
		return 0
	}
	return start + end + uint64(int32(binary.LittleEndian.Uint32(code[end-4:])))
}

// indirectCallLength returns the length of the instruction FF /2 that code starts with, or 0.
func indirectCallLength(code []byte) int {
	mode, register, operand := code[1]>>6, code[1]>>3&7, code[1]&7
	if code[0] != 0xff || register != 2 {
		return 0
	}
	length := 2 + [4]int{0, 1, 4, 0}[mode]
	if mode != 3 && operand == 4 { // A scale-index-base byte follows, and holds the base.
		length++
		if len(code) > 2 {
			operand = code[2] & 7
		}
	}
	if mode == 0 && operand == 5 {
		length += 4
	}
	return length
}

func returnedCall(c *Context, _ func(address uint64, into []byte) int) (call Call, ok bool) {
	call.Number, call.Args = systemCall(c)
	call.Result = int64(c[resultWord])
	return call, call.Number >= 0
}
