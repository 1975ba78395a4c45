package framerules

// This file says how to walk through Go's code.

import (
	"slices"

	"pmprof/driver/internal/cfi"
	"pmprof/driver/internal/unwind"
)

var (
	// goRoots names the functions at which a stack begins. From mcall on, they have left their goroutine for good.
	goRoots = []string{"runtime.goexit", "runtime.mstart", "runtime.rt0_go", "runtime.clone", "runtime.mcall", "runtime.morestack"}
	// goSwitches names those that call a function on the thread's system stack, and leave the frame pointer
	// on the goroutine's.
	goSwitches = []string{"runtime.systemstack", "runtime.nanotime1", "runtime.walltime", "time.now"}
)

// cgoSwitch calls C on the system stack.
const cgoSwitch = "runtime.asmcgocall"

// The DWARF numbers of x86-64's registers, for which the rows below are.
const rbp, rsp = 6, 7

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
	switches := function.Name == cgoSwitch || slices.Contains(goSwitches, function.Name)
	l.Root = l.Root || switches || slices.Contains(goRoots, function.Name)
	size, known := table.FrameSize(function, l.Address)
	if !known || !c.file.IsAMD64() {
		return
	}
	// Go's own CFI says the same, but leaves out the frame pointer, and a stripped file has none.
	l.Row = goRow(cfi.Rule{Kind: cfi.InRegister, Register: rsp, Offset: size + 8}, size)
	switch {
	case !switches || !pc.Return: // Within such a function, the thread may be on either stack.
	case function.Name == cgoSwitch:
		l.Switch = goRow(cfi.Rule{Kind: cfi.IsExpression, Expression: cgoFrame(size)}, size)
	case size > 0:
		l.Switch = goRow(cfi.Rule{Kind: cfi.InRegister, Register: rbp, Offset: 16}, size)
	}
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
// does not serve, since that stack moves when C calls back into Go. So asmcgocall leaves its depth in that
// stack and the goroutine on the system stack, and the goroutine's second word is the top of its stack.
func cgoFrame(frameSize int64) []byte {
	const fromSP, deref, add, minus = 0x70 + rsp, 0x06, 0x23, 0x1c // DW_OP_breg7, deref, plus_uconst and minus
	return []byte{fromSP, 8, deref, add, 8, deref, fromSP, 0, deref, minus, add, byte(frameSize + 8)}
}
