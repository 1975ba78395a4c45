package kernel

// Each copy is walked through the code that its process had at that moment. Events keep that up to date, and /proc
// makes up for what they do not tell.

import (
	"slices"
	"time"

	"pmprof/driver/internal/bpf"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
)

// followProcess applies an event to the process that it is of.
func (e *Engine) followProcess(event *bpf.ProcessEvent) {
	p := e.processes[event.PID]
	switch {
	case event.Kind == bpf.Gap:
		for _, p := range e.processes {
			p.doubted = true
		}
		e.losses.gap = true
	case event.Kind == bpf.Fork:
		e.addChild(event)
	case p == nil:
	case event.Kind == bpf.Exec:
		e.step.Forget(p.Code)
		p.Code.TID = p.PID
		p.Code.Replace()
		p.knownSince = max(p.knownSince, event.Time)
		e.roster.Relist(p.Process, event.Name)
	case event.Kind == bpf.Mmap:
		p.Code.Map(event.Mapping, e.livingAncestor(p).Code.TID)
		p.knownSince = max(p.knownSince, event.Time)
		// Nothing tells of code that is unmapped, whose modules should be closed some time.
		p.readMappingsWithin(10 * time.Second)
	}
}

// knowsCodeAt says whether a copy that was made at a time can be walked.
func (p *process) knowsCodeAt(time uint64) bool { return !p.doubted && time >= p.knownSince }

// refreshMappings reads the mappings that are in doubt or due. Call it right after the events were drained, since a copy
// from before the read can no longer be walked.
func (e *Engine) refreshMappings() {
	now := e.probes.Now()
	for _, p := range e.processes {
		if p.doubted || p.readAgain != 0 && p.readAgain <= now {
			e.readMappings(p)
		}
	}
}

func (e *Engine) readMappings(p *process) {
	if tid, alive := proc.LiveThread(p.PID); alive {
		p.Code.TID = tid
	}
	before := p.Code.Mappings()
	if !p.Code.Reload() || proc.Locked(p.PID) {
		p.readMappingsWithin(0)
		return
	}
	p.mappingsRead = e.probes.Now()
	if p.doubted || !isWithin(p.Code.Mappings(), before) {
		p.knownSince = p.mappingsRead
	}
	p.doubted = false
	p.readAgain = 0
}

// readMappingsWithin has the mappings read again once they are of that age.
func (p *process) readMappingsWithin(age time.Duration) {
	due := max(p.mappingsRead, p.added) + uint64(age) + 1
	if p.readAgain == 0 || due < p.readAgain {
		p.readAgain = due
	}
}

// isWithin says that the mappings have no module that was not in the same place before.
func isWithin(mappings, before []*module.Mapping) bool {
	return !slices.ContainsFunc(mappings, func(m *module.Mapping) bool {
		old := module.Find(before, m.Start)
		return old == nil || old.Module != m.Module || old.Bias != m.Bias
	})
}
