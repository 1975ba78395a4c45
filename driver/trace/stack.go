package trace

import (
	"fmt"
	"slices"
	"strings"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/walk"
	"pmprof/driver/mi"
	"pmprof/stacks"
)

const (
	// maxFrames bounds gdb's walk.
	maxFrames = 100000
	// maxCached bounds the namer's table of stacks and each of its caches, which start anew when one is full.
	maxCached = 1 << 19
)

// frame is a frame of a stopped thread. Its Site is nil from the first frame on that is not in code.
type frame struct {
	gdb.Frame
	// level is gdb's number for it, and its index in the whole backtrace, leaf first.
	level int
}

func withoutLevels(frames []frame) []gdb.Frame {
	listed := make([]gdb.Frame, len(frames))
	for i, f := range frames {
		listed[i] = f.Frame
	}
	return listed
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
	gdb.Locate(listed, space.Site, false)
	frames := make([]frame, len(listed))
	for level, f := range listed {
		frames[level] = frame{f, level}
	}
	return frames, nil
}

// stack interns a backtrace, and says whether it reaches the thread's start.
func (n *namer) stack(t *thread, frames []frame) (stack *stacks.Stack, complete bool) {
	if n.table.Len()+len(n.frames)+len(n.answers) >= maxCached {
		n.table = stacks.Table{}
		clear(n.frames)
		clear(n.answers)
	}
	vetted := gdb.Vet(withoutLevels(frames))
	if len(vetted.Frames) == 0 { // The process was killed, but the hit still tells its place.
		vetted.Frames = []gdb.Frame{frames[0].Frame}
	}
	if !vetted.Complete {
		stack = n.table.Stack(n.table.Frame(walk.Truncated.Frame))
	}
	for _, f := range slices.Backward(vetted.Frames) {
		stack = n.table.Push(stack, n.name(t, f))
	}
	return stack, vetted.Complete
}

func (n *namer) name(t *thread, f gdb.Frame) *stacks.Frame {
	key := frameKey{f.Site, f.Frame}
	if n.frames[key] == nil {
		n.gdb.Send("-thread-select " + t.id)
		named, err := n.gdb.Named([]gdb.Frame{f})
		if err != nil { // gdb has ended, which the next command says.
			named = []stacks.Frame{f.Frame}
		}
		n.frames[key] = n.table.Frame(named[0])
	}
	return n.frames[key]
}

// ask runs a console command in a frame, unless it was run at the same place before. It returns ""
// if gdb refuses.
func (n *namer) ask(t *thread, frames []frame, level int, command string) string {
	q := question{frames[level].Site, command}
	answer, known := n.answers[q]
	if !known {
		reply, err := n.do("-interpreter-exec --thread %s --frame %d console %s", t.id, frames[level].level, mi.Quote(command))
		answer = reply.Text
		if err == nil && q.site != nil {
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
	name := frames[level].Name
	answer := ""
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
	site := frames[0].Site
	loops, known := n.loops[site]
	if !known && site != nil {
		loops = slices.ContainsFunc(n.jumps(t, frames[0]), func(j jump) bool { return j.to == site.Address })
		n.loops[site] = loops
	}
	return loops
}
