// Package accessor turns a function that only loads and computes into bytecode. A stripped program tells the layout
// of its structs through such functions:
//
//	thd_query_string:  lea 0x68(%rdi),%rax
//	                   ret
//
// The function is never run. One that branches, calls or stores anything is refused.
package accessor

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"

	"pmprof/driver/internal/capture/bytecode"
)

// MaxSize is how many bytes of a function are looked at.
const MaxSize = 128

// Function is machine code, with the address at which the process has it.
type Function struct {
	Machine elf.Machine
	Address uint64
	Code    []byte
}

// Result is what a function returns. Second is set if it also fills the register for the second word of a struct.
type Result struct {
	First, Second bytecode.Code
}

// Call returns the code for what the function would return, given the code for its arguments.
func (f Function) Call(arguments ...bytecode.Code) (Result, error) {
	return f.follow(&registers{}, arguments)
}

// FirstLoad returns the code for the first pointer that the function loads, whatever it goes on to do. That finds a
// static variable of a stripped program, if some exported function starts by reading it.
func (f Function) FirstLoad() (bytecode.Code, error) {
	r := &registers{}
	_, err := f.follow(r, nil)
	if r.firstLoad == nil {
		return nil, cmp.Or(err, errors.New("it loads no pointer"))
	}
	return r.firstLoad, nil
}

func (f Function) follow(r *registers, arguments []bytecode.Code) (Result, error) {
	switch f.Machine {
	case elf.EM_X86_64:
		return followAMD64(f, r, arguments)
	case elf.EM_AARCH64:
		return followARM64(f, r, arguments)
	}
	return Result{}, fmt.Errorf("pmprof cannot decode %v code", f.Machine)
}

var (
	errTooLong      = errors.New("it is too long")
	errUnknownValue = errors.New("it uses an argument that was not given")
	errNoResult     = errors.New("it returns nothing")
)

func unsupported(instruction any) error {
	return fmt.Errorf("it does more than load and compute (%v)", instruction)
}

// registers holds the code for each register's value. Its first failure is kept in err.
type registers struct {
	values  [32]bytecode.Code
	written [32]bool
	// left and right are the operands of the last comparison, of so many bits, while the flags still show it.
	left, right bytecode.Code
	bits        uint64
	// firstLoad is the first pointer that was loaded into a register.
	firstLoad bytecode.Code
	err       error
}

func (r *registers) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

func (r *registers) get(number int) bytecode.Code {
	if r.values[number] == nil {
		r.fail(errUnknownValue)
	}
	return r.values[number]
}

func (r *registers) set(number int, value bytecode.Code) {
	if len(value) > bytecode.MaxSteps {
		r.fail(errTooLong)
	}
	loadsPointer := len(value) > 0 && value[len(value)-1] == bytecode.Instruction{Operation: bytecode.OpLoad, Operand: 8}
	if loadsPointer && r.firstLoad == nil && r.err == nil {
		r.firstLoad = value
	}
	r.values[number] = value
	r.written[number] = true
}

// result returns the registers that hold a function's result.
func (r *registers) result(first, second int) (Result, error) {
	if r.values[first] == nil {
		return Result{}, errNoResult
	}
	result := Result{First: r.values[first]}
	if r.written[second] {
		result.Second = r.values[second]
	}
	return result, nil
}

// condition is a test of the last comparison.
type condition struct {
	operator bytecode.Operator
	// swapped exchanges the operands, and negated turns the outcome round.
	swapped, negated bool
}

var (
	equal          = condition{bytecode.Equal, false, false}
	notEqual       = condition{bytecode.Equal, false, true}
	below          = condition{bytecode.LessUnsigned, false, false}
	aboveOrEqual   = condition{bytecode.LessUnsigned, false, true}
	above          = condition{bytecode.LessUnsigned, true, false}
	belowOrEqual   = condition{bytecode.LessUnsigned, true, true}
	less           = condition{bytecode.LessSigned, false, false}
	greaterOrEqual = condition{bytecode.LessSigned, false, true}
	greater        = condition{bytecode.LessSigned, true, false}
	lessOrEqual    = condition{bytecode.LessSigned, true, true}
)

// test returns the code for 1 if the condition holds, and for 0 if not.
func (r *registers) test(c condition) bytecode.Code {
	if r.left == nil {
		r.fail(unsupported("a test of flags that no comparison has set"))
	}
	signed := c.operator == bytecode.LessSigned
	left := r.left.Extend(r.bits, signed)
	right := r.right.Extend(r.bits, signed)
	if c.swapped {
		left, right = right, left
	}
	outcome := left.Apply(c.operator, right)
	if c.negated {
		return outcome.Then(bytecode.OpLogicalNot, 0)
	}
	return outcome
}
