package capture

import (
	"slices"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/capture/bytecode"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
)

// frame is what a program runs in.
type frame struct {
	bytecode.Frame
	// inCall says that the frame is waiting for a callee, which may have overwritten some of the registers.
	inCall bool
}

// leafOf returns the innermost frame of a copy.
func leafOf(c walk.Copy) *frame {
	return &frame{Frame: bytecode.Frame{Registers: c.Registers, ThreadPointer: c.ThreadPointer, Memory: &c}}
}

// code is what unwinding needs to know of a process's code.
type code interface {
	unwind.Code
	Site(pc unwind.PC) *module.Site
}

// eachFrame unwinds a copy from its leaf, with the registers of each frame, for as long as visit returns true.
func eachFrame(c walk.Copy, code code, visit func(*module.Site, *frame) bool) {
	const maxDepth = 1 << 16
	var cursor unwind.Cursor
	f := leafOf(c)
	more := cursor.Start(c.Registers, c.Memory, code)
	for depth := 0; more && depth < maxDepth; depth++ {
		f.Registers = *cursor.Registers()
		f.inCall = cursor.PC.Return
		more = visit(code.Site(cursor.PC), f) && cursor.Step()
	}
}

// framesAt returns the innermost frame at each of some sites, as far as unwinding reaches them.
func framesAt(sites []*module.Site, c walk.Copy, code code) map[*module.Site]*frame {
	if len(sites) == 0 {
		return nil
	}
	frames := map[*module.Site]*frame{}
	eachFrame(c, code, func(site *module.Site, f *frame) bool {
		if frames[site] == nil && slices.Contains(sites, site) {
			frames[site] = new(*f)
		}
		return len(frames) < len(sites)
	})
	return frames
}

// liveMemory reads the pages that a process has in memory now, and keeps what it has read.
type liveMemory struct {
	space *module.Space
	// bringsIn has it fetch the pages of modules as well, which may wait for a file.
	bringsIn bool
	recorded unwind.Memory
}

// From implements bytecode.Memory.
func (m *liveMemory) From(address uint64) []byte {
	if data := m.recorded.From(address); len(data) > 0 {
		return data
	}
	// A read of several pages would fill those that are missing with zeros.
	data := make([]byte, min(gdb.MaxText, arch.PageSize-address%arch.PageSize))
	length := m.space.Read(address, data)
	if length == 0 && m.bringsIn && module.FindModule(m.space.Mappings(), address) != nil && bringIn(m.space.TID, address) {
		length = m.space.Read(address, data)
	}
	m.recorded = append(m.recorded, unwind.Region{Address: address, Data: data[:length]})
	return data[:length]
}
