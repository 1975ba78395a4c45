package scripts

import (
	"cmp"

	lua "github.com/yuin/gopher-lua"
)

// OnTrigger sets what Lua's trigger(reason) calls, which is nothing by default. The function runs
// within Apply, and so must not use the rules.
func (r *Rules) OnTrigger(triggered func(reason string)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.triggered = triggered
}

// trigger is Lua's trigger(reason).
func (r *rule) trigger(ls *lua.LState) int {
	reason := ls.OptString(1, "")
	if r.rules.triggered != nil {
		// A pure rule must be asked again in the next round, to tell whether its reason still holds.
		r.reads |= fieldRound
		r.rules.triggered(cmp.Or(reason, r.name+" called trigger"))
	}
	return 0
}
