package capture

import (
	"slices"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
)

// What a moment may record for each capture, beside the stack.
const (
	readsPerCapture = 32
	bytesPerCapture = 4 * gdb.MaxText
	// leastRead is how much is read at least. Neighbouring fields then cost no further system calls.
	leastRead = 64
)

// maxDepth is how many frames a stop may search for the captures' functions.
const maxDepth = 4096

// Thread is what captures know of a thread between its samples. The zero value is ready.
type Thread struct {
	// pointer is the thread pointer as the last stop found it, which an exec would end with the layout.
	pointer uint64
	layout  *layout
}

// Moment is a thread as it was at one time: its registers, its stack, and the other memory that its captures need.
type Moment struct {
	layout *layout
	code   module.Peek
	thread *Thread
	copy   walk.Copy

	// live says that the thread cannot run, so that memory may be added.
	live     bool
	recorded unwind.Memory
	// room is where recorded memory goes.
	room []byte
	// unreadable holds the addresses at which the process had no page in memory.
	unreadable []uint64

	// These are here so that Record need not allocate them.
	cursor unwind.Cursor
	found  []bool
	text   [gdb.MaxText]byte
}

// NewMoment returns the room for a moment of a thread. Hand it to Recycle afterwards.
func (c *Capturer) NewMoment(space *module.Space, thread *Thread) *Moment {
	var m *Moment
	if last := len(c.spare) - 1; last >= 0 {
		m = c.spare[last]
		c.spare = c.spare[:last]
	} else {
		count := len(c.captures)
		m = &Moment{
			recorded: make(unwind.Memory, 0, count*readsPerCapture), room: make([]byte, 0, count*bytesPerCapture),
			unreadable: make([]uint64, 0, count*readsPerCapture), found: make([]bool, count),
		}
	}
	m.layout = c.layoutOf(space)
	m.code = module.Peek{Mappings: space.Mappings(), Space: space}
	m.thread = thread
	return m
}

// Recycle takes a moment back.
func (c *Capturer) Recycle(m *Moment) {
	*m = Moment{recorded: m.recorded[:0], room: m.room[:0], unreadable: m.unreadable[:0], found: m.found}
	c.spare = append(c.spare, m)
}

// Record runs the programs that are known so far, only to copy the memory that they read. The thread must not
// run meanwhile. threadPointer is 0 if it is not known.
//
// Record waits for nothing: it reads no file, and only pages that are in memory. It runs on the goroutine that
// uses the Capturer, also while that waits for gdb.
func (m *Moment) Record(copied walk.Copy, threadPointer uint64) {
	m.copy = copied
	if threadPointer != 0 {
		*m.thread = Thread{threadPointer, m.layout}
	}
	m.live = true
	clear(m.found)
	left := len(m.found) - m.rehearse(m.layout.globals, m.leaf(), true)
	if left > 0 && len(m.layout.latest) > 0 {
		m.recordFrames(left)
	}
	m.live = false
}

func (m *Moment) recordFrames(left int) {
	more := m.cursor.Start(m.copy.Registers, m.copy.Memory, &m.code)
	for depth := 0; more && left > 0 && depth < maxDepth; depth++ {
		site := m.code.Site(m.cursor.PC)
		known, seen := m.layout.sites[site]
		if !seen { // At a new address, what was read at another of the same function is most likely needed again.
			known = m.layout.latest[functionOf(site)]
		}
		left -= m.rehearse(known, m.current(), seen)
		more = m.cursor.Step()
	}
}

// rehearse runs programs in a frame, but for captures that an inner frame has served. exact says
// that the programs are those of the frame's own address. It returns how many captures are served now.
func (m *Moment) rehearse(all programs, f frame, exact bool) (served int) {
	for i, p := range all {
		if p == nil || m.found[i] {
			continue
		}
		if p.value != nil {
			_, _ = p.fetch(f, m.text[:])
		}
		if exact {
			m.found[i] = true
			served++
		}
	}
	return served
}

// leaf returns the innermost frame.
func (m *Moment) leaf() frame {
	f := frame{registers: &m.copy.Registers, memory: m}
	if m.thread.layout == m.layout {
		f.threadPointer = m.thread.pointer
	}
	return f
}

// current returns the frame that the cursor is on.
func (m *Moment) current() frame {
	f := m.leaf()
	f.registers = m.cursor.Registers()
	f.inCall = m.cursor.PC.Return
	return f
}

// from implements memory.
func (m *Moment) from(address uint64, wanted int) []byte {
	if data := m.copy.Memory.From(address); len(data) > 0 {
		return data
	}
	if data := m.recorded.From(address); len(data) > 0 || !m.live {
		return data
	}
	// A read of several pages would fill those that are missing with zeros.
	size := min(max(wanted, leastRead), int(arch.PageSize-address%arch.PageSize), cap(m.room)-len(m.room))
	if size == 0 || len(m.recorded) == cap(m.recorded) || len(m.unreadable) == cap(m.unreadable) {
		return nil
	}
	data := m.room[len(m.room):][:size]
	data = data[:m.code.Space.Read(address, data)]
	if len(data) == 0 {
		m.unreadable = append(m.unreadable, address)
		return nil
	}
	m.room = m.room[:len(m.room)+len(data)]
	m.recorded = append(m.recorded, unwind.Region{Address: address, Data: data})
	return data
}

// wasUnreadable says that an address was tried while the thread stood still.
func (m *Moment) wasUnreadable(address uint64) bool { return slices.Contains(m.unreadable, address) }

// frameAt returns the innermost frame at a site, or the leaf if that is nil.
func (m *Moment) frameAt(site *module.Site) (f frame, reached bool) {
	if site == nil {
		return m.leaf(), true
	}
	reached = m.cursor.Start(m.copy.Registers, m.copy.Memory, &m.code)
	for reached && m.code.Site(m.cursor.PC) != site {
		reached = m.cursor.Step()
	}
	return m.current(), reached
}
