package trace

import (
	"fmt"
	"slices"
	"strings"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/mi"
	"pmprof/stacks"
)

const (
	// maxFrames bounds gdb's walk, and keptFrames is how many are kept at each end of a stack.
	maxFrames  = 100000
	keptFrames = 512
)

// frame is a frame of a stopped thread.
type frame struct {
	gdb.Frame
	// level is gdb's number for it, and its index in the whole backtrace, leaf first.
	level int
	// within is an address inside the frame's instruction, and site is nil if that is no code.
	within uint64
	site   *module.Site
}

// namer turns backtraces into stacks, and asks gdb about each place in code only once.
type namer struct {
	*session
	table   stacks.Table
	frames  map[frameKey]*stacks.Frame
	answers map[question]string
	loops   map[*module.Site]bool
}

type frameKey struct {
	site *module.Site
	stacks.Frame
}

type question struct {
	site    *module.Site
	command string
}

// backtrace returns the frames of a stopped thread. If it has been killed, only the leaf is known.
func (n *namer) backtrace(t *thread, stop event) ([]frame, error) {
	space := n.spaceOf(t)
	reply, err := n.do("-stack-list-frames --thread %s 0 %d", t.id, maxFrames-1)
	if unlessRefused(err) != nil {
		return nil, err
	}
	if len(reply.Get("stack").Items) == 0 {
		reply.Items = []mi.Item{{Key: "stack", Value: mi.Value{Items: []mi.Item{{Value: stop.Get("frame")}}}}}
	}
	listed := gdb.Frames(reply)
	frames := make([]frame, len(listed))
	for i, returns := 0, false; i < len(listed); i++ {
		f := listed[i]
		pc := unwind.PC{Address: f.Address, Return: returns && f.Name != stacks.SignalHandler}
		frames[i] = frame{f, i, pc.Within(), space.Site(pc)}
		if !f.Inlined {
			returns = f.Name != stacks.SignalHandler
		}
	}
	return frames, nil
}

// stack interns a backtrace, and says whether it reaches the thread's start.
func (n *namer) stack(t *thread, frames []frame) (stack *stacks.Stack, complete bool) {
	// Past a root, and from a frame outside all code on, gdb only guesses.
	if i := slices.IndexFunc(frames, func(f frame) bool { return f.site == nil }); i >= 0 {
		frames = frames[:max(i, 1)]
	}
	if i := slices.IndexFunc(frames, isRoot); i >= 0 {
		frames, complete = frames[:i+1], true
	} else {
		stack = n.table.Stack(n.table.Frame(stacks.Frame{Name: stacks.Truncated}))
	}
	for level, f := range slices.Backward(frames) {
		switch {
		case level < keptFrames || level >= len(frames)-keptFrames:
			stack = n.table.Push(stack, n.name(t, f))
		case level == keptFrames:
			stack = n.table.Push(stack, n.table.Frame(stacks.Frame{Name: stacks.Omitted}))
		}
	}
	return stack, complete
}

// isRoot goes by name too, for machines whose call frame information only gdb reads.
func isRoot(f frame) bool {
	return !f.Inlined && (f.site != nil && f.site.Root || f.Name == "_start" || f.Name == "_dl_start_user" || f.Name == "thread_start")
}

func (n *namer) name(t *thread, f frame) *stacks.Frame {
	key := frameKey{f.site, f.Frame.Frame}
	if known := n.frames[key]; known != nil {
		return known
	}
	named := f.Frame.Frame
	if f.site != nil {
		named.Module, named.BuildID = f.site.Frame.Module, f.site.Frame.BuildID
		if named.Name == "" {
			named.Name, named.Offset = f.site.Frame.Name, f.site.Frame.Offset
		} else if !f.Inlined {
			n.gdb.Send("-thread-select " + t.id)
			// Should gdb have ended, the next command says so.
			named.Name, _ = n.gdb.FullName(gdb.Patience, f.Frame, f.within)
		}
	}
	n.frames[key] = n.table.Frame(named)
	return n.frames[key]
}

// ask runs a console command in a frame, unless it was run at the same place before. It returns ""
// if gdb refuses.
func (n *namer) ask(t *thread, frames []frame, level int, command string) string {
	q := question{frames[level].site, command}
	answer, known := n.answers[q]
	if !known {
		reply, err := n.do("-interpreter-exec --thread %s --frame %d console %s", t.id, frames[level].level, mi.Quote(command))
		if answer = reply.Text; err == nil && q.site != nil {
			n.answers[q] = answer
		}
	}
	return answer
}

// leafIs says whether the thread is in a compiler's copy of a function, of the given kind. gdb says
// "parse.part + 4 in section .text" or "parse(char*) [clone .isra.0] in section .text".
func (n *namer) leafIs(t *thread, frames []frame, kind string) bool {
	if frames[0].Inlined || strings.HasSuffix(frames[0].File, ".go") {
		return false
	}
	symbol, _, _ := strings.Cut(n.ask(t, frames, 0, "info symbol $pc"), "in section ")
	return strings.Contains(symbol, "."+kind+" ") || strings.Contains(symbol, "."+kind+".")
}

// isTailCall says whether gdb has made the frame up for a function that left by a jump.
func (n *namer) isTailCall(t *thread, frames []frame, level int) bool {
	return frames[level].File != "" && strings.Contains(n.ask(t, frames, level, "info frame"), " tail call frame")
}

// returnType returns the type that a frame's function returns, or else something that only the
// same function has. gdb says "type = char *(int)", or in Rust "type = fn (u32) -> u32".
func (n *namer) returnType(t *thread, frames []frame, level int) string {
	name, answer := frames[level].Name, ""
	if frames[level].File != "" && !strings.ContainsAny(name, `'\`) {
		answer = n.ask(t, frames, level, fmt.Sprintf("whatis '%s'", name))
	}
	if result, _, _ := strings.Cut(answer, "("); result != "" && !strings.Contains(result, "fn ") {
		return result
	}
	return "that of " + name
}

// loopsToLeaf says whether the thread's function has a jump to where the thread is, as one that
// begins with a loop has.
func (n *namer) loopsToLeaf(t *thread, frames []frame) bool {
	site := frames[0].site
	loops, known := n.loops[site]
	if !known && site != nil {
		loops = slices.ContainsFunc(n.jumps(t, frames[0]), func(j jump) bool { return j.to == site.Address })
		n.loops[site] = loops
	}
	return loops
}
