package lua51

import (
	"slices"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

func (vm *VM) openStrings() {
	ls := vm.State
	library := ls.SetFuncs(ls.NewTable(), map[string]lua.LGFunction{
		"byte":    stringByte,
		"char":    stringChar,
		"find":    func(ls *lua.LState) int { return vm.search(ls, true) },
		"format":  stringFormat,
		"gmatch":  vm.gmatch,
		"gsub":    vm.gsub,
		"len":     func(ls *lua.LState) int { return give(ls, lua.LNumber(len(checkString(ls, 1)))) },
		"lower":   func(ls *lua.LState) int { return changeCase(ls, 'A', 'Z') },
		"match":   func(ls *lua.LState) int { return vm.search(ls, false) },
		"rep":     stringRep,
		"reverse": stringReverse,
		"sub":     stringSub,
		"upper":   func(ls *lua.LState) int { return changeCase(ls, 'a', 'z') },
	})
	ls.SetGlobal("string", library)
	meta := ls.NewTable()
	meta.RawSetString("__index", library)
	for event := range arithmetic {
		meta.RawSetString(event, ls.NewFunction(stringArithmetic(event)))
	}
	ls.SetMetatable(lua.LString(""), meta)
}

// Span turns the arguments 2 and 3 of a call like string.sub's into the bounds of a Go slice.
func Span(ls *lua.LState, size int) (from, to int) {
	return span(checkInt(ls, 2), optInt(ls, 3, -1), size)
}

func span(first, last, size int) (from, to int) {
	if first < 0 {
		first += size + 1
	}
	if last < 0 {
		last += size + 1
	}
	from = min(max(first-1, 0), size)
	return from, max(min(last, size), from)
}

func stringSub(ls *lua.LState) int {
	s := checkString(ls, 1)
	from, to := Span(ls, len(s))
	return give(ls, lua.LString(s[from:to]))
}

func stringByte(ls *lua.LState) int {
	s, first := checkString(ls, 1), optInt(ls, 2, 1)
	from, to := span(first, optInt(ls, 3, first), len(s))
	if to-from > maxResults {
		ls.RaiseError("string slice too long")
	}
	for i := from; i < to; i++ {
		ls.Push(lua.LNumber(s[i]))
	}
	return to - from
}

func stringChar(ls *lua.LState) int {
	text := make([]byte, ls.GetTop())
	for i := range text {
		code := checkInt(ls, i+1)
		if code < 0 || code > 255 {
			ls.ArgError(i+1, "invalid value")
		}
		text[i] = byte(code)
	}
	return give(ls, lua.LString(text))
}

// changeCase flips the ASCII letters in a range, and leaves all other bytes alone.
func changeCase(ls *lua.LState, first, last byte) int {
	text := []byte(checkString(ls, 1))
	for i, c := range text {
		if first <= c && c <= last {
			text[i] ^= 'a' - 'A'
		}
	}
	return give(ls, lua.LString(text))
}

func stringRep(ls *lua.LState) int {
	s, count := checkString(ls, 1), min(max(checkInt(ls, 2), 0), maxString+1)
	checkSize(ls, len(s)*count)
	return give(ls, lua.LString(strings.Repeat(s, count)))
}

func stringReverse(ls *lua.LState) int {
	text := []byte(checkString(ls, 1))
	slices.Reverse(text)
	return give(ls, lua.LString(text))
}

// Matches says whether a Lua pattern occurs in the text. It is for functions that Lua calls.
func (vm *VM) Matches(ls *lua.LState, text, pattern string) bool {
	if isPlain(pattern) {
		return strings.Contains(text, pattern)
	}
	m := matcher{vm: vm, ls: ls, text: text, pattern: pattern}
	m.takeAnchor()
	if !m.find(0) {
		return false
	}
	for n := range m.count {
		m.capture(n) // raises the error of an unfinished one, as string.find does
	}
	return true
}

func isPlain(pattern string) bool { return !strings.ContainsAny(pattern, "^$*+?.([%-") }

// search is string.find, which gives positions, or string.match.
func (vm *VM) search(ls *lua.LState, positions bool) int {
	m := matcher{vm: vm, ls: ls, text: checkString(ls, 1), pattern: checkString(ls, 2)}
	from, _ := span(optInt(ls, 3, 1), -1, len(m.text))
	if positions && (ls.ToBool(4) || isPlain(m.pattern)) {
		i := strings.Index(m.text[from:], m.pattern)
		if i < 0 {
			return give(ls, lua.LNil)
		}
		return give(ls, lua.LNumber(from+i+1), lua.LNumber(from+i+len(m.pattern)))
	}
	m.takeAnchor()
	switch {
	case !m.find(from):
		return give(ls, lua.LNil)
	case positions:
		return give(ls, lua.LNumber(m.start+1), lua.LNumber(m.end)) + m.pushCaptures(m.count)
	}
	return m.pushCaptures(max(m.count, 1))
}

func (vm *VM) gmatch(ls *lua.LState) int {
	m := matcher{vm: vm, text: checkString(ls, 1), pattern: checkString(ls, 2)}
	from := 0
	return give(ls, ls.NewFunction(func(ls *lua.LState) int {
		m.ls = ls
		if !m.find(from) {
			return 0
		}
		from = max(m.end, m.start+1)
		return m.pushCaptures(max(m.count, 1))
	}))
}

func (vm *VM) gsub(ls *lua.LState) int {
	m := matcher{vm: vm, ls: ls, text: checkString(ls, 1), pattern: checkString(ls, 2)}
	ls.CheckTypes(3, lua.LTString, lua.LTNumber, lua.LTTable, lua.LTFunction)
	with, limit := ls.Get(3), optInt(ls, 4, len(m.text)+1)
	m.takeAnchor()
	if m.anchored {
		limit = min(limit, 1)
	}
	out := buffer{ls: ls}
	count, copied := 0, 0
	for from := 0; count < limit && m.find(from); count++ {
		out.add(m.text[copied:m.start])
		m.replace(&out, with)
		copied, from = m.end, max(m.end, m.start+1)
	}
	if count == 0 {
		return give(ls, lua.LString(m.text), lua.LNumber(0))
	}
	out.add(m.text[copied:])
	return give(ls, out.value(), lua.LNumber(count))
}

// replace adds what gsub's third argument makes of the match.
func (m *matcher) replace(out *buffer, with lua.LValue) {
	if template, ok := toString(with); ok {
		m.expand(out, template)
		return
	}
	var value lua.LValue
	if with.Type() == lua.LTTable {
		value = m.ls.GetTable(with, m.capture(0))
	} else {
		m.ls.Push(with)
		m.ls.Call(m.pushCaptures(max(m.count, 1)), 1)
		value = m.ls.Get(-1)
		m.ls.Pop(1)
	}
	text, ok := toString(value)
	if lua.LVIsFalse(value) {
		text = m.text[m.start:m.end]
	} else if !ok {
		m.ls.RaiseError("invalid replacement value (a %s)", value.Type())
	}
	out.add(text)
}

func (m *matcher) expand(out *buffer, template string) {
	for {
		before, after, found := strings.Cut(template, "%")
		out.add(before)
		switch {
		case !found:
			return
		case after == "":
			m.fail("replacement ends with '%'")
		case after[0] == '0':
			out.add(m.text[m.start:m.end])
		case isDigit(after[0]):
			text, _ := toString(m.capture(int(after[0] - '1')))
			out.add(text)
		default:
			out.add(after[:1])
		}
		template = after[1:]
	}
}
