package scripts

import (
	"time"

	lua "github.com/yuin/gopher-lua"

	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

// moment is the sample behind the argument s of a rule's stack hook. It is a copy, since a rule may keep s.
type moment struct {
	stacks.Sample
	round *roundFacts
	// These are made when the rule first reads them.
	varsTable, waitTable, holderList, lastHolderList *lua.LTable
}

// roundFacts is what the samples of a round share. It never changes.
type roundFacts struct {
	number     int
	start      time.Time
	time       time.Duration
	classifier *waiting.Classifier
	holders    waiting.Holders
	// holderFrames has each holder's stack as the rule's frame hook leaves it.
	holderFrames map[*stacks.Stack][]*frame
}

func (m *moment) class() waiting.Class { return m.round.classifier.Class(&m.Sample) }

// fieldSet is a set of the fields of s that do not follow from its stack.
type fieldSet uint32

const (
	fieldThread fieldSet = 1 << iota
	fieldTID
	fieldPID
	fieldProcess
	fieldTitle
	fieldRunning
	fieldState
	fieldThrottled
	fieldWait
	fieldIdle
	fieldClass
	fieldHeldUp
	fieldHolderName
	// fieldHolder and fieldLastHolder are whether there is one, and fieldsOfHolder is all that a rule can learn of it.
	fieldHolder
	fieldLastHolder
	fieldsOfHolder
	fieldVars
	fieldCount
	fieldReturned
	fieldDepth
	fieldTime
	fieldRound
	fieldClock
	fieldDuration

	// waitFields depend on a sample's Wait.
	waitFields = fieldWait | fieldIdle | fieldClass | fieldHeldUp | fieldHolderName
	// steadyFields follow from a sample's question.
	steadyFields = fieldThread | fieldTID | fieldPID | fieldProcess | fieldTitle | fieldRunning | fieldState | fieldThrottled | waitFields
	// fleetingFields hardly ever repeat, so a result that depends on them is not worth keeping.
	fleetingFields = fieldTime | fieldRound | fieldClock | fieldDuration | fieldsOfHolder
)

var fieldsByName = map[string]fieldSet{
	"thread": fieldThread, "tid": fieldTID, "pid": fieldPID, "process": fieldProcess, "title": fieldTitle,
	"running": fieldRunning, "state": fieldState, "throttled": fieldThrottled, "wait": fieldWait, "idle": fieldIdle, "class": fieldClass,
	"held_up": fieldHeldUp, "holder": fieldHolder, "holder_name": fieldHolderName, "last_holder": fieldLastHolder,
	"vars": fieldVars, "count": fieldCount, "time": fieldTime, "round": fieldRound, "clock": fieldClock,
	"returned": fieldReturned, "depth": fieldDepth, "duration": fieldDuration,
}

// get returns any field but the holders.
func (m *moment) get(ls *lua.LState, field fieldSet) lua.LValue {
	switch field {
	case fieldThread:
		return lua.LString(m.Thread.Name)
	case fieldTID:
		return lua.LNumber(m.Thread.TID)
	case fieldPID:
		return lua.LNumber(m.Thread.PID)
	case fieldProcess:
		return lua.LString(m.Thread.Process)
	case fieldTitle:
		return lua.LString(m.Thread.Title)
	case fieldRunning:
		if m.State() == stacks.Unknown {
			return lua.LNil
		}
		return lua.LBool(m.State() == stacks.Running)
	case fieldState:
		if !m.Activity.Exact() {
			return lua.LNil
		}
		return lua.LString(m.Activity.String())
	case fieldThrottled:
		return lua.LBool(m.Activity == stacks.Throttled)
	case fieldWait:
		return m.wait(ls)
	case fieldIdle:
		return lua.LBool(m.class() == waiting.Idle)
	case fieldClass:
		return lua.LString(m.class().String())
	case fieldHeldUp:
		return lua.LBool(m.round.classifier.HeldUp(&m.Sample))
	case fieldHolderName:
		if holder := m.round.classifier.HolderOf(&m.Sample); holder.ID != 0 {
			return lua.LString(holder.Name)
		}
		return lua.LNil
	case fieldCount:
		return lua.LNumber(m.Count)
	case fieldTime:
		return lua.LNumber(m.round.time.Seconds())
	case fieldRound:
		return lua.LNumber(m.round.number)
	case fieldClock:
		return unixTime(m.round.start, m.round.time)
	case fieldVars:
		if m.varsTable == nil {
			m.varsTable = stringTable(ls, m.Vars)
		}
		return m.varsTable
	}
	return callField(m.Call, field)
}

func callField(call *stacks.Call, field fieldSet) lua.LValue {
	switch {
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

func (m *moment) wait(ls *lua.LState) lua.LValue {
	if m.Wait == nil {
		return lua.LNil
	}
	if m.waitTable == nil {
		t := ls.CreateTable(0, 6)
		t.RawSetString("kind", lua.LString(m.Wait.Kind))
		t.RawSetString("call", lua.LString(m.Wait.Call))
		t.RawSetString("object", lua.LString(m.Wait.Object))
		t.RawSetString("deadlocked", lua.LBool(m.Wait.Deadlocked))
		if m.Wait.Owner != 0 {
			t.RawSetString("owner", lua.LNumber(m.Wait.Owner))
			t.RawSetString("owner_name", lua.LString(m.Wait.OwnerName))
		}
		if m.Wait.Peer != 0 {
			t.RawSetString("peer", lua.LNumber(m.Wait.Peer))
		}
		t.RawSetString("handover", lua.LBool(m.Wait.Handover))
		if m.Wait.Waker != 0 {
			t.RawSetString("waker", lua.LNumber(m.Wait.Waker))
			t.RawSetString("waker_name", lua.LString(m.Wait.WakerName))
		}
		m.waitTable = t
	}
	return m.waitTable
}

// unixTime returns the seconds since 1970 at some time after start, or nil if start is not known.
func unixTime(start time.Time, after time.Duration) lua.LValue {
	if start.IsZero() {
		return lua.LNil
	}
	return lua.LNumber(float64(start.Add(after).UnixMicro()) / 1e6)
}
