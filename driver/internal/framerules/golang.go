package framerules

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"strings"

	"pmprof/driver/internal/cfi"
	"pmprof/driver/internal/gotable"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/unwind"
)

// This file says how to walk through Go's code. A thread runs a goroutine on that goroutine's stack, and moves to its own
// system stack for the runtime's work, for the vDSO and for C.

var (
	// goRoots names the functions at which a stack begins. mcall has left its goroutine for good.
	goRoots = []string{"runtime.goexit", "runtime.mstart", "runtime.rt0_go", "runtime.clone", "runtime.mcall"}
	// goSwitches names those that go on on the other stack. All but morestack leave the frame pointer behind.
	goSwitches = []string{
		"runtime.systemstack", "runtime.nanotime1", "runtime.walltime", "time.now", "runtime.cgocallback", callsC, growsStack,
	}
	// goPreemptions names those with which morestack puts its goroutine aside and looks for another.
	goPreemptions = []string{"runtime.goschedImpl", "runtime.preemptPark"}
)

const (
	callsC     = "runtime.asmcgocall"
	growsStack = "runtime.morestack"
)

// The DWARF numbers of x86-64's registers, for which the rows below are. r14 points to the running g.
const rbp, rsp, r14 = 6, 7, 14

// Offsets in the runtime's type g, which have been the same since Go 1.4.
const gStackTop, gThread, gSavedSP, gSavedPC = 8, 48, 56, 64

// The operations of DWARF expressions.
const opDeref, opMinus, opAdd, opBranch, opSkip, opRegister = 0x06, 0x1c, 0x23, 0x28, 0x2f, 0x70

// noWayBack leads nowhere, so that a stack is shown as truncated.
var noWayBack = &cfi.Row{}

func (c *Code) isGo() bool { return c.file.HasSection(".go.buildinfo") }

// inspectGo completes a location of a module that has Go code.
func (c *Code) inspectGo(l *Location, pc unwind.PC) {
	table := c.GoTable()
	function := table.At(l.Address)
	if function == nil {
		return
	}
	l.Function = function.Start
	l.IntoFunction = pc.Address - function.Start
	l.Root = l.Root || slices.Contains(goRoots, function.Name)
	l.Abandons = slices.Contains(goPreemptions, function.Name)
	if slices.Contains(goSwitches, function.Name) {
		l.Root = true
		l.Switch = noWayBack
	}
	size, known := table.FrameSize(function, l.Address)
	if !known || !c.file.IsAMD64() {
		return
	}
	// Go's own CFI says the same, but leaves out the frame pointer, and a stripped file has none.
	l.Row = goRow(cfi.Rule{Kind: cfi.InRegister, Register: rsp, Offset: size + 8}, size)
	switch {
	case l.Switch == nil:
	case !pc.Return && c.onOwnStack(function, pc.Address):
		l.Root = false
		l.Switch = nil
	case function.Name == growsStack:
		l.Switch = c.goLayout().goroutineRow()
	case function.Name == callsC && pc.Return:
		l.Switch = goRow(cfi.Rule{Kind: cfi.IsExpression, Expression: cgoFrame(size)}, size)
	case size > 0:
		l.Switch = goRow(cfi.Rule{Kind: cfi.InRegister, Register: rbp, Offset: 16}, size)
	}
}

// frameInstructions start those that set up a frame pointer or take a frame down: mov %rsp, %rbp; mov %rbp, n(%rsp);
// lea n(%rsp), %rbp; add $n, %rsp; pop %rbp; ret; jmp *%rdi.
var frameInstructions = []string{"\x48\x89\xe5", "\x48\x89\x6c\x24", "\x48\x8d\x6c\x24", "\x48\x83\xc4", "\x5d", "\xc3", "\xff\xe7"}

// onOwnStack says whether one of the goSwitches is surely on the stack that it was called on, when it is about to
// run the instruction at an address.
func (c *Code) onOwnStack(function *gotable.Function, address uint64) bool {
	code := c.goCode(function)
	done, next := code[:address-function.Start], string(code[address-function.Start:])
	if function.Name == growsStack {
		return !bytes.Contains(done, []byte{0x48, 0x8b, 0x63, gSavedSP}) // mov gSavedSP(%rbx), %rsp
	}
	startsNext := func(instruction string) bool { return strings.HasPrefix(next, instruction) }
	return len(done) == 0 || slices.ContainsFunc(frameInstructions, startsNext)
}

