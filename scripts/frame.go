package scripts

import (
	"fmt"

	lua "github.com/yuin/gopher-lua"

	"pmprof/scripts/internal/lua51"
	"pmprof/stacks"
)

// frame is a frame of the rule's table, with its forms in Lua.
type frame struct {
	*stacks.Frame
	label lua.LValue
	// loose marks a frame that is not in the table: a label that the rule may never return.
	loose bool
	// values and table are made when the rule first asks for the frame as a Lua table.
	values []lua.LValue
	table  *lua.LTable
}

var frameKeys = []string{"name", "label", "module", "file", "line", "inlined", "kernel", "language"}

func (r *rule) intern(f stacks.Frame) *frame {
	key := r.table.Frame(f)
	known := r.frames[key]
	if known == nil {
		known = &frame{Frame: key, label: lua.LString(f.Label)}
		r.frames[key] = known
	}
	return known
}

// toLua returns the frame as the Lua table that hooks get. The table is used again for as long as no rule changes it.
func (f *frame) toLua(ls *lua.LState) *lua.LTable {
	if f.values == nil {
		f.values = []lua.LValue{
			lua.LString(f.Name), f.label, lua.LString(f.ModuleName()), lua.LString(f.File), lua.LNumber(f.Line),
			lua.LBool(f.Inlined), lua.LBool(f.Kernel), lua.LString(f.Language),
		}
	} else if f.intact() {
		return f.table
	}
	f.table = ls.CreateTable(0, len(frameKeys))
	for i, key := range frameKeys {
		f.table.RawSetString(key, f.values[i])
	}
	return f.table
}

var lastFrameKey lua.LValue = lua.LString(frameKeys[len(frameKeys)-1])

// intact relies on gopher-lua's order of keys: the list first, then the others as they were added.
func (f *frame) intact() bool {
	for i, key := range frameKeys {
		if f.table.RawGetString(key) != f.values[i] {
			return false
		}
	}
	added, _ := f.table.Next(lastFrameKey)
	return added == lua.LNil && f.table.Len() == 0 && f.table.Metatable == lua.LNil
}

// relabelAll returns the frames of a stack as the frame hook leaves them.
func (r *rule) relabelAll(stack *stacks.Stack) ([]*frame, error) {
	frames := make([]*frame, 0, stack.Depth())
	var size stackSize
	for _, given := range stack.Frames() {
		f, known := r.relabelled[given]
		if !known {
			var err error
			f, err = r.relabel(r.intern(*given))
			if err != nil {
				return nil, err
			}
			r.relabelled[given] = f
		}
		if f != nil {
			frames = append(frames, f)
			size.add(f.Label)
		}
		if r.frame != nil && size.exceeded() {
			return nil, fmt.Errorf("%s frame made %w", lua51.Position(r.frame), errHugeStack)
		}
	}
	if len(frames) == 0 { // hiding frames must not drop the sample
		frames = append(frames, r.intern(stacks.Frame{Label: stacks.NoFrames}))
	}
	return frames, nil
}

// relabel calls the frame hook once for each frame, even if equal ones come from several tables.
func (r *rule) relabel(f *frame) (*frame, error) {
	if r.frame == nil {
		return f, nil
	}
	if result, known := r.relabelled[f.Frame]; known {
		return result, nil
	}
	results, err := r.vm.Call(r.frame, r.rules.patience, f.toLua(r.vm.State))
	if err != nil {
		return nil, err
	}
	f.values, f.table = nil, nil
	var result *frame
	if len(results) > 0 && lua.LVAsBool(results[0]) {
		label, ok := results[0].(lua.LString)
		if !ok {
			return nil, fmt.Errorf("%s frame returned a %s; return a string, or nil to hide the frame",
				lua51.Position(r.frame), results[0].Type())
		}
		if label != "" {
			changed := *f.Frame
			changed.Label = string(label)
			result = r.intern(changed)
		}
	}
	r.relabelled[f.Frame] = result
	return result, nil
}
