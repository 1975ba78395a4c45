package trace

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"os"
	"runtime"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
)

// trapCode is the instruction that gdb writes for a breakpoint. Where it is not known, no trap is
// found.
var trapCode = map[string][]byte{"amd64": {0xcc}, "386": {0xcc}, "arm64": {0x00, 0x00, 0x20, 0xd4}}[runtime.GOARCH]

// removeInheritedTraps cleans the code of a forked child. gdb removes from the child only the breakpoints
// that the parent still has when gdb learns of the fork. One that was deleted in between would stay in the
// child. gdb would later take it for the program's own, and skip the first byte of an instruction.
func (s *session) removeInheritedTraps(parent *thread, child int) {
	// gdb shows the parent's code as it is without breakpoints.
	goneFromParent := func(address uint64, original []byte) bool {
		reply, _ := s.do("-data-read-memory-bytes --thread %s %#x %d", parent.id, address, len(original))
		blocks := reply.Get("memory").Items
		return len(blocks) == 0 || blocks[0].Str("contents") == hex.EncodeToString(original)
	}
	if err := removeTraps(child, s.spaceOf(parent), goneFromParent); err != nil && !proc.Gone(err) {
		s.shared.note("a forked child could not be checked for left-over breakpoints: %v", err)
	}
}

// removeOrphanedTraps removes the breakpoints that a dead gdb has left in its processes.
func (s *session) removeOrphanedTraps() {
	for _, p := range s.living() {
		tid, alive := proc.LiveThread(p.PID)
		if !alive {
			continue
		}
		space := s.shared.modules.NewSpace(tid)
		space.Reload()
		if err := removeTraps(tid, space, func(uint64, []byte) bool { return true }); err != nil && !proc.Gone(err) {
			s.shared.note("process %d may still hold breakpoints, and should be restarted: %v", p.PID, err)
		}
		space.Close()
	}
}

// removeTraps puts back the file's instruction wherever a process has a trap in its place, and
// stale agrees.
func removeTraps(tid int, space *module.Space, stale func(address uint64, original []byte) bool) error {
	memory, err := os.OpenFile(proc.Path(tid, "mem"), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer memory.Close()
	for _, m := range space.Mappings() {
		if m.Module == nil {
			continue
		}
		pages, err := writtenPages(tid, m.Start, m.End)
		if err != nil {
			return err
		}
		for _, page := range pages {
			have := make([]byte, os.Getpagesize())
			want := make([]byte, os.Getpagesize())
			if _, err := memory.ReadAt(have, int64(page)); err != nil {
				continue // it was unmapped
			}
			copy(want, have) // a segment need not fill its pages
			readPage(m.Module, page-m.Bias, want)
			for _, at := range trapsIn(have, want) {
				address := page + uint64(at)
				original := want[at : at+len(trapCode)]
				if !stale(address, original) {
					continue
				}
				if _, err := memory.WriteAt(original, int64(address)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// readPage overwrites the parts of a page that the module's file has.
func readPage(m *module.Module, address uint64, page []byte) {
	if m.Read(address, page) {
		return
	}
	for i := range page {
		m.Read(address+uint64(i), page[i:i+1])
	}
}

// trapsIn returns the offsets of the traps that are in have but not in want. A run of changed
// bytes that holds anything else is a relocation or a patch, and none of gdb's.
func trapsIn(have, want []byte) []int {
	size := len(trapCode)
	if size == 0 {
		return nil
	}
	changed := func(at int) bool { return at < len(have) && !bytes.Equal(have[at:at+size], want[at:at+size]) }
	var traps []int
	for start := 0; start < len(have); start += size {
		end := start
		for changed(end) {
			end += size
		}
		if bytes.Count(have[start:end], trapCode)*size == end-start {
			for at := start; at < end; at += size {
				traps = append(traps, at)
			}
		}
		start = end
	}
	return traps
}

// writtenPages returns the pages of a file's mapping that have been replaced by private copies.
func writtenPages(tid int, start, end uint64) ([]uint64, error) {
	const (
		entrySize = 8
		present   = 1 << 63
		swapped   = 1 << 62
		ofFile    = 1 << 61
	)
	pagemap, err := os.Open(proc.Path(tid, "pagemap"))
	if err != nil {
		return nil, err
	}
	defer pagemap.Close()
	size := uint64(os.Getpagesize())
	entries := make([]byte, (end-start)/size*entrySize)
	if _, err := pagemap.ReadAt(entries, int64(start/size*entrySize)); err != nil {
		return nil, fmt.Errorf("read %s: %w", pagemap.Name(), err)
	}
	var pages []uint64
	for page := start; page < end; page, entries = page+size, entries[entrySize:] {
		if entry := binary.NativeEndian.Uint64(entries); entry&(present|swapped) != 0 && entry&ofFile == 0 {
			pages = append(pages, page)
		}
	}
	return pages, nil
}
