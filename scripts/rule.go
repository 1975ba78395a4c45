package scripts

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	lua "github.com/yuin/gopher-lua"

	"pmprof/scripts/internal/lua51"
	"pmprof/stacks"
)

// rule is one script, with its own globals.
type rule struct {
	rules *Rules
	name  string
	vm    *lua51.VM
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
	r := &rule{
		rules: rules, name: name, vm: lua51.New(rules.watch),
		relabelled: map[*stacks.Frame]*frame{}, frames: map[*stacks.Frame]*frame{},
	}
	r.vm.Print = func(line string) error {
		_, _ = io.WriteString(rules.stderr, printable(line)) // a lost message must not end the run
		return nil
	}
	ls := r.vm.State
	r.listMeta = r.newListMeta()
	ls.SetGlobal("args", stringTable(ls, args))
	ls.SetGlobal("capture", ls.NewFunction(r.capture))
	var err error
	if r.top, err = r.vm.Compile(name, source); err != nil {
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

// capture is Lua's capture(name, function, expression).
func (r *rule) capture(ls *lua.LState) int {
	if r.loaded {
		ls.RaiseError("capture must be called at the top of the script, not in a hook")
	}
	var words [3]string
	for i := range words {
		word, _ := ls.Get(i + 1).(lua.LString)
		if words[i] = string(word); strings.TrimSpace(words[i]) == "" {
			ls.RaiseError("capture takes three strings: a name, a function and an expression")
		}
	}
	c := stacks.Capture{Name: words[0], Function: words[1], Expression: words[2]}
	r.captures = true
	all := &r.rules.captures
	if i := slices.IndexFunc(*all, func(other stacks.Capture) bool { return other.Name == c.Name }); i < 0 {
		*all = append(*all, c)
	} else if (*all)[i] != c {
		ls.RaiseError("capture %q is already declared differently; choose another name", c.Name)
	}
	return 0
}

// stringTable inserts in sorted order, which is then the order of pairs.
func stringTable(ls *lua.LState, pairs map[string]string) *lua.LTable {
	t := ls.CreateTable(0, len(pairs))
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		t.RawSetString(key, lua.LString(pairs[key]))
	}
	return t
}

func (r *rule) apply(round *stacks.Round) (err error) {
	if r.frame == nil && r.stack == nil {
		return nil
	}
	samples, kept := round.Samples, 0
	recent := r.cache.recentFor(len(samples))
	for i := range samples {
		s, last := &samples[i], &recent[i]
		if last.question != questionOf(s) {
			if err = r.evaluate(s, round.Time, last); err != nil {
				break
			}
		}
		if last.result == nil {
			r.rules.dropped += s.Count
			continue
		}
		if s.Stack = last.result; kept != i {
			samples[kept] = *s
		}
		kept++
	}
	round.Samples = samples[:kept]
	return err
}

// evaluate finds the result for a sample, from the cache if it can.
func (r *rule) evaluate(s *stacks.Sample, at time.Duration, into *answer) error {
	if result, found := r.cache.byThread[questionOf(s)]; found {
		*into = answer{questionOf(s), result}
		return nil
	}
	known := r.cache.stacks[s.Stack]
	if known == nil {
		frames, err := r.relabelAll(s.Stack)
		if err != nil {
			return err
		}
		known = r.cache.add(s.Stack, frames)
	}
	result, found := r.cache.lookup(known, s)
	if !found {
		r.reads = 0
		var err error
		if result, err = r.run(known.frames, s, at); err != nil {
			return err
		}
		if r.pure {
			r.cache.store(known, s, r.reads, result)
		}
	}
	if *into = (answer{result: result}); r.pure {
		*into = r.cache.answer(known, s, result)
	}
	return nil
}

// run calls the stack hook, if there is one. A nil result drops the sample.
func (r *rule) run(frames []*frame, s *stacks.Sample, at time.Duration) (*stacks.Stack, error) {
	if r.stack == nil {
		var result *stacks.Stack
		for _, f := range frames {
			result = r.table.Push(result, f.Frame)
		}
		return result, nil
	}
	results, err := r.vm.Call(r.stack, r.rules.patience, r.newList(frames, &moment{Sample: *s, time: at}))
	if err != nil {
		return nil, err
	}
	result, err := r.join(results, frames)
	if err != nil {
		return nil, fmt.Errorf("%s stack returned %w", lua51.Position(r.stack), err)
	}
	return result, nil
}
