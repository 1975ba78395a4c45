// Package cexpr compiles the C expressions that need no debug info, and so no gdb. They are made of numbers, casts,
// C's operators, and the symbols of a program:
//
//	(long) generation                          a variable, which the cast gives a type
//	*(char **) &debug_query_string             the same, by way of its address
//	*(struct text *) thd_query_string(thd)     a call of a function that only loads and computes
//	(char *) first_load(update_row)            the first pointer that any function loads
//
// The types are C's integers, void, pointers, and "struct text", which is a char * followed by a length.
package cexpr

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"pmprof/driver/internal/capture/accessor"
	"pmprof/driver/internal/capture/bytecode"
)

// Symbols finds the names of a process.
type Symbols interface {
	// Variable returns the code for a variable's address, and its size. The size is 0 if it is not known.
	Variable(name string) (address bytecode.Code, size uint64, err error)
	// Call returns the code for what a function would return.
	Call(name string, arguments []bytecode.Code) (accessor.Result, error)
	// FirstLoad returns the code for the first pointer that a function loads.
	FirstLoad(name string) (bytecode.Code, error)
}

// ErrNeedsGDB is the error for an expression that is not of the kind that this package knows.
var ErrNeedsGDB = errors.New("only gdb can read such an expression")

// Compile returns the code for an expression.
func Compile(expression string, symbols Symbols) (Value, error) {
	p := parse(expression, symbols)
	return p.result, p.err
}

// Need says what gdb can do for an expression.
type Need uint8

// The needs.
const (
	// NoGDB is for an expression that means the same with debug info as without.
	NoGDB Need = iota
	// NeverGDB is for one with a call or a cast to struct text, which gdb refuses.
	NeverGDB
	// BetterWithGDB is for one that casts a variable, which gdb converts from its true type, or that points to a struct
	// text, of which the program may have its own.
	BetterWithGDB
	// OnlyGDB is for one that Compile refuses.
	OnlyGDB
)

// NeedOf goes by the expression alone.
func NeedOf(expression string) Need {
	switch p := parse(expression, anySymbols{}); {
	case p.err != nil:
		return OnlyGDB
	case p.beyondGDB:
		return NeverGDB
	case p.typesMatter:
		return BetterWithGDB
	}
	return NoGDB
}

// anySymbols has every name.
type anySymbols struct{}

func (anySymbols) Variable(string) (bytecode.Code, uint64, error) {
	return bytecode.Constant(0), 0, nil
}

func (anySymbols) Call(string, []bytecode.Code) (accessor.Result, error) {
	return accessor.Result{First: bytecode.Constant(0), Second: bytecode.Constant(0)}, nil
}

func (anySymbols) FirstLoad(string) (bytecode.Code, error) { return bytecode.Constant(0), nil }

// parser compiles as it parses. After its first error, which it keeps, it sees no more tokens.
type parser struct {
	tokens  []string
	symbols Symbols
	result  Value
	err     error

	// typesMatter says that debug info could change what the expression means, and beyondGDB that gdb would refuse it.
	typesMatter, beyondGDB bool
}

var (
	token      = regexp.MustCompile(`\w+|<<|>>|[<>=!]=|&&|\|\||->|\S`)
	identifier = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	number     = regexp.MustCompile(`^(0[xX][0-9a-fA-F]+|\d+)$`)
)

func parse(expression string, symbols Symbols) *parser {
	p := &parser{tokens: token.FindAllString(expression, -1), symbols: symbols}
	// Each token takes about one step of a run, so a longer expression could not be run anyway.
	p.require(len(p.tokens) <= bytecode.MaxSteps)
	p.result = p.conditional()
	p.require(len(p.tokens) == 0 && p.result.Type.isComplete())
	return p
}

func (p *parser) fail(err error) {
	p.err = cmp.Or(p.err, err)
	p.tokens = nil
}

func (p *parser) require(holds bool) {
	if !holds {
		p.fail(ErrNeedsGDB)
	}
}

// peek returns a token that lies ahead, or "" past the end.
func (p *parser) peek(ahead int) string {
	if ahead < len(p.tokens) {
		return p.tokens[ahead]
	}
	return ""
}

func (p *parser) next() string {
	next := p.peek(0)
	p.tokens = p.tokens[min(1, len(p.tokens)):]
	return next
}

