package scripts

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"

	lua "github.com/yuin/gopher-lua"

	"pmprof/scripts/internal/lua51"
	"pmprof/stacks"
)

// rule is one script, with its own globals.
type rule struct {
	rules        *Rules
	name, source string
	vm           *lua51.VM
	// top is the script itself. A hook that it does not define is nil.
	top, frame, stack, report *lua.LFunction
	// loaded says that the top has run, and captures that it declared a capture.
	loaded, captures bool
	// pure says that the result for a sample follows from what was read of it.
	pure bool

	// table holds the frames and stacks that the rule yields.
	table stacks.Table
	// relabelled holds what the frame hook made of each frame; nil if it is hidden.
	relabelled map[*stacks.Frame]*frame
	frames     map[*stacks.Frame]*frame
	cache      cache
	// listMeta is the model of every list's metatable.
	listMeta *lua.LTable
	// reads gathers the fields that the running stack hook has read.
	reads fieldSet
}

func newRule(rules *Rules, name, source string, args map[string]string) (*rule, error) {
	r := &rule{rules: rules, name: name, source: source, vm: lua51.New(rules.watch)}
	r.forgetStacks()
	r.vm.Print = func(line string) error {
		_, _ = io.WriteString(rules.stderr, printable(line)) // a lost message must not end the run
		return nil
	}
	ls := r.vm.State
	r.listMeta = r.newListMeta()
	ls.SetGlobal("args", stringTable(ls, args))
	ls.SetGlobal("capture", ls.NewFunction(r.capture))
	ls.SetGlobal("trigger", ls.NewFunction(r.trigger))
	ls.SetGlobal("sql", ls.SetFuncs(ls.NewTable(), map[string]lua.LGFunction{"shape": luaSQLShape}))
	var err error
	r.top, err = r.vm.Compile(name, source)
	if err != nil {
		return nil, err
	}
	if _, err := r.vm.Call(r.top, rules.patience); err != nil {
		return nil, err
	}
	r.loaded = true
	err = cmp.Or(r.findHook("frame", &r.frame), r.findHook("stack", &r.stack), r.findHook("report", &r.report))
	r.pure = r.stack == nil || lua.LVAsBool(ls.G.Global.RawGetString("pure"))
	return r, err
}

func (r *rule) findHook(name string, hook **lua.LFunction) error {
	value := r.vm.State.G.Global.RawGetString(name)
	if fn, ok := value.(*lua.LFunction); ok && !fn.IsG {
		*hook = fn
	} else if value != lua.LNil {
		return fmt.Errorf("%s: the global %q is a hook, so it must be a Lua function; make it local or rename it", r.name, name)
	}
	return nil
}

// position stands for the rule in an error that comes while none of its code runs.
func (r *rule) position() string { return lua51.Position(cmp.Or(r.stack, r.frame, r.report, r.top)) }

// stringTable inserts in sorted order, which is then the order of pairs.
func stringTable(ls *lua.LState, pairs map[string]string) *lua.LTable {
	t := ls.CreateTable(0, len(pairs))
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		t.RawSetString(key, lua.LString(pairs[key]))
	}
	return t
}
