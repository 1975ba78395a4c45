package scripts

import (
	"slices"

	lua "github.com/yuin/gopher-lua"

	"pmprof/stacks"
)

// dependOnWakers are the names of all that a rule sees differently once wakers are known. A waker is not idle.
var dependOnWakers = []string{"waker", "waker_name", "holder", "holder_name", "last_holder", "held_up", "idle", "class"}

// AsksForHolders reports whether the code of any rule names a field that depends on wakers.
func (r *Rules) AsksForHolders() bool {
	return slices.ContainsFunc(r.chain, func(each *rule) bool { return mentionsAny(each.top.Proto, dependOnWakers) })
}

func mentionsAny(function *lua.FunctionProto, names []string) bool {
	for _, constant := range function.Constants {
		if text, ok := constant.(lua.LString); ok && slices.Contains(names, string(text)) {
			return true
		}
	}
	return slices.ContainsFunc(function.FunctionPrototypes, func(inner *lua.FunctionProto) bool { return mentionsAny(inner, names) })
}

// holder returns the sample of the thread that this one waits for, or nil.
func (m *moment) holder() *stacks.Sample { return m.round.holders.Of(&m.Sample) }

// lastHolder returns the sample at the end of the chain of holders, or nil if the chain has no step.
func (m *moment) lastHolder() *stacks.Sample {
	if chain := m.round.holders.Follow(&m.Sample); chain.Steps > 0 {
		return chain.Last
	}
	return nil
}

// holderList returns the Lua table for a holder's stack, or nil. It caches the table in made.
func (r *rule) holderList(holder *stacks.Sample, round *roundFacts, made **lua.LTable) lua.LValue {
	if holder == nil {
		return lua.LNil
	}
	r.reads |= fieldsOfHolder
	if *made == nil {
		*made = r.newList(round.holderFrames[holder.Stack], &moment{Sample: *holder, round: round})
	}
	return *made
}
