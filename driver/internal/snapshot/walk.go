package snapshot

import (
	"time"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/names"
	"pmprof/driver/internal/round"
	"pmprof/driver/internal/unwind"
)

// walkCopy walks a copy that had room bytes for the stack into e.walk, through the modules that the process
// had at that moment. It says whether a new copy would be better.
func (e *Engine) walkCopy(th *thread, c *names.Copy, room int) (again bool) {
	p := th.process
	unsure := e.walkOnce(p, c)
	// Code without rules is usual in some programs, so it is a weak sign of a change.
	doubt := e.walk.End == unwind.LacksRules && time.Since(p.refreshed) > time.Second
	if (doubt || e.walk.End == unwind.LacksCode) && p.space.Reload() {
		p.refreshed = time.Now()
		unsure = e.walkOnce(p, c)
	}
	c.Mappings = p.space.Mappings()
	// A sleeper's modules stay, and another stop would cost it another EINTR.
	return th.plan.learn(th.TID, &e.walk, c, room) || unsure && th.asleep == nil
}

// walkOnce ends the walk before the first frame whose module is not in place. It is unsure if the copy
// lacks a header that it should have.
func (e *Engine) walkOnce(p *process, c *names.Copy) (unsure bool) {
	w := &e.walk
	w.Run(c.Registers, c.Memory, p.space)
	var last *module.Mapping
	for i, frame := range w.Frames {
		m := module.Find(p.space.Mappings(), frame.Within())
		if m == last || m.Module == nil {
			continue
		}
		inPlace := p.space.InPlace(m, c.Memory)
		if last = m; !inPlace {
			p.watched.distrust(m)
		}
		_, copied := c.Memory.At(m.HeaderAddress)
		if unsure = p.watched.wants(m) && !copied || unsure; !inPlace {
			w.Frames, w.End = w.Frames[:i], unwind.LacksCode
			break
		}
	}
	return unsure
}

// intern returns the frames of e.walk as a trace.
func (e *Engine) intern(th *thread) *names.Trace {
	return e.traces.Of(&e.walk, th.process.space.Site)
}

// trace returns the result of e.walk. A stack that it could not finish is left for gdb to try.
func (e *Engine) trace(th *thread, c *names.Copy) round.Trace {
	partial, frames := e.intern(th), e.walk.Frames
	if e.walk.End == unwind.Complete || len(frames) == 0 || len(frames) > 2*round.KeptFrames {
		return partial
	}
	return e.fallback.leave(partial, th.process.space.Site(frames[len(frames)-1].PC), c)
}

// slots returns the words that tell the stack of e.walk from any other with the same pc and sp. Past
// the end of an unfinished walk, that is every word that points into code.
func (e *Engine) slots(c *names.Copy) []round.Slot {
	slots := round.SlotsOf(&e.walk)
	for address := e.walk.Top; e.walk.End != unwind.Complete; address += 8 {
		value, ok := c.Memory[:1].Word(address)
		if !ok {
			break
		}
		if module.Find(c.Mappings, value) != nil {
			slots = append(slots, round.Slot{Address: address, Value: value})
		}
	}
	return slots
}
