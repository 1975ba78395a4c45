package offline

import (
	"bytes"
	"slices"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/stub"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// Unwind has gdb unwind a copy that the walk could not. It returns the frames, leaf first, only if gdb reaches the root.
func (d *Debugger) Unwind(unfinished *walk.Unfinished) []stacks.Frame {
	d.mu.Lock()
	defer d.mu.Unlock()
	isBanned := func(m *module.Mapping) bool { return d.banned[m.Module] }
	if !unfinished.Promising() || slices.ContainsFunc(unfinished.Mappings, isBanned) {
		return nil
	}
	var frames []stacks.Frame
	answered := d.use(func(s *session) error {
		backtrace, err := s.backtrace(unfinished)
		if err == nil && backtrace.Complete {
			frames, err = s.Named(backtrace.Frames)
		}
		return err
	})
	if !answered {
		frames = nil
	}
	unfinished.Tried(frames != nil)
	return frames
}

func (s *session) backtrace(unfinished *walk.Unfinished) (*gdb.Backtrace, error) {
	if err := s.Layout.Match(unfinished.Mappings); err != nil {
		return nil, err
	}
	s.show(viewOf(unfinished.Copy))
	return s.Backtrace(gdb.Patience, thread, func(pc unwind.PC) *module.Site {
		if m := module.Find(unfinished.Mappings, pc.Within()); m != nil && !m.Postponed() {
			return m.Inspect(pc)
		}
		return nil
	}, nil)
}

func viewOf(c walk.Copy) stub.View {
	return stub.View{Registers: c.Registers, Read: func(address uint64, into []byte) int {
		n := copy(into, c.Memory.From(address))
		if n > 0 && bytes.Equal(into[:n], arch.Host.GDBHangsAt) {
			into[0] = ^into[0] // gdb skips a record of a kind that it does not know.
		}
		return n
	}}
}
