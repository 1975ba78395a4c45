package scripts

import (
	"time"

	lua "github.com/yuin/gopher-lua"

	"pmprof/stacks"
)

// moment is the sample behind an s. It is a copy, since a rule may keep s.
type moment struct {
	stacks.Sample
	time time.Duration
	vars *lua.LTable
}

// fieldSet is a set of the fields of s that do not follow from its stack.
type fieldSet uint16

const (
	fieldThread fieldSet = 1 << iota
	fieldTID
	fieldPID
	fieldRunning
	fieldVars
	fieldCount
	fieldReturned
	fieldDepth
	fieldTime
	fieldDuration

	// steadyFields follow from a sample's Thread and State.
	steadyFields = fieldThread | fieldTID | fieldPID | fieldRunning
	// fleetingFields hardly ever repeat, so a result that depends on them is not worth keeping.
	fleetingFields = fieldTime | fieldDuration
)

var fieldsByName = map[string]fieldSet{
	"thread": fieldThread, "tid": fieldTID, "pid": fieldPID, "running": fieldRunning, "vars": fieldVars,
	"count": fieldCount, "returned": fieldReturned, "depth": fieldDepth, "time": fieldTime, "duration": fieldDuration,
}

func (m *moment) get(ls *lua.LState, field fieldSet) lua.LValue {
	switch field {
	case fieldThread:
		return lua.LString(m.Thread.Name)
	case fieldTID:
		return lua.LNumber(m.Thread.TID)
	case fieldPID:
		return lua.LNumber(m.Thread.PID)
	case fieldRunning:
		if m.State == stacks.Unknown {
			return lua.LNil
		}
		return lua.LBool(m.State == stacks.Running)
	case fieldCount:
		return lua.LNumber(m.Count)
	case fieldTime:
		return lua.LNumber(m.time.Seconds())
	case fieldVars:
		if m.vars == nil {
			m.vars = stringTable(ls, m.Vars)
		}
		return m.vars
	}
	switch call := m.Call; {
	case call == nil:
	case field == fieldDepth:
		return lua.LNumber(call.Depth)
	case field == fieldDuration:
		return lua.LNumber(call.Duration.Seconds())
	case field == fieldReturned && call.Returned:
		return lua.LString(call.Value)
	}
	return lua.LNil
}
