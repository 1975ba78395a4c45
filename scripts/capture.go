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
	if !IsFile(r.name) {
		r.rules.builtinValues = append(r.rules.builtinValues, name)
	}
	earlier := slices.DeleteFunc(slices.Clone(r.rules.captures), func(other stacks.Capture) bool { return other.Name != name })
	if len(earlier) == 0 {
		r.rules.captures = append(r.rules.captures, declared...)
	} else if !slices.Equal(earlier, declared) {
		ls.RaiseError("capture %q is already declared differently; choose another name", name)
	}
	return 0
}

// CanDoWith says whether the rules can do without one of their captures, given those of a recording. A built-in rule
// reads other expressions and more values from release to release, and works with those that a recording has.
func (r *Rules) CanDoWith(recorded []stacks.Capture, missing stacks.Capture) bool {
	isBuiltin := func(c stacks.Capture) bool { return slices.Contains(r.builtinValues, c.Name) }
	return isBuiltin(missing) && slices.ContainsFunc(recorded, isBuiltin)
}
