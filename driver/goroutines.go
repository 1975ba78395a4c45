package driver

import (
	"errors"

	"pmprof/driver/internal/goroutines"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/threads"
	"pmprof/stacks"
)

// readGoroutines returns a sample for each selected goroutine that is on no thread. It can take seconds, so call it
// while no thread may be stopped.
func (s *Sampler) readGoroutines(processes []*threads.Process) (changes []rounds.Change) {
	selection := s.options.Selection
	for _, p := range processes {
		if len(p.Code.Mappings()) == 0 {
			p.Code.Reload()
		}
		all, err := goroutines.Read(p.Code)
		if err != nil && !errors.Is(err, goroutines.ErrNotGo) {
			s.shared.Meter.Note("the parked goroutines of process %d are not seen, because %v", p.PID, err)
		}
		process := stacks.Thread{PID: p.PID, Process: p.Name, Title: p.Title()}
		for _, g := range all {
			change := rounds.Change{
				Key: -1 - len(changes), Thread: stacks.Goroutine(process, g.ID), Activity: stacks.Sleeping, Wait: g.Wait,
				Reading: rounds.Finished(rounds.Result{Addresses: g.Addresses}),
			}
			if g.Wait == nil {
				change.Activity = stacks.Runnable
			}
			sample := stacks.Sample{Activity: change.Activity}
			if selection.Thread(change.Thread) && (selection.State == stacks.Unknown || selection.State == sample.State()) {
				changes = append(changes, change)
			}
		}
	}
	return changes
}
