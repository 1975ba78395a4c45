package symbols

import (
	"bytes"

	"pmprof/driver/internal/arch"
	"slices"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/stub"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// finish has gdb unwind a copy that the walk could not. It returns nil unless gdb reaches the root.
// mu must be held.
func (n *Namer) finish(unfinished *walk.Unfinished) (stack *stacks.Stack) {
	if unfinished == nil || !unfinished.Promising() {
		return nil
	}
	if slices.ContainsFunc(unfinished.Mappings, func(m *module.Mapping) bool { return n.fatal[m.Module] }) {
		return nil
	}
	n.use(func(b *backend) error {
		backtrace, err := b.backtrace(unfinished)
		if err != nil || !backtrace.Complete {
			return err
		}
		frames, err := b.Named(backtrace.Frames)
		if err == nil {
			stack = n.intern(frames)
		}
		return err
	})
	unfinished.Tried(stack != nil)
	return stack
}

func (b *backend) backtrace(unfinished *walk.Unfinished) (*gdb.Backtrace, error) {
	if err := b.layout.Match(unfinished.Mappings); err != nil {
		return nil, err
	}
	b.show(viewOf(unfinished.Copy))
	return b.Backtrace(gdb.Patience, thread, func(pc unwind.PC) *module.Site {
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
