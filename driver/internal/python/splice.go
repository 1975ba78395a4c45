package python

import (
	"slices"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// call is a Python frame that has its place in the source.
type call struct {
	site   *module.Site
	anchor uint64
}

var omitted = &module.Site{Frame: stacks.Frame{Name: stacks.Omitted}}

// calls names the frames. It returns nil if a frame's instruction is not one of its function's, which shows a torn list.
// starting says that the innermost frame may not have run an instruction yet.
func (p *Process) calls(frames []frame, end ending, c *copied, calls []call) (_ []call, starting bool) {
	for i := range frames {
		f := &frames[i]
		code := p.codeOf(f, c)
		if code == nil {
			starting = starting || i == 0
			if end != cut || i < len(frames)-1 { // Otherwise the copy ended within the frame's reads.
				calls = append(calls, call{unknownFunction, f.anchor})
			}
			continue
		}
		index, within := p.indexOf(f, code)
		if !within && !code.isShim() {
			return nil, false
		}
		starting = starting || i == 0 && (index <= 0 || code.isShim())
		f.size = code.frameSize
		if !code.isShim() {
			calls = append(calls, call{code.site(p.minor, index), f.anchor})
		}
	}
	if end == cut && len(calls) > 0 {
		calls = append(calls, call{omitted, calls[len(calls)-1].anchor})
	}
	return calls, starting
}

// splice returns a native stack with each call put in above the native frame that runs it. Both are leaf first.
func (p *Process) splice(native *walk.Addresses, walked *unwind.Walk, calls []call) *walk.Addresses {
	sites := make([]*module.Site, 0, len(native.Sites)+len(calls)+1)
	frames, rest := walked.Frames, native.Sites
	// take moves on by so many native frames. Of a very deep stack, one site stands for the whole middle.
	taken := 0
	take := func(upTo int) {
		for ; taken < upTo; taken++ {
			if taken <= walk.KeptFrames || taken >= len(frames)-walk.KeptFrames {
				sites, rest = append(sites, rest[0]), rest[1:]
			}
		}
	}
	for i, c := range calls {
		switch {
		case taken == len(frames), i > 0 && c.anchor == calls[i-1].anchor:
		case c.anchor == 0:
			take(p.nextLoop(frames, min(taken+min(i, 1), len(frames))))
		default:
			take(holderOf(frames, taken, c.anchor))
			if taken == len(frames) { // The native stack is truncated, and there is no telling what lies between.
				sites = append(sites, omitted)
			}
		}
		sites = append(sites, c.site)
	}
	return &walk.Addresses{Sites: append(sites, rest...)}
}

// holderOf returns the index of the first frame from start on that has an address on its part of the stack, or the
// number of frames.
func holderOf(frames []unwind.Frame, start int, address uint64) int {
	for i := start; i+1 < len(frames); i++ {
		if frames[i].SP <= address && address < frames[i+1].SP {
			return i
		}
	}
	return len(frames)
}

// nextLoop returns the index of the first frame of the evaluation loop from start on, or else start.
func (p *Process) nextLoop(frames []unwind.Frame, start int) int {
	return start + max(0, slices.IndexFunc(frames[start:], func(f unwind.Frame) bool { return f.Within()-p.loop.start < p.loop.size }))
}
