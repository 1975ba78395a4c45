package stacks

import (
	"slices"
)

// Arranger is the last stage. It puts root frames under each stack, in the order of its fields,
// and leaves no stack empty.
type Arranger struct {
	// Processes and Threads add a frame such as "nginx (4121)".
	Processes, Threads bool
	// Vars names the captured values that become a frame each.
	Vars []string
	// Reverse puts the leaf first, after the root frames.
	Reverse bool

	table  Table
	roots  Cache[*Thread, *Stack]
	stacks Cache[graft, *Stack]
}

// graft is a stack that is to be put on top of another.
type graft struct{ root, stack *Stack }

// Apply arranges a labelled round.
func (a *Arranger) Apply(round *Round) {
	a.table.ForgetIfFull(maxCached)
	plain := !a.Processes && !a.Threads && len(a.Vars) == 0 && !a.Reverse
	for i := range round.Samples {
		sample := &round.Samples[i]
		if plain && sample.Stack != nil {
			continue
		}
		root := a.roots.Load(sample.Thread, a.threadRoot, maxCached)
		for _, name := range a.Vars {
			root = a.push(root, varLabel(sample.Vars, name))
		}
		sample.Stack = a.stacks.Load(graft{root, sample.Stack}, a.graft, maxCached)
	}
}

func (a *Arranger) threadRoot(t *Thread) *Stack {
	var root *Stack
	if a.Processes {
		root = a.push(root, NameAndID("process", t.Process, t.PID))
	}
	if a.Threads {
		root = a.push(root, NameAndID("thread", t.Name, t.TID))
	}
	return root
}

func (a *Arranger) graft(g graft) *Stack {
	if g.stack == nil {
		return a.push(g.root, NoFrames)
	}
	frames := g.stack.Frames()
	if a.Reverse {
		slices.Reverse(frames)
	}
	return a.table.pushAll(g.root, frames)
}

func (a *Arranger) push(s *Stack, label string) *Stack {
	return a.table.Push(s, a.table.Frame(Frame{Label: label}))
}

func varLabel(vars map[string]string, name string) string {
	switch value, ok := vars[name]; {
	case !ok:
		return "[no " + name + "]"
	case value == "":
		return "[empty " + name + "]"
	default:
		return value
	}
}
