package read

import (
	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
)

// MaxCopies bounds the copies that one sample may take while the step learns what the thread needs.
const MaxCopies = 8

// OffCPU is a thread that is not running, so that its memory can be copied where it lies.
type OffCPU struct {
	Registers     arch.Registers
	ThreadPointer uint64
	Probed        []unwind.ProbedReturn
	// Unmoved, unless it is nil, says whether the thread has still not run.
	Unmoved func() bool
	// Exact is that of walk.Copy.
	Exact bool
}

// ReadOffCPU copies and reads a thread, as often as it takes to have all that is wanted of it. It returns false
// if the thread ran before a copy was finished.
func (s *Step) ReadOffCPU(t *Thread, at OffCPU) (outcome Outcome, unmoved bool) {
	for range MaxCopies {
		c := s.copyOffCPU(t, at)
		if at.Unmoved != nil && !at.Unmoved() {
			return Outcome{}, false
		}
		outcome = s.Read(t, c)
		if !outcome.ShortStack && !outcome.ShortPlan {
			break
		}
	}
	return outcome, true
}

// copyOffCPU returns a copy whose memory lasts until the next one is made.
func (s *Step) copyOffCPU(t *Thread, at OffCPU) walk.Copy {
	c := s.Walker.CopyOffCPU(t.Process, &t.Extent, at.Registers)
	c.ThreadPointer = at.ThreadPointer
	c.Probed = at.Probed
	c.Exact = at.Exact
	if plan := s.Plan(t); len(plan) > 0 {
		if s.planned == nil {
			s.planned = readplan.NewResult()
		}
		s.planned.Run(plan, &c.Registers, c.ThreadPointer, t.Process)
		c.Planned = s.planned.Memory
	}
	return c
}
