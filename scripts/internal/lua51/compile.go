package lua51

import (
	"errors"
	"fmt"
	"strings"

	lua "github.com/yuin/gopher-lua"
	"github.com/yuin/gopher-lua/ast"
	"github.com/yuin/gopher-lua/parse"
)

// MaxSource bounds the size of a script in bytes.
const MaxSource = 1 << 20

// Rewritten code calls these helpers, by names that no script can spell.
const (
	concatHelper = "(concat)"
	lengthHelper = "(length)"
	numberHelper = "(number)"
	appendHelper = "(append)"
)

// Compile turns source text into a function. An error begins with the name and the line.
func (vm *VM) Compile(name, source string) (*lua.LFunction, error) {
	return compile(vm.State, name, source)
}

func compile(ls *lua.LState, name, source string) (*lua.LFunction, error) {
	if len(source) > MaxSource {
		return nil, fmt.Errorf("%s: script is larger than %d MiB", name, MaxSource>>20)
	}
	if strings.HasPrefix(source, "#") {
		source = "--" + source
	}
	proto, err := translate(name, source)
	if err != nil {
		return nil, syntaxError(name, source, err)
	}
	// The chunk is the only function within its wrapper, and its upvalues are the helpers.
	helpers := map[string]lua.LGFunction{
		concatHelper: concat, lengthHelper: length, numberHelper: loopNumber, appendHelper: appendAt,
	}
	chunk := ls.NewFunctionFromProto(proto.FunctionPrototypes[0])
	for i, helper := range chunk.Proto.DbgUpvalues {
		chunk.Upvalues[i] = &lua.Upvalue{}
		chunk.Upvalues[i].SetValue(ls.NewFunction(helpers[helper]))
	}
	return chunk, nil
}

func translate(name, source string) (*lua.FunctionProto, error) {
	body, err := parse.Parse(strings.NewReader(source), name)
	if err != nil {
		return nil, err
	}
	var r rewriter
	chunk := &ast.FunctionExpr{ParList: &ast.ParList{HasVargs: true}, Stmts: r.block(body)}
	if r.err != nil {
		return nil, r.err
	}
	return lua.Compile([]ast.Stmt{
		&ast.LocalAssignStmt{Names: []string{concatHelper, lengthHelper, numberHelper, appendHelper}},
		&ast.ReturnStmt{Exprs: []ast.Expr{chunk}},
	}, name)
}

func syntaxError(name, source string, err error) error {
	if e, ok := errors.AsType[*lua.CompileError](err); ok {
		return fmt.Errorf("%s:%d: %s", name, max(e.Line, 1), e.Message)
	}
	e, ok := errors.AsType[*parse.Error](err)
	switch {
	case !ok:
		return fmt.Errorf("%s: %w", name, err)
	case e.Pos.Line == parse.EOF:
		last := strings.Count(strings.TrimSpace(source), "\n") + 1
		return fmt.Errorf("%s:%d: %s at the end of the script", name, last, e.Message)
	case e.Pos.Column == 0: // the scanner has read the end of the offending line
		e.Pos.Line = max(e.Pos.Line-1, 1)
	}
	return fmt.Errorf("%s:%d: %s near '%.40s'", name, e.Pos.Line, e.Message, e.Token)
}

// concat is a chain of "..". gopher-lua's own has no bound, and writes numbers with 17 digits.
func concat(ls *lua.LState) int {
	var few [8]string
	parts, size := few[:0], 0
	for i := 1; i <= ls.GetTop(); i++ {
		part, ok := toString(ls.Get(i))
		if !ok {
			return give(ls, concatInPairs(ls))
		}
		parts, size = append(parts, part), size+len(part)
	}
	checkSize(ls, size)
	return give(ls, lua.LString(strings.Join(parts, "")))
}

func concatInPairs(ls *lua.LState) lua.LValue {
	right := ls.Get(-1)
	for i := ls.GetTop() - 1; i >= 1; i-- {
		left := ls.Get(i)
		a, leftOK := toString(left)
		b, rightOK := toString(right)
		if leftOK && rightOK {
			checkSize(ls, len(a)+len(b))
			right = lua.LString(a + b)
			continue
		}
		method := ls.GetMetaField(left, "__concat")
		if method == lua.LNil {
			method = ls.GetMetaField(right, "__concat")
		}
		if method == lua.LNil {
			if leftOK {
				left = right
			}
			ls.RaiseError("attempt to concatenate a %s value", left.Type())
		}
		right = callOne(ls, method, left, right)
	}
	return right
}

// length is the operator "#".
func length(ls *lua.LState) int {
	switch v := ls.Get(1).(type) {
	case lua.LString:
		return give(ls, lua.LNumber(len(v)))
	case *lua.LTable:
		return give(ls, lua.LNumber(Len(v)))
	}
	ls.RaiseError("attempt to get length of a %s value", ls.Get(1).Type())
	return 0
}

// loopNumber lets a string be a bound of a numeric for.
func loopNumber(ls *lua.LState) int {
	if n, ok := toNumber(ls.Get(1)); ok {
		return give(ls, lua.LNumber(n))
	}
	return give(ls, ls.Get(1))
}

// appendAt(t, n, ...) stores the values after t[n] and returns t.
func appendAt(ls *lua.LState) int {
	t, n := ls.CheckTable(1), ls.CheckInt(2)
	for i := 3; i <= ls.GetTop(); i++ {
		t.RawSetInt(n+i-2, ls.Get(i))
	}
	return give(ls, t)
}
