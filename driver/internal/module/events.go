package module

// These methods let a space follow what the kernel reports of a process, in place of reading /proc. That is
// exact at every moment, and serves a process that has exited by the time its reports are read.

import (
	"cmp"
	"slices"

	"pmprof/driver/internal/proc"
)

// Fork returns the space of a child that was forked just now.
func (s *Space) Fork(pid int) *Space {
	child := s.cache.NewSpace(pid)
	child.Reopen()
	child.SetMappings(s.mappings)
	return child
}

// Replace empties the space of a process that has run exec.
func (s *Space) Replace() {
	s.Reopen()
	s.SetMappings(nil)
	s.jit = jitSites{}
}

// Map adds code, in place of whatever was there. If the process has exited, the file is opened through
// relative, a thread that is likely to see the same file system.
func (s *Space) Map(code proc.Mapping, relative int) {
	added := s.code([]proc.Mapping{code}, true)[0]
	if added.Module == nil && code.Inode != 0 && !proc.Alive(s.TID) {
		other := s.cache.NewSpace(relative)
		defer other.Close()
		added = other.code([]proc.Mapping{code}, true)[0]
	}
	mappings := []*Mapping{added}
	for _, m := range s.mappings {
		if m.End <= added.Start || added.End <= m.Start {
			mappings = append(mappings, m)
			continue
		}
		if m.Module == nil && added.Module == nil && m.path == added.path && m.Start <= added.Start && added.End <= m.End {
			return // A JIT has changed the protection of a part of its code.
		}
		below, above := *m, *m
		below.End = added.Start
		above.Start = added.End
		for _, rest := range []*Mapping{&below, &above} {
			if rest.Start < rest.End {
				mappings = append(mappings, rest)
			}
		}
	}
	slices.SortFunc(mappings, func(a, b *Mapping) int { return cmp.Compare(a.Start, b.Start) })
	s.SetMappings(mappings)
}