func (c *Code) goCode(function *gotable.Function) []byte {
	code := make([]byte, function.Size)
	c.file.Read(function.Start, code)
	return code
}

// goRow is the row of a function that saves the frame pointer first, if it has a frame at all.
func goRow(cfa cfi.Rule, frameSize int64) *cfi.Row {
	row := &cfi.Row{CFA: cfa}
	if frameSize > 0 {
		row.Rules = append(row.Rules, cfi.Rule{Kind: cfi.AtOffset, Column: rbp, Offset: -16})
	}
	row.Rules = append(row.Rules, cfi.Rule{Kind: cfi.AtOffset, Column: cfi.ReturnAddress, Offset: -8})
	return row
}

// cgoFrame returns the expression that finds asmcgocall's frame on the goroutine's stack. The frame pointer
// does not serve, since that stack moves when C calls back into Go. So asmcgocall leaves two words on the system stack:
// its depth in the goroutine's stack, and the goroutine. If it was on the system stack already, they are its own
// stack pointer and 0.
func cgoFrame(frameSize int64) []byte {
	first := []byte{opRegister + rsp, 0, opDeref}
	second := []byte{opRegister + rsp, 8, opDeref}
	ofGoroutine := slices.Concat(second, []byte{opAdd, gStackTop, opDeref}, first, []byte{opMinus})
	ofSystem := slices.Concat(first, []byte{opSkip, byte(len(ofGoroutine)), 0})
	return slices.Concat(second, []byte{opBranch, byte(len(ofSystem)), 0}, ofSystem, ofGoroutine, []byte{opAdd, byte(frameSize + 8)})
}

// goLayout holds the offsets that differ between builds. Each is 0 if it is not known.
type goLayout struct {
	// running is that of the pointer to the running g, from the thread pointer.
	running int64
	// goroutine is that of curg in the runtime's type m: the goroutine that the thread serves.
	goroutine int64
}

// readGoLayout takes the offsets from the instructions of systemstack, which uses both.
func (c *Code) readGoLayout() goLayout {
	if !c.isGo() || !c.file.IsAMD64() || c.GoTable() == nil {
		return goLayout{}
	}
	var code []byte
	for _, function := range c.GoTable().Functions {
		if function.Name == "runtime.systemstack" && len(code) < int(function.Size) { // A wrapper has the same name.
			code = c.goCode(&function)
		}
	}
	operand := func(opcode ...byte) int64 {
		if _, rest, _ := bytes.Cut(code, opcode); len(rest) >= 4 {
			return int64(int32(binary.LittleEndian.Uint32(rest)))
		}
		return 0
	}
	return goLayout{
		running:   cmp.Or(operand(0x64, 0x48, 0x8b, 0x04, 0x25), operand(0x48, 0xc7, 0xc1)), // mov %fs:n, %rax, or mov $n, %rcx
		goroutine: operand(0x48, 0x3b, 0x83),                                                // cmp n(%rbx), %rax
	}
}

// goroutineRow leads to where the thread's goroutine has saved its registers.
func (l goLayout) goroutineRow() *cfi.Row {
	if l.goroutine == 0 {
		return noWayBack
	}
	goroutine := binary.AppendUvarint([]byte{opRegister + r14, gThread, opDeref, opAdd}, uint64(l.goroutine))
	field := func(offset byte) []byte { return slices.Concat(goroutine, []byte{opDeref, opAdd, offset, opDeref}) }
	return &cfi.Row{
		CFA:   cfi.Rule{Kind: cfi.IsExpression, Expression: field(gSavedSP)},
		Rules: []cfi.Rule{{Kind: cfi.IsExpression, Column: cfi.ReturnAddress, Expression: field(gSavedPC)}},
	}
}

// GoroutinePlan returns the reads that copy the stack of the goroutine which a thread serves, or nil. A walk needs
// that stack whenever the thread is on its system stack.
func (c *Code) GoroutinePlan() readplan.Plan {
	l := c.goLayout()
	if l.running == 0 || l.goroutine == 0 {
		return nil
	}
	hops := []readplan.Hop{{Offset: l.running, Size: 8}, {Offset: gThread, Size: 8}, {Offset: l.goroutine, Size: 8}, {Size: gSavedPC + 8}}
	return readplan.Plan{{Origin: readplan.ThreadPointer, Hops: hops, Stack: true}}
}