// accept takes the next token if it is the wanted one.
func (p *parser) accept(wanted string) bool {
	if p.peek(0) != wanted {
		return false
	}
	p.next()
	return true
}

func (p *parser) conditional() Value {
	condition := p.binary(0)
	if !p.accept("?") {
		return condition
	}
	yes := p.conditional()
	p.require(p.accept(":"))
	return p.choose(condition, yes, p.conditional())
}

// precedence lists C's binary operators, from those that bind least.
var precedence = [][]string{
	{"||"}, {"&&"}, {"|"}, {"^"}, {"&"}, {"==", "!="}, {"<", ">", "<=", ">="}, {"<<", ">>"}, {"+", "-"}, {"*", "/", "%"},
}

func (p *parser) binary(level int) Value {
	if level == len(precedence) {
		return p.unary()
	}
	left := p.binary(level + 1)
	for slices.Contains(precedence[level], p.peek(0)) {
		operator := p.next()
		left = p.combine(operator, left, p.binary(level+1))
	}
	return left
}

func (p *parser) unary() Value {
	switch {
	case p.accept("*"):
		return p.dereference(p.unary())
	case p.accept("&"):
		address, _ := p.variable(p.next())
		return Value{Type: pointerTo(Type{}), Code: address}
	case p.accept("-"):
		return p.combine("-", constant(0), p.unary())
	case p.accept("~"):
		return p.combine("^", constant(-1), p.unary())
	case p.accept("!"):
		return p.combine("==", p.unary(), constant(0))
	case p.peek(0) == "(" && slices.Contains(typeWords, p.peek(1)):
		return p.cast()
	}
	value := p.primary()
	for p.accept("[") {
		value = p.dereference(p.combine("+", value, p.conditional()))
		p.require(p.accept("]"))
	}
	return value
}

func (p *parser) cast() Value {
	p.next()
	target := p.typeName()
	p.require(p.accept(")"))
	p.beyondGDB = p.beyondGDB || target.Kind == Text
	if !identifier.MatchString(p.peek(0)) || p.peek(1) == "(" {
		return p.convert(p.unary(), target)
	}
	// As in gdb, the cast says what type a variable without debug info has.
	p.typesMatter = true
	name := p.next()
	address, size := p.variable(name)
	if size != 0 && size != target.Size {
		p.fail(fmt.Errorf("%s has %d bytes, but the type that it is cast to has %d", name, size, target.Size))
	}
	return p.dereference(Value{Type: pointerTo(target), Code: address})
}

func (p *parser) primary() Value {
	first := p.next()
	switch {
	case first == "(":
		value := p.conditional()
		p.require(p.accept(")"))
		return value
	case first == "first_load" && p.accept("("):
		return p.firstLoad(p.next())
	case identifier.MatchString(first) && p.accept("("):
		return p.call(first)
	}
	value, err := strconv.ParseInt(first, 0, 64)
	p.require(err == nil && number.MatchString(first))
	return constant(value)
}

func (p *parser) variable(name string) (address bytecode.Code, size uint64) {
	p.require(identifier.MatchString(name))
	if p.err != nil {
		return nil, 0
	}
	address, size, err := p.symbols.Variable(name)
	if err != nil {
		p.fail(err)
	}
	return address, size
}

func (p *parser) firstLoad(function string) Value {
	p.beyondGDB = true
	p.require(identifier.MatchString(function) && p.accept(")"))
	if p.err != nil {
		return Value{}
	}
	code, err := p.symbols.FirstLoad(function)
	if err != nil {
		p.fail(err)
	}
	return Value{Type: unsignedLong, Code: code}
}

// call gives an unsigned long, unless a cast says what the function returns.
func (p *parser) call(name string) Value {
	p.beyondGDB = true
	var arguments []bytecode.Code
	for p.err == nil && !p.accept(")") {
		p.require(len(arguments) == 0 || p.accept(","))
		arguments = append(arguments, p.scalar(p.conditional()))
	}
	if p.err != nil {
		return Value{}
	}
	result, err := p.symbols.Call(name, arguments)
	if err != nil {
		p.fail(err)
	}
	return Value{Type: unsignedLong, Code: result.First, Length: result.Second}
}
