//go:build arm64

package arch

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"
	"strings"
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
// keeps that decision to itself across the stop. It also hides a call that will be restarted, so only one
// that fails with EINTR counts as interrupted.
var Host = Machine{
	Name: "arm64",
	ELF:  elf.EM_AARCH64,

	SP:            31,
	FP:            29,
	Link:          30,
	SignatureBits: signatureBits(),
	Preserved:     []uint8{19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 31, PC},
	Arguments:     [6]uint8{0, 1, 2, 3, 4, 5},

	Saved:         inOrder,
	StackWord:     31,
	CallWord:      callWord,
	ArgumentWords: [3]int{firstArgumentWord, 1, 2},
	KernelWords:   contextWords,
	ReadContext:   readContext,
	SystemCall:    systemCall,
	ReturnedCall:  returnedCall,
	Is32Bit:       func(c *Context) bool { return c[stateWord]&0x10 != 0 },
	Interrupted:   func(c *Context) bool { return int64(c[0]) == -int64(unix.EINTR) },
	Rewind:        4,

	SignalReturn:        []byte{0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4}, // mov x8, #139; svc #0
	SignalReturnCall:    4,
	SignalContext:       inOrder,
	SignalContextOffset: 312,
	BranchTarget:        []byte{0x5f, 0x24, 0x03, 0xd5}, // bti c
	CoroutineEntry:      []byte{0xe0, 0x03, 0x13, 0xaa}, // mov x0, x19
	CallBefore:          callBefore,
	ProbeSlotSize:       4,
	PLTSlot:             pltSlot,
	CallSize:            4,
	ExpectsTwo:          []byte{0x43, 0, 0x80, 0x52}, // mov w3, #2

	ThreadPointer: threadPointer,
	// The variables follow two words that the C library keeps at the thread pointer.
	ProgramThreadLocals:   func(address, _, alignment uint64) int64 { return int64(16 + (address-16)%alignment) },
	ThreadLocalRelocation: uint32(elf.R_AARCH64_TLS_TPREL64),

	GDBName:        "aarch64",
	GDBRegisters:   inOrder,
	GDBDescription: gdbDescription(),
	GDBConstants:   gdbConstants(),
	// This marks the record of SVE registers. gdb 13 reads it again for ever if its target has no SVE.
	GDBHangsAt: []byte{0x01, 0x45, 0x56, 0x53},
}

// gdbDescription adds the masks of pointer authentication to the usual registers. Without them gdb takes a
// signed return address as it is.
func gdbDescription() string {
	var text strings.Builder
	register := func(name string, size int, kind string) {
		fmt.Fprintf(&text, `<reg name="%s" bitsize="%d" type="%s"/>`, name, size, kind)
	}
	text.WriteString(`<target><architecture>aarch64</architecture><feature name="org.gnu.gdb.aarch64.core">`)
	for number := range 31 {
		register(fmt.Sprint("x", number), 64, "int")
	}
	register("sp", 64, "data_ptr")
	register("pc", 64, "code_ptr")
	register("cpsr", 32, "int")
	text.WriteString(`</feature><feature name="org.gnu.gdb.aarch64.pauth">`)
	register("pauth_dmask", 64, "int")
	register("pauth_cmask", 64, "int")
	text.WriteString(`</feature><feature name="org.gnu.gdb.aarch64.fpu">`)
	for number := range 32 {
		register(fmt.Sprint("v", number), 128, "uint128")
	}
	register("fpsr", 32, "int")
	register("fpcr", 32, "int")
	text.WriteString(`</feature></target>`)
	return text.String()
}

// gdbConstants returns cpsr and the two masks.
func gdbConstants() []byte {
	mask := binary.LittleEndian.AppendUint64(nil, signatureBits())
	return slices.Concat(make([]byte, 4), mask, mask)
}

// signatureBits returns the bits above a process's addresses, which are 39, 42, 47 or 48 bits wide as the
// kernel was built. Our own arguments lie near the top.
func signatureBits() uint64 {
	const atExecFn = 31
	width := 48
	vector, _ := unix.Auxv()
	for _, entry := range vector {
		if entry[0] == atExecFn {
			width = bits.Len64(uint64(entry[1]))
		}
	}
	return ^uint64(0) << width
}

//go:nosplit
//go:norace
func readContext(tid int, into *Context) bool {
	room := unix.Iovec{Base: (*byte)(unsafe.Pointer(into)), Len: 8 * userWords}
	_, _, errno := syscall.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_GETREGSET, uintptr(tid), unix.NT_PRSTATUS, uintptr(unsafe.Pointer(&room)), 0, 0)
	return errno == 0
}

func threadPointer(tid int, _ *Context) (pointer uint64) {
	room := unix.Iovec{Base: (*byte)(unsafe.Pointer(&pointer)), Len: 8}
	_, _, _ = syscall.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_GETREGSET, uintptr(tid), unix.NT_ARM_TLS, uintptr(unsafe.Pointer(&room)), 0, 0)
	return pointer
}

func systemCall(c *Context) (number int64, values [6]uint64) {
	number = int64(int32(c[callWord]))
	if number < 0 {
		return -1, values
	}
	copy(values[:], c[:])
	values[0] = c[firstArgumentWord]
	return number, values
}

// pltSlot looks back for "adrp x16, page; ldr x17, [x16, offset]", with which each stub starts.
func pltSlot(code []byte, start, offset, _ uint64) uint64 {
	word := func(at uint64) uint32 {
		if at >= uint64(len(code)&^3) {
			return 0
		}
		return binary.LittleEndian.Uint32(code[at:])
	}
	const branchTarget, longestStub = 0xd503245f, 24
	offset &^= 3
	if word(offset) == branchTarget {
		offset += 4
	}
	for at := offset; offset-at < longestStub; at -= 4 {
		if adrp, ldr := word(at), word(at+4); adrp&0x9f00001f == 0x90000010 && ldr&0xffc003ff == 0xf9400211 {
			pages := int64(int32(adrp<<8)>>13)<<2 | int64(adrp>>29&3)
			return (start+at)&^0xfff + uint64(pages<<12) + uint64(ldr>>10&0xfff)*8
		}
	}
	return 0
}

func callBefore(code []byte) (distance int64, direct, indirect bool) {
	instruction := binary.LittleEndian.Uint32(code)
	if instruction>>26 == 0b100101 { // bl counts words from its own address.
		return int64(int32(instruction<<6)>>4) - 4, true, false
	}
	return 0, false, instruction&0xfefff000 == 0xd63f0000 // blr, also in its authenticating forms
}

// returnedCall goes by the instruction before the pc, since the kernel hides the call from a tracer. The result has
// replaced the first argument, which is given as UnknownArgument.
func returnedCall(c *Context, read func(address uint64, into []byte) int) (call Call, ok bool) {
	const numberWord, pcWord = 8, 32
	var before [4]byte
	read(c[pcWord]-4, before[:])
	call = Call{Number: int64(c[numberWord]), Args: [6]uint64(c[:6]), Result: int64(c[0])}
	call.Args[0] = UnknownArgument
	return call, before == [4]byte{0x01, 0x00, 0x00, 0xd4} // svc #0
}
