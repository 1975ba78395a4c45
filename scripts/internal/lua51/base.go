package lua51

import (
	"runtime/metrics"

	lua "github.com/yuin/gopher-lua"
)

// maxResults bounds the values that a library function returns.
const maxResults = 250_000

func (vm *VM) openBase() {
	L := vm.L
	lua.OpenBase(L)
	for _, name := range []string{"dofile", "loadfile", "load", "require", "module", "newproxy", "_printregs", "_GOPHER_LUA_VERSION"} {
		L.SetGlobal(name, lua.LNil)
	}
	step, next := L.NewFunction(ipairsStep), L.GetGlobal("next")
	setMetatable := L.GetGlobal("setmetatable").(*lua.LFunction).GFunction
	L.SetFuncs(L.G.Global, map[string]lua.LGFunction{
		"assert":         baseAssert,
		"collectgarbage": baseCollectGarbage,
		"error":          baseError,
		"ipairs":         func(L *lua.LState) int { return give(L, step, L.CheckTable(1), lua.LNumber(0)) },
		"loadstring":     baseLoadString,
		"pairs":          func(L *lua.LState) int { return give(L, next, L.CheckTable(1), lua.LNil) },
		"pcall":          vm.pcall,
		"print":          vm.print,
		"rawset":         baseRawSet,
		"select":         baseSelect,
		"setmetatable":   func(L *lua.LState) int { L.CheckTable(1); return setMetatable(L) },
		"tonumber":       baseToNumber,
		"tostring":       func(L *lua.LState) int { return give(L, display(L, L.CheckAny(1))) },
		"unpack":         baseUnpack,
		"xpcall":         vm.xpcall,
	})
}

func baseAssert(L *lua.LState) int {
	if !lua.LVAsBool(L.CheckAny(1)) {
		L.RaiseError("%s", optString(L, 2, "assertion failed!"))
	}
	return L.GetTop()
}

// baseCollectGarbage leaves collecting to Go, since the heap is the whole program's.
func baseCollectGarbage(L *lua.LState) int {
	if optString(L, 1, "collect") != "count" {
		return give(L, lua.LNumber(0))
	}
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(heap)
	return give(L, lua.LNumber(heap[0].Value.Uint64())/1024)
}

func baseError(L *lua.LState) int {
	value, level := L.Get(1), optInt(L, 2, 1)
	if message, ok := toString(value); ok && level > 0 {
		if position := where(L, level); position != "" {
			message = position + " " + message
		}
		value = lua.LString(message)
	}
	L.Error(value, 0)
	return 0
}

func ipairsStep(L *lua.LState) int {
	i := checkInt(L, 2) + 1
	if v := At(L.CheckTable(1), i); v != lua.LNil {
		return give(L, lua.LNumber(i), v)
	}
	return 0
}

func baseLoadString(L *lua.LState) int {
	fn, err := compile(L, optString(L, 2, "[string]"), checkString(L, 1))
	if err != nil {
		return give(L, lua.LNil, lua.LString(err.Error()))
	}
	return give(L, fn)
}

func baseRawSet(L *lua.LState) int {
	L.RawSet(L.CheckTable(1), L.CheckAny(2), L.CheckAny(3))
	return give(L, L.Get(1))
}

func baseSelect(L *lua.LState) int {
	count := L.GetTop() - 1
	if L.Get(1) == lua.LString("#") {
		return give(L, lua.LNumber(count))
	}
	i := checkInt(L, 1)
	if i < 0 {
		i += count + 1
	}
	if i < 1 {
		L.ArgError(1, "index out of range")
	}
	return max(count-i+1, 0)
}

func baseUnpack(L *lua.LState) int {
	t := L.CheckTable(1)
	first, last := optInt(L, 2, 1), optInt(L, 3, Len(t))
	if last-first >= maxResults {
		L.RaiseError("too many results to unpack")
	}
	for i := first; i <= last; i++ {
		L.Push(At(t, i))
	}
	return max(last-first+1, 0)
}

// display is tostring.
func display(L *lua.LState, v lua.LValue) lua.LValue {
	if method := L.GetMetaField(v, "__tostring"); method != lua.LNil {
		return callOne(L, method, v)
	}
	if s, ok := toString(v); ok {
		return lua.LString(s)
	}
	return lua.LString(v.String())
}

func (vm *VM) print(L *lua.LState) int {
	line := buffer{L: L}
	for i := 1; i <= L.GetTop(); i++ {
		text, ok := toString(display(L, L.Get(i)))
		if !ok {
			L.RaiseError("'tostring' must return a string to 'print'")
		}
		if i > 1 {
			line.add("\t")
		}
		line.add(text)
	}
	if err := vm.Print(line.text.String()); err != nil {
		L.RaiseError("%v", err)
	}
	return 0
}
