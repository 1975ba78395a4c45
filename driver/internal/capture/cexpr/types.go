package cexpr

import (
	"errors"
	"math"
	"slices"

	"pmprof/driver/internal/capture/bytecode"
)

// Kind is a sort of type.
type Kind uint8

// The kinds.
const (
	// Unknown is the type of a variable without debug info.
	Unknown Kind = iota
	Void
	Integer
	Pointer
	// Text is "struct text": a char * and a length.
	Text
)

// Type is a C type.
type Type struct {
	Kind Kind
	// Size is in bytes. As in gdb, void has a size of 1.
	Size     uint64
	Unsigned bool
	// Target is what a Pointer points to.
	Target *Type
}

// Value is a compiled expression.
type Value struct {
	Type Type
	// Code gives an integer, extended to 64 bits, or an address. For Text, Length gives the length.
	Code, Length bytecode.Code
}

var (
	signedInt    = Type{Kind: Integer, Size: 4}
	signedLong   = Type{Kind: Integer, Size: 8}
	unsignedLong = Type{Kind: Integer, Size: 8, Unsigned: true}
)

func pointerTo(target Type) Type {
	return Type{Kind: Pointer, Size: 8, Unsigned: true, Target: &target}
}

// isComplete says that a value of the type can be shown.
func (t Type) isComplete() bool {
	return t.Kind == Integer || t.Kind == Text || t.Kind == Pointer && t.Target.Kind != Unknown
}

func constant(value int64) Value {
	if value == int64(int32(value)) {
		return Value{Type: signedInt, Code: bytecode.Constant(uint64(value))}
	}
	return Value{Type: signedLong, Code: bytecode.Constant(uint64(value))}
}

// typeWords are the words that the name of a type can have.
var typeWords = []string{"const", "signed", "unsigned", "char", "short", "int", "long", "void", "struct"}

func (p *parser) typeName() Type {
	t := signedInt
	for slices.Contains(typeWords, p.peek(0)) {
		switch p.next() {
		case "unsigned":
			t.Unsigned = true
		case "char":
			t.Size = 1
		case "short":
			t.Size = 2
		case "long":
			t.Size = 8
		case "void":
			t = Type{Kind: Void, Size: 1}
		case "struct":
			p.require(p.accept("text"))
			p.typesMatter = true
			t = Type{Kind: Text, Size: 16}
		}
	}
	for p.accept("*") {
		t = pointerTo(t)
	}
	return t
}

// scalar returns the code of an integer or a pointer.
func (p *parser) scalar(v Value) bytecode.Code {
	p.require(v.Type.Kind == Integer || v.Type.Kind == Pointer)
	return v.Code
}

func (p *parser) convert(v Value, to Type) Value {
	if to.Kind != Text {
		return Value{Type: to, Code: p.scalar(v).Extend(8*to.Size, !to.Unsigned)}
	}
	if v.Length == nil && v.Type.Kind == Pointer { // Text ends at a zero byte anyway, and a null pointer becomes the empty text.
		v.Length = v.Code.Choose(bytecode.Constant(math.MaxInt32), bytecode.Constant(0))
	}
	if v.Length == nil {
		p.fail(errors.New("what is cast to struct text is neither a pointer nor a pointer and a length"))
	}
	return Value{Type: to, Code: v.Code, Length: v.Length}
}

func (p *parser) dereference(v Value) Value {
	p.require(v.Type.Kind == Pointer && v.Type.Target.isComplete())
	if p.err != nil {
		return Value{}
	}
	target := *v.Type.Target
	if target.Kind == Text {
		return Value{Type: target, Code: v.Code.Then(bytecode.OpLoad, 8), Length: v.Code.Plus(8).Then(bytecode.OpLoad, 8)}
	}
	return Value{Type: target, Code: v.Code.Then(bytecode.OpLoad, target.Size).Extend(8*target.Size, !target.Unsigned)}
}

