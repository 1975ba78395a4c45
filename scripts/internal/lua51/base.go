package lua51

import (
	"runtime/metrics"

	lua "github.com/yuin/gopher-lua"
)

// maxResults bounds the values that a library function returns.
const maxResults = 250_000

func (vm *VM) openBase() {
	ls := vm.State
	lua.OpenBase(ls)
	for _, name := range []string{"dofile", "loadfile", "load", "require", "module", "newproxy", "_printregs", "_GOPHER_LUA_VERSION"} {
		ls.SetGlobal(name, lua.LNil)
	}
	step, next := ls.NewFunction(ipairsStep), ls.GetGlobal("next")
	setMetatable := ls.GetGlobal("setmetatable").(*lua.LFunction).GFunction
	ls.SetFuncs(ls.G.Global, map[string]lua.LGFunction{
		"assert":         baseAssert,
		"collectgarbage": baseCollectGarbage,
		"error":          baseError,
		"ipairs":         func(ls *lua.LState) int { return give(ls, step, ls.CheckTable(1), lua.LNumber(0)) },
		"loadstring":     baseLoadString,
		"pairs":          func(ls *lua.LState) int { return give(ls, next, ls.CheckTable(1), lua.LNil) },
		"pcall":          vm.pcall,
		"print":          vm.print,
		"rawset":         baseRawSet,
		"select":         baseSelect,
		"setmetatable":   func(ls *lua.LState) int { ls.CheckTable(1); return setMetatable(ls) },
		"tonumber":       baseToNumber,
		"tostring":       func(ls *lua.LState) int { return give(ls, display(ls, ls.CheckAny(1))) },
		"unpack":         baseUnpack,
		"xpcall":         vm.xpcall,
	})
}

func baseAssert(ls *lua.LState) int {
	if !lua.LVAsBool(ls.CheckAny(1)) {
		ls.RaiseError("%s", optString(ls, 2, "assertion failed!"))
	}
	return ls.GetTop()
}

// baseCollectGarbage leaves collecting to Go, since the heap is the whole program's.
func baseCollectGarbage(ls *lua.LState) int {
	if optString(ls, 1, "collect") != "count" {
		return give(ls, lua.LNumber(0))
	}
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(heap)
	return give(ls, lua.LNumber(heap[0].Value.Uint64())/1024)
}

func baseError(ls *lua.LState) int {
	value, level := ls.Get(1), optInt(ls, 2, 1)
	if message, ok := toString(value); ok && level > 0 {
		if position := where(ls, level); position != "" {
			message = position + " " + message
		}
		value = lua.LString(message)
	}
	ls.Error(value, 0)
	return 0
}

func ipairsStep(ls *lua.LState) int {
	i := checkInt(ls, 2) + 1
	if v := At(ls.CheckTable(1), i); v != lua.LNil {
		return give(ls, lua.LNumber(i), v)
	}
	return 0
}

func baseLoadString(ls *lua.LState) int {
	fn, err := compile(ls, optString(ls, 2, "[string]"), checkString(ls, 1))
	if err != nil {
		return give(ls, lua.LNil, lua.LString(err.Error()))
	}
	return give(ls, fn)
}

func baseRawSet(ls *lua.LState) int {
	ls.RawSet(ls.CheckTable(1), ls.CheckAny(2), ls.CheckAny(3))
	return give(ls, ls.Get(1))
}

func baseSelect(ls *lua.LState) int {
	count := ls.GetTop() - 1
	if ls.Get(1) == lua.LString("#") {
		return give(ls, lua.LNumber(count))
	}
	i := checkInt(ls, 1)
	if i < 0 {
		i += count + 1
	}
	if i < 1 {
		ls.ArgError(1, "index out of range")
	}
	return max(count-i+1, 0)
}

func baseUnpack(ls *lua.LState) int {
	t := ls.CheckTable(1)
	first, last := optInt(ls, 2, 1), optInt(ls, 3, Len(t))
	if last-first >= maxResults {
		ls.RaiseError("too many results to unpack")
	}
	for i := first; i <= last; i++ {
		ls.Push(At(t, i))
	}
	return max(last-first+1, 0)
}

// display is tostring.
func display(ls *lua.LState, v lua.LValue) lua.LValue {
	if method := ls.GetMetaField(v, "__tostring"); method != lua.LNil {
		return callOne(ls, method, v)
	}
	if s, ok := toString(v); ok {
		return lua.LString(s)
	}
	return lua.LString(v.String())
}

func (vm *VM) print(ls *lua.LState) int {
	line := buffer{ls: ls}
	for i := 1; i <= ls.GetTop(); i++ {
		text, ok := toString(display(ls, ls.Get(i)))
		if !ok {
			ls.RaiseError("'tostring' must return a string to 'print'")
		}
		if i > 1 {
			line.add("\t")
		}
		line.add(text)
	}
	if err := vm.Print(line.text.String()); err != nil {
		ls.RaiseError("%v", err)
	}
	return 0
}
