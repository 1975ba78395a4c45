package arch

import "runtime"

// Convention describes how functions are called on a machine.
type Convention struct {
	// Arguments are gdb's names for the registers of the first integers and pointers that a function is given.
	Arguments []string
	// FirstArgument is the DWARF number of the first of them, and Result that of the register for a result.
	FirstArgument, Result uint8
	// FloatResultOffset is where the register for a floating-point result lies in ptrace's NT_PRFPREG.
	FloatResultOffset int
	// JumpSPOffset is where a jmp_buf has the stack pointer, in glibc and in musl. glibc mangles the word: it
	// applies an exclusive or with the process's pointer guard, and then rotates it left by JumpRotation bits.
	JumpSPOffset int64
	JumpRotation int
}

// Calls is the convention of this machine. It is empty on one that pmprof does not know.
var Calls = map[string]Convention{
	"amd64": {
		Arguments: []string{"rdi", "rsi", "rdx", "rcx", "r8", "r9"}, FirstArgument: 5, FloatResultOffset: 160,
		JumpSPOffset: 48, JumpRotation: 17,
	},
	"arm64": {Arguments: []string{"x0", "x1", "x2", "x3", "x4", "x5"}, JumpSPOffset: 104},
}[runtime.GOARCH]
