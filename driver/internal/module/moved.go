package module

import (
	"bytes"
	"debug/elf"

	"pmprof/driver/internal/proc"
)

// findMovedCode gives a mapping without a file its module, if it is a copy of that module's code in the place of
// the original. Programs do that to get their code onto huge pages. Another part of the file is then among the
// neighbours, and tells which module it is.
func (s *Space) findMovedCode(mapping *Mapping, neighbours []proc.Mapping, firsts map[uint64]*proc.Mapping) {
	const hugePage = 2 << 20 // The linker may have left so large a gap.
	for _, neighbour := range neighbours {
		near := mapping.Start-neighbour.End <= hugePage || neighbour.Start-mapping.End <= hugePage
		if neighbour.Inode == 0 || !near {
			continue
		}
		m, _ := s.cache.module(s.TID, neighbour, firsts[neighbour.Inode], true)
		if m == nil {
			continue
		}
		s.held = append(s.held, m)
		// Segments can share a page of the file, so the neighbour may be of any of them.
		for _, load := range m.Loads {
			bias := neighbour.Start - neighbour.Offset + load.Off - load.Vaddr
			if s.holdsCodeOf(mapping, m, bias) {
				mapping.Module = m
				mapping.Bias = bias
				mapping.HeaderAddress = bias + m.Start
				return
			}
		}
	}
}

// holdsCodeOf compares a piece from the middle of a mapping with the code that a module has there.
func (s *Space) holdsCodeOf(mapping *Mapping, m *Module, bias uint64) bool {
	const pieceSize = 64
	for _, load := range m.Loads {
		start := max(mapping.Start, bias+load.Vaddr)
		end := min(mapping.End, bias+load.Vaddr+load.Filesz)
		if load.Flags&elf.PF_X == 0 || end < start+2*pieceSize {
			continue
		}
		middle := start + (end-start)/2
		var inProcess, inFile [pieceSize]byte
		return s.Read(middle, inProcess[:]) == pieceSize && m.Read(middle-bias, inFile[:]) && bytes.Equal(inProcess[:], inFile[:])
	}
	return false
}
