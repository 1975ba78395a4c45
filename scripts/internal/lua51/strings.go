package lua51

import (
	"slices"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

func (vm *VM) openStrings() {
	L := vm.L
	library := L.SetFuncs(L.NewTable(), map[string]lua.LGFunction{
		"byte":    stringByte,
		"char":    stringChar,
		"find":    func(L *lua.LState) int { return vm.search(L, true) },
		"format":  stringFormat,
		"gmatch":  vm.gmatch,
		"gsub":    vm.gsub,
		"len":     func(L *lua.LState) int { return give(L, lua.LNumber(len(checkString(L, 1)))) },
		"lower":   func(L *lua.LState) int { return changeCase(L, 'A', 'Z') },
		"match":   func(L *lua.LState) int { return vm.search(L, false) },
		"rep":     stringRep,
		"reverse": stringReverse,
		"sub":     stringSub,
		"upper":   func(L *lua.LState) int { return changeCase(L, 'a', 'z') },
	})
	L.SetGlobal("string", library)
	meta := L.NewTable()
	meta.RawSetString("__index", library)
	for event := range arithmetic {
		meta.RawSetString(event, L.NewFunction(stringArithmetic(event)))
	}
	L.SetMetatable(lua.LString(""), meta)
}

// Span turns the arguments 2 and 3 of a call like string.sub's into the bounds of a Go slice.
func Span(L *lua.LState, size int) (from, to int) {
	return span(checkInt(L, 2), optInt(L, 3, -1), size)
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

func stringSub(L *lua.LState) int {
	s := checkString(L, 1)
	from, to := Span(L, len(s))
	return give(L, lua.LString(s[from:to]))
}

func stringByte(L *lua.LState) int {
	s, first := checkString(L, 1), optInt(L, 2, 1)
	from, to := span(first, optInt(L, 3, first), len(s))
	if to-from > maxResults {
		L.RaiseError("string slice too long")
	}
	for i := from; i < to; i++ {
		L.Push(lua.LNumber(s[i]))
	}
	return to - from
}

func stringChar(L *lua.LState) int {
	text := make([]byte, L.GetTop())
	for i := range text {
		code := checkInt(L, i+1)
		if code < 0 || code > 255 {
			L.ArgError(i+1, "invalid value")
		}
		text[i] = byte(code)
	}
	return give(L, lua.LString(text))
}

// changeCase flips the ASCII letters in a range, and leaves all other bytes alone.
func changeCase(L *lua.LState, first, last byte) int {
	text := []byte(checkString(L, 1))
	for i, c := range text {
		if first <= c && c <= last {
			text[i] ^= 'a' - 'A'
		}
	}
	return give(L, lua.LString(text))
}

func stringRep(L *lua.LState) int {
	s, count := checkString(L, 1), min(max(checkInt(L, 2), 0), maxString+1)
	checkSize(L, len(s)*count)
	return give(L, lua.LString(strings.Repeat(s, count)))
}

func stringReverse(L *lua.LState) int {
	text := []byte(checkString(L, 1))
	slices.Reverse(text)
	return give(L, lua.LString(text))
}

// Matches says whether a Lua pattern occurs in the text. It is for functions that Lua calls.
func (vm *VM) Matches(L *lua.LState, text, pattern string) bool {
	if isPlain(pattern) {
		return strings.Contains(text, pattern)
	}
	m := matcher{vm: vm, L: L, text: text, pattern: pattern}
	m.takeAnchor()
	return m.find(0)
}

func isPlain(pattern string) bool { return !strings.ContainsAny(pattern, "^$*+?.([%-") }

// search is string.find, which gives positions, or string.match.
func (vm *VM) search(L *lua.LState, positions bool) int {
	m := matcher{vm: vm, L: L, text: checkString(L, 1), pattern: checkString(L, 2)}
	from, _ := span(optInt(L, 3, 1), -1, len(m.text))
	if positions && (L.ToBool(4) || isPlain(m.pattern)) {
		i := strings.Index(m.text[from:], m.pattern)
		if i < 0 {
			return give(L, lua.LNil)
		}
		return give(L, lua.LNumber(from+i+1), lua.LNumber(from+i+len(m.pattern)))
	}
	m.takeAnchor()
	switch {
	case !m.find(from):
		return give(L, lua.LNil)
	case positions:
		return give(L, lua.LNumber(m.start+1), lua.LNumber(m.end)) + m.pushCaptures(m.count)
	}
	return m.pushCaptures(max(m.count, 1))
}

func (vm *VM) gmatch(L *lua.LState) int {
	m := matcher{vm: vm, text: checkString(L, 1), pattern: checkString(L, 2)}
	from := 0
	return give(L, L.NewFunction(func(L *lua.LState) int {
		if m.L = L; !m.find(from) {
			return 0
		}
		from = max(m.end, m.start+1)
		return m.pushCaptures(max(m.count, 1))
	}))
}

func (vm *VM) gsub(L *lua.LState) int {
	m := matcher{vm: vm, L: L, text: checkString(L, 1), pattern: checkString(L, 2)}
	L.CheckTypes(3, lua.LTString, lua.LTNumber, lua.LTTable, lua.LTFunction)
	with, limit := L.Get(3), optInt(L, 4, len(m.text)+1)
	if m.takeAnchor(); m.anchored {
		limit = min(limit, 1)
	}
	out := buffer{L: L}
	count, copied := 0, 0
	for from := 0; count < limit && m.find(from); count++ {
		out.add(m.text[copied:m.start])
		m.replace(&out, with)
		copied, from = m.end, max(m.end, m.start+1)
	}
	if count == 0 {
		return give(L, lua.LString(m.text), lua.LNumber(0))
	}
	out.add(m.text[copied:])
	return give(L, out.value(), lua.LNumber(count))
}

// replace adds what gsub's third argument makes of the match.
func (m *matcher) replace(out *buffer, with lua.LValue) {
	if template, ok := toString(with); ok {
		m.expand(out, template)
		return
	}
	var value lua.LValue
	if with.Type() == lua.LTTable {
		value = m.L.GetTable(with, m.capture(0))
	} else {
		m.L.Push(with)
		m.L.Call(m.pushCaptures(max(m.count, 1)), 1)
		value = m.L.Get(-1)
		m.L.Pop(1)
	}
	text, ok := toString(value)
	if lua.LVIsFalse(value) {
		text = m.text[m.start:m.end]
	} else if !ok {
		m.L.RaiseError("invalid replacement value (a %s)", value.Type())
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
