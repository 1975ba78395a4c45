package scripts

import (
	"slices"
	"strings"

	lua "github.com/yuin/gopher-lua"

	"pmprof/stacks"
)

// capture is Lua's capture(name, function, expression, ...). Further expressions are tried where those before
// them have no value.
func (r *rule) capture(ls *lua.LState) int {
	if r.loaded {
		ls.RaiseError("capture must be called at the top of the script, not in a hook")
	}
	word := func(place int, mayBeEmpty bool) string {
		text, isString := ls.Get(place).(lua.LString)
		if !isString || strings.TrimSpace(string(text)) == "" && !mayBeEmpty {
			ls.RaiseError(`capture takes three strings: a name, a function or "" for a global, and an expression`)
		}
		return string(text)
	}
	name := word(1, false)
	function := word(2, true)
	declared := []stacks.Capture{{Name: name, Function: function, Expression: word(3, false)}}
	for place := 4; ls.Get(place) != lua.LNil; place++ {
		declared = append(declared, stacks.Capture{Name: name, Function: function, Expression: word(place, false)})
	}
	r.captures = true
	earlier := slices.DeleteFunc(slices.Clone(r.rules.captures), func(other stacks.Capture) bool { return other.Name != name })
	if len(earlier) == 0 {
		r.rules.captures = append(r.rules.captures, declared...)
	} else if !slices.Equal(earlier, declared) {
		ls.RaiseError("capture %q is already declared differently; choose another name", name)
	}
	return 0
}
