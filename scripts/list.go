package scripts

import (
	lua "github.com/yuin/gopher-lua"

	"pmprof/scripts/internal/lua51"
	"pmprof/stacks"
)

// list backs the Lua table for a stack, a part of one, or a row of a report. Lua sees a table of nothing but labels;
// the other fields come through __index, which costs nothing until they are read, and tells which were.
//
// Each such table has a metatable of its own, hidden from Lua: a shallow copy of the rule's model,
// whose otherwise unused Metatable field points back here.
type list struct {
	meta   lua.LTable
	frames []*frame
	// moment is nil for a row.
	moment      *moment
	framesTable *lua.LTable
}

func (*list) String() string       { return "list" }
func (*list) Type() lua.LValueType { return lua.LTUserData }

// listOf returns nil for a table that the rule made itself.
func listOf(t *lua.LTable) *list {
	if meta, ok := t.Metatable.(*lua.LTable); ok {
		l, _ := meta.Metatable.(*list)
		return l
	}
	return nil
}

func (r *rule) newList(frames []*frame, m *moment) *lua.LTable {
	t := r.vm.State.CreateTable(min(len(frames), lua.MaxArrayIndex), 0)
	for i, f := range frames {
		t.RawSetInt(i+1, f.label)
	}
	l := &list{meta: *r.listMeta, frames: frames, moment: m}
	l.meta.Metatable, t.Metatable = l, &l.meta
	return t
}

func (r *rule) newListMeta() *lua.LTable {
	ls := r.vm.State
	methods := ls.SetFuncs(ls.NewTable(), map[string]lua.LGFunction{
		"find": r.find, "from": r.from, "upto": r.upto, "sub": r.sub, "squash": r.squash,
	})
	meta := ls.NewTable()
	meta.RawSetString("__metatable", lua.LFalse)
	meta.RawSetString("__index", ls.NewFunction(func(ls *lua.LState) int {
		key, _ := ls.Get(2).(lua.LString)
		value := methods.RawGetString(string(key))
		if value == lua.LNil {
			value = r.field(listOf(ls.CheckTable(1)), string(key))
		}
		ls.Push(value)
		return 1
	}))
	return meta
}

func (r *rule) field(l *list, name string) lua.LValue {
	ls := r.vm.State
	if name == "frames" {
		if l.framesTable == nil {
			l.framesTable = ls.CreateTable(min(len(l.frames), lua.MaxArrayIndex), 0)
			for i, f := range l.frames {
				l.framesTable.RawSetInt(i+1, f.toLua(ls))
			}
		}
		return l.framesTable
	}
	if name == "lock_call" {
		return r.lockCall(l.frames)
	}
	field, known := fieldsByName[name]
	if !known || l.moment == nil {
		return lua.LNil
	}
	r.reads |= field
	switch m := l.moment; field {
	case fieldHolder:
		return r.holderList(m.holder(), m.round, &m.holderList)
	case fieldLastHolder:
		return r.holderList(m.lastHolder(), m.round, &m.lastHolderList)
	}
	return l.moment.get(ls, field)
}

// lockCall returns the index of the frame that takes a lock, or nil.
func (r *rule) lockCall(frames []*frame) lua.LValue {
	plain := make([]*stacks.Frame, len(frames))
	for i, f := range frames {
		plain[i] = f.Frame
	}
	if i := r.rules.classifier.LockCall(plain); i >= 0 {
		return lua.LNumber(i + 1)
	}
	return lua.LNil
}

// receiver returns the frames for the labels that a method's list holds now, and its sample.
func (r *rule) receiver(ls *lua.LState) ([]*frame, *moment) {
	t, ok := ls.Get(1).(*lua.LTable)
	if !ok {
		ls.RaiseError("call the methods of a stack with a colon, as in s:find(pattern)")
	}
	l := listOf(t)
	if l == nil {
		l = &list{}
	}
	if l.unchanged(t) {
		return l.frames, l.moment
	}
	origin := origin{frames: l.frames}
	frames := make([]*frame, lua51.Len(t))
	for i := range frames {
		label, ok := lua51.At(t, i+1).(lua.LString)
		if !ok {
			ls.RaiseError("item %d of the stack is a %s, not a string", i+1, lua51.At(t, i+1).Type())
		}
		frames[i] = origin.find(string(label))
		if frames[i] == nil {
			frames[i] = &frame{Frame: &stacks.Frame{Label: string(label)}, label: label, loose: true}
		}
	}
	return frames, l.moment
}

// unchanged says whether the table still holds just the labels that it was made with.
func (l *list) unchanged(t *lua.LTable) bool {
	for i, f := range l.frames {
		if label, ok := lua51.At(t, i+1).(lua.LString); !ok || string(label) != f.Label {
			return false
		}
	}
	return lua51.Len(t) == len(l.frames)
}

// search gives what found makes of the outermost frame that matches the pattern, or nil.
func (r *rule) search(ls *lua.LState, found func(frames []*frame, i int, m *moment) lua.LValue) int {
	frames, m := r.receiver(ls)
	pattern := ls.CheckString(2)
	result := lua.LNil
	for i, f := range frames {
		if r.vm.Matches(ls, f.Label, pattern) {
			result = found(frames, i, m)
			break
		}
	}
	ls.Push(result)
	return 1
}

func (r *rule) find(ls *lua.LState) int {
	return r.search(ls, func(_ []*frame, i int, _ *moment) lua.LValue { return lua.LNumber(i + 1) })
}

func (r *rule) from(ls *lua.LState) int {
	return r.search(ls, func(frames []*frame, i int, m *moment) lua.LValue { return r.newList(frames[i:], m) })
}

func (r *rule) upto(ls *lua.LState) int {
	return r.search(ls, func(frames []*frame, i int, m *moment) lua.LValue { return r.newList(frames[:i+1], m) })
}

func (r *rule) sub(ls *lua.LState) int {
	frames, m := r.receiver(ls)
	from, to := lua51.Span(ls, len(frames))
	ls.Push(r.newList(frames[from:to], m))
	return 1
}

func (r *rule) squash(ls *lua.LState) int {
	frames, m := r.receiver(ls)
	var kept []*frame
	for i, f := range frames {
		if i == 0 || f.Label != frames[i-1].Label {
			kept = append(kept, f)
		}
	}
	ls.Push(r.newList(kept, m))
	return 1
}