// choose is C's ?:. Where one side is Text, a 0 on the other stands for the empty text.
func (p *parser) choose(condition, yes, no Value) Value {
	test := p.scalar(condition)
	switch {
	case yes.Type.Kind == Text || no.Type.Kind == Text:
		yes, no = p.textOrZero(yes), p.textOrZero(no)
		return Value{Type: yes.Type, Code: test.Choose(yes.Code, no.Code), Length: test.Choose(yes.Length, no.Length)}
	case yes.Type.Kind == Pointer:
		return Value{Type: yes.Type, Code: test.Choose(yes.Code, p.scalar(no))}
	case no.Type.Kind == Pointer:
		return Value{Type: no.Type, Code: test.Choose(p.scalar(yes), no.Code)}
	}
	common := commonType(yes.Type, no.Type)
	return Value{Type: common, Code: test.Choose(p.convert(yes, common).Code, p.convert(no, common).Code)}
}

func (p *parser) textOrZero(v Value) Value {
	if v.Type.Kind == Text {
		return v
	}
	p.require(slices.Equal(v.Code, bytecode.Constant(0)))
	return Value{Type: Type{Kind: Text, Size: 16}, Code: v.Code, Length: v.Code}
}

// commonType is the type in which C computes with two integers.
func commonType(a, b Type) Type {
	size := max(a.Size, b.Size, signedInt.Size)
	return Type{Kind: Integer, Size: size, Unsigned: a.Size == size && a.Unsigned || b.Size == size && b.Unsigned}
}

// operators holds each operator for signed and for unsigned numbers.
var operators = map[string]struct{ signed, unsigned bytecode.Operator }{
	"+":  {bytecode.Add, bytecode.Add},
	"-":  {bytecode.Subtract, bytecode.Subtract},
	"*":  {bytecode.Multiply, bytecode.Multiply},
	"/":  {bytecode.DivideSigned, bytecode.DivideUnsigned},
	"%":  {bytecode.RemainderSigned, bytecode.RemainderUnsigned},
	"&":  {bytecode.And, bytecode.And},
	"|":  {bytecode.Or, bytecode.Or},
	"^":  {bytecode.Xor, bytecode.Xor},
	"<<": {bytecode.ShiftLeft, bytecode.ShiftLeft},
	">>": {bytecode.ShiftRightSigned, bytecode.ShiftRightUnsigned},
	"==": {bytecode.Equal, bytecode.Equal},
	"<":  {bytecode.LessSigned, bytecode.LessUnsigned},
}

// combine applies one of C's binary operators.
func (p *parser) combine(operator string, left, right Value) Value {
	switch operator {
	case "&&":
		return p.choose(left, p.combine("!=", right, constant(0)), constant(0))
	case "||":
		return p.choose(left, constant(1), p.combine("!=", right, constant(0)))
	case "!=":
		return not(p.combine("==", left, right))
	case ">":
		return p.combine("<", right, left)
	case ">=":
		return not(p.combine("<", left, right))
	case "<=":
		return not(p.combine("<", right, left))
	case "==", "<":
		return Value{Type: signedInt, Code: p.apply(operator, commonType(left.Type, right.Type), left, right)}
	}
	if left.Type.Kind == Pointer {
		return p.movePointer(operator, left, right)
	}
	p.require(right.Type.Kind == Integer)
	result := commonType(left.Type, right.Type)
	if operator == "<<" || operator == ">>" {
		result = commonType(left.Type, left.Type)
	}
	return Value{Type: result, Code: p.apply(operator, result, left, right).Extend(8*result.Size, !result.Unsigned)}
}

func (p *parser) apply(operator string, common Type, left, right Value) bytecode.Code {
	chosen := operators[operator].signed
	if common.Unsigned {
		chosen = operators[operator].unsigned
	}
	return p.convert(left, common).Code.Apply(chosen, p.convert(right, common).Code)
}

// movePointer adds a number of elements to a pointer, or subtracts them.
func (p *parser) movePointer(operator string, pointer, count Value) Value {
	p.require((operator == "+" || operator == "-") && pointer.Type.isComplete() && count.Type.Kind == Integer)
	distance := count.Code.Apply(bytecode.Multiply, bytecode.Constant(pointer.Type.Target.Size))
	return Value{Type: pointer.Type, Code: pointer.Code.Apply(operators[operator].signed, distance)}
}

func not(v Value) Value { return Value{Type: signedInt, Code: v.Code.Then(bytecode.OpLogicalNot, 0)} }
