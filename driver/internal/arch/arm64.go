//go:build arm64

package arch

import (
	"debug/elf"
	"encoding/binary"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Columns is the number of registers that a walk tracks: x0 to x30, sp, and the instruction pointer.
const Columns = 33

// A Context is a user_pt_regs, and from BPF also the two words that follow that in pt_regs.
const (
	stateWord         = 33
	userWords         = 34
	firstArgumentWord = 34
	callWord          = 35
	contextWords      = 36
)

// inOrder lists every register. ptrace, signal frames and gdb all keep them in DWARF's order.
var inOrder = func() (numbers []uint8) {
	for number := range uint8(Columns) {
		numbers = append(numbers, number)
	}
	return numbers
}()

// Host is arm64. A tracer cannot keep a thread from calling restart_syscall here, because the kernel
// has decided on that before the stop.
var Host = Machine{
	Name: "arm64",
	ELF:  elf.EM_AARCH64,

	SP:            31,
	FP:            29,
	Link:          30,
	SignatureBits: 0xffff << 48,
	Arguments:     [6]uint8{0, 1, 2, 3, 4, 5},

	Saved:       inOrder,
	StackWord:   31,
	KernelWords: contextWords,
	ReadContext: readContext,
	SystemCall:  systemCall,
	Is32Bit:     func(c *Context) bool { return c[stateWord]&0x10 != 0 },
	Interrupted: func(c *Context) bool { return int64(c[0]) == -int64(unix.EINTR) },

	SignalReturn:        []byte{0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4}, // mov x8, #139; svc #0
	SignalReturnCall:    4,
	SignalContext:       inOrder,
	SignalContextOffset: 312,
	BranchTarget:        []byte{0x5f, 0x24, 0x03, 0xd5}, // bti c
	CallBefore:          callBefore,
	CallSize:            4,

	GDBName:      "aarch64",
	GDBRegisters: inOrder,
}

//go:nosplit
//go:norace
func readContext(tid int, into *Context) bool {
	room := unix.Iovec{Base: (*byte)(unsafe.Pointer(into)), Len: 8 * userWords}
	_, _, errno := syscall.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_GETREGSET, uintptr(tid), unix.NT_PRSTATUS, uintptr(unsafe.Pointer(&room)), 0, 0)
	return errno == 0
}

func systemCall(c *Context) (number int64, values [6]uint64) {
	if number = int64(int32(c[callWord])); number < 0 {
		return -1, values
	}
	copy(values[:], c[:])
	values[0] = c[firstArgumentWord]
	return number, values
}

func callBefore(code []byte) (distance int64, direct, indirect bool) {
	instruction := binary.LittleEndian.Uint32(code)
	if instruction>>26 == 0b100101 { // bl counts words from its own address.
		return int64(int32(instruction<<6)>>4) - 4, true, false
	}
	return 0, false, instruction&0xfefff000 == 0xd63f0000 // blr, also in its authenticating forms
}
