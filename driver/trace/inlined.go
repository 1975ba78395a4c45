package trace

import (
	"debug/dwarf"
	"regexp"
	"slices"
	"strconv"

	"pmprof/driver/internal/module"
)

// An inlined copy of a function has no first instruction that runs once for each call. gdb breaks
// at its lowest address, which may be in its loop, or hoisted out of its caller's.

// inlinedCopy is where the debug info puts an inlined copy.
type inlinedCopy struct {
	ranges [][2]uint64
	// entry is 0 if the compiler names none.
	entry uint64
}

func covers(ranges [][2]uint64, address uint64) bool {
	return slices.ContainsFunc(ranges, func(r [2]uint64) bool { return r[0] <= address && address < r[1] })
}

// inlinedAt returns the copies that hold an address, outermost first.
func inlinedAt(data *dwarf.Data, address uint64) (copies []inlinedCopy) {
	entries := data.Reader()
	if _, err := entries.SeekPC(address); err != nil {
		return nil
	}
	for entry, _ := entries.Next(); entry != nil && entry.Tag != dwarf.TagCompileUnit; entry, _ = entries.Next() {
		if entry.Tag != dwarf.TagInlinedSubroutine {
			continue
		}
		if ranges, _ := data.Ranges(entry); covers(ranges, address) { // unreadable ranges cover nothing
			start, _ := entry.Val(dwarf.AttrEntrypc).(uint64)
			copies = append(copies, inlinedCopy{ranges, start})
		}
	}
	return copies
}

// runsOncePerCall says whether an address of the copy is in one straight run of code with its
// entry, and outside its loops.
func (c inlinedCopy) runsOncePerCall(address uint64, jumps []jump) bool {
	low, high := min(address, c.entry), max(address, c.entry)
	return !slices.ContainsFunc(jumps, func(j jump) bool {
		loops := j.to <= address && address <= j.from && covers(c.ranges, j.from) && covers(c.ranges, j.to)
		parts := c.entry != 0 && (low <= j.from && j.from < high || low < j.to && j.to <= high)
		return loops || parts
	})
}

// isCountable says whether the hits of a thread's inlined leaf stand for calls, as far as can be told.
func (tr *Tracer) isCountable(t *thread, frames []frame) bool {
	site := frames[0].Site
	if site == nil || site.Module == nil {
		return true
	}
	countable, known := tr.countable[site]
	if !known {
		depth := slices.IndexFunc(frames, func(f frame) bool { return !f.Inlined })
		copies := tr.copiesAt(site)
		countable = depth > len(copies) || copies[depth-1].runsOncePerCall(site.Address, tr.namer.jumps(t, frames[0]))
		tr.countable[site] = countable
	}
	return countable
}

func (tr *Tracer) copiesAt(site *module.Site) []inlinedCopy {
	data, read := tr.debugInfo[site.Module]
	if !read {
		source, done := openSymbols(site.Module, tr.session.target.DebugDirs)
		data, _ = source.ELF().DWARF() // gdb may have found it elsewhere.
		done()
		tr.debugInfo[site.Module] = data
	}
	if data == nil {
		return nil
	}
	return inlinedAt(data, site.Address)
}

// jump is a direct jump, between addresses of a module's file.
type jump struct{ from, to uint64 }

// jumpLine reads "   0x0000555555555189 <+9>:\tjne    0x555555555180 <spin>".
var jumpLine = regexp.MustCompile(`(?m)^(?:=>)?\s*0x([0-9a-f]+) <.*>:\t(?:bnd )?(?:j\w+|b|b\.\w+|[ct]bn?z)\s(?:[^<\n]*\s)?0x([0-9a-f]+) <`)

// jumps returns those of the function that a thread is in.
func (n *namer) jumps(t *thread, leaf frame) (jumps []jump) {
	reply, _ := n.do("-interpreter-exec --thread %s --frame 0 console disassemble", t.id) // it may have been killed
	bias := leaf.Address - leaf.Site.Address
	for _, match := range jumpLine.FindAllStringSubmatch(reply.Text, -1) {
		from, _ := strconv.ParseUint(match[1], 16, 64)
		to, _ := strconv.ParseUint(match[2], 16, 64)
		jumps = append(jumps, jump{from - bias, to - bias})
	}
	return jumps
}
