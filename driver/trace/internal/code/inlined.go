package code

import (
	"debug/dwarf"
	"slices"
)

// An inlined copy of a function need not have an instruction that runs once for each call. gdb picks its
// lowest address, which may be inside the copy's own loop, or hoisted out of its caller's.

// inlinedAt is an inlined copy that holds an address. The outermost has depth 1.
type inlinedAt struct {
	address uint64
	depth   int
}

// RunsOncePerCall says whether an instruction of an inlined copy is in one straight run of code with the copy's
// entry, and outside its loops. It is true where the debug info does not tell.
func (f *File) RunsOncePerCall(address uint64, depth int) bool {
	at := inlinedAt{address, depth}
	once, known := f.oncePerCall[at]
	if !known {
		ranges, entry := f.inlinedCopy(at)
		low, high := min(address, entry), max(address, entry)
		once = !slices.ContainsFunc(f.jumpsAround(address), func(j jump) bool {
			loops := j.to <= address && address <= j.from && covers(ranges, j.from) && covers(ranges, j.to)
			separates := entry != 0 && (low <= j.from && j.from < high || low < j.to && j.to <= high)
			return loops || separates
		})
		f.oncePerCall[at] = once
	}
	return once
}

// inlinedCopy returns the addresses of a copy, and its entry if the compiler names one.
func (f *File) inlinedCopy(at inlinedAt) (ranges [][2]uint64, entry uint64) {
	data := f.dwarf()
	if data == nil {
		return nil, 0
	}
	reader := data.Reader()
	if _, err := reader.SeekPC(at.address); err != nil {
		return nil, 0
	}
	for e, _ := reader.Next(); e != nil && e.Tag != dwarf.TagCompileUnit; e, _ = reader.Next() {
		if e.Tag != dwarf.TagInlinedSubroutine {
			continue
		}
		if ranges, _ = data.Ranges(e); covers(ranges, at.address) { // Unreadable ranges cover nothing.
			at.depth--
		}
		if at.depth == 0 {
			entry, _ = e.Val(dwarf.AttrEntrypc).(uint64)
			return ranges, entry
		}
	}
	return nil, 0
}

func covers(ranges [][2]uint64, address uint64) bool {
	return slices.ContainsFunc(ranges, func(r [2]uint64) bool { return r[0] <= address && address < r[1] })
}
