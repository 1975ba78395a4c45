package lua51

import (
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// maxJSONDepth ends the encoding of a table that holds itself.
const maxJSONDepth = 100

// openJSON adds the table json, which is no part of Lua 5.1.
func (vm *VM) openJSON() {
	encode := func(ls *lua.LState) int {
		out := &buffer{ls: ls}
		vm.encodeJSON(out, ls.CheckAny(1), 0)
		return give(ls, out.value())
	}
	vm.State.SetGlobal("json", vm.State.SetFuncs(vm.State.NewTable(), map[string]lua.LGFunction{"encode": encode}))
}

func (vm *VM) encodeJSON(out *buffer, value lua.LValue, depth int) {
	switch value := value.(type) {
	case *lua.LNilType:
		out.add("null")
	case lua.LBool:
		out.add(value.String())
	case lua.LString:
		out.add(jsonText(string(value)))
	case lua.LNumber:
		if math.IsNaN(float64(value)) || math.IsInf(float64(value), 0) {
			out.add("null")
		} else {
			out.add(jsonText(float64(value)))
		}
	case *lua.LTable:
		vm.checkStop(out.ls)
		if depth == maxJSONDepth {
			out.ls.RaiseError("json.encode: tables are nested more than %d deep, or one holds itself", maxJSONDepth)
		}
		vm.encodeTable(out, value, depth+1)
	default:
		out.ls.RaiseError("json.encode: JSON has nothing for a %s", value.Type())
	}
}

// encodeTable writes an array if the keys are 1 to n, and otherwise an object with its keys in order.
func (vm *VM) encodeTable(out *buffer, t *lua.LTable, depth int) {
	members := map[string]lua.LValue{}
	length := Len(t)
	items := 0
	t.ForEach(func(key, value lua.LValue) {
		name, isText := toString(key)
		if !isText {
			out.ls.RaiseError("json.encode: a key must be a string or a number, not a %s", key.Type())
		}
		members[name] = value
		if index, isNumber := key.(lua.LNumber); isNumber && index >= 1 && int(index) <= length && index == lua.LNumber(int(index)) {
			items++
		}
	})
	if length > 0 && items == length && len(members) == length {
		separator := "["
		for i := 1; i <= length; i++ {
			out.add(separator)
			vm.encodeJSON(out, At(t, i), depth)
			separator = ","
		}
		out.add("]")
		return
	}
	out.add("{")
	for i, name := range slices.Sorted(maps.Keys(members)) {
		if i > 0 {
			out.add(",")
		}
		out.add(jsonText(name) + ":")
		vm.encodeJSON(out, members[name], depth)
	}
	out.add("}")
}

// jsonText encodes a string or a finite number. It leaves < and > alone, which C++ names are full of.
func jsonText(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return strings.TrimSuffix(text.String(), "\n")
}
