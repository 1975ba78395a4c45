package trace

import (
	"fmt"
	"strings"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/walk"
	"pmprof/driver/mi"
	"pmprof/stacks"
)

// maxFrames bounds gdb's backtrace.
const maxFrames = 100_000

// backtrace returns the frames of a stopped thread, so that a frame's index is its level in gdb. If the
// thread has been killed, only the leaf is known.
func (g *gdbTracer) backtrace(t *thread, stop event) ([]gdb.Frame, error) {
	space := g.spaceOf(t)
	reply, err := g.do("-stack-list-frames --thread %s 0 %d", t.id, maxFrames-1)
	if gdb.UnlessRefused(err) != nil {
		return nil, err
	}
	if len(reply.Get("stack").Items) == 0 {
		reply.Items = []mi.Item{{Key: "stack", Value: mi.Value{Items: []mi.Item{{Value: stop.Get("frame")}}}}}
	}
	frames := gdb.Frames(reply)
	gdb.Locate(frames, space.Site, false)
	return frames, nil
}

// stackOf returns the stack of those frames that can be trusted, with their full names.
func (g *gdbTracer) stackOf(t *thread, frames []gdb.Frame) *stacks.Stack {
	vetted := gdb.Vet(frames)
	if len(vetted.Frames) == 0 { // The process was killed, but the hit still tells its place.
		vetted.Frames = frames[:1]
	}
	g.gdb.Send("-thread-select " + t.id)
	named, err := g.gdb.Named(vetted.Frames)
	if err != nil || !vetted.Complete {
		named = append(named, walk.Truncated.Frame)
	}
	return g.namer.Intern(named)
}

// question is a console command, and the site of the frame in which it is run.
type question struct {
	site    *module.Site
	command string
}

// ask runs a console command in a frame, unless it was run at the same site before. It returns ""
// if gdb refuses.
func (g *gdbTracer) ask(t *thread, frames []gdb.Frame, level int, command string) string {
	q := question{frames[level].Site, command}
	if answer, known := g.answers[q]; known {
		return answer
	}
	reply, err := g.do("-interpreter-exec --thread %s --frame %d console %s", t.id, level, mi.Quote(command))
	if err == nil && q.site != nil {
		g.answers.Put(q, reply.Text, maxCached)
	}
	return reply.Text
}

// isTailCall says whether gdb has made the frame up for a function that left by a jump.
func (g *gdbTracer) isTailCall(t *thread, frames []gdb.Frame, level int) bool {
	return frames[level].File != "" && strings.Contains(g.ask(t, frames, level, "info frame"), " tail call frame")
}

// returnType returns the type that a frame's function returns, or else a text that only the
// same function has. gdb says "type = char *(int)", or in Rust "type = fn (u32) -> u32".
func (g *gdbTracer) returnType(t *thread, frames []gdb.Frame, level int) string {
	name := frames[level].Name
	answer := ""
	if frames[level].File != "" && !strings.ContainsAny(name, `'\`) {
		answer = g.ask(t, frames, level, fmt.Sprintf("whatis '%s'", name))
	}
	if result, _, _ := strings.Cut(answer, "("); result != "" && !strings.Contains(result, "fn ") {
		return result
	}
	return "that of " + name
}
