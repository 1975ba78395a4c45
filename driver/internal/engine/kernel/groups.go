package kernel

// This file keeps the members in step with a control group or the whole host, and tells which are throttled.
//
// A member's children are members from their birth. The kernel also tells of every move between control groups, with its
// time, so a process has no sample from after it has left. A scan now and then finds what else has come.

import (
	"maps"
	"time"

	"pmprof/driver/internal/bpf"
	"pmprof/stacks"
)

const scanPeriod = uint64(time.Second)

// groups is what the engine knows of control groups.
type groups struct {
	// nextScan is when to look for the processes of the roster's group.
	nextScan uint64
	// throttled holds the instants that have no round yet, at which a quota was used up.
	throttled map[throttling]bool
}

type throttling struct {
	quota   bpf.Quota
	instant uint64
}

// scanGroup adds the processes that have joined the group, if that is due.
func (e *Engine) scanGroup() {
	now := e.probes.Now()
	if e.roster.Group() == nil || now < e.groups.nextScan {
		return
	}
	e.groups.nextScan = now + scanPeriod
	for _, left := range e.roster.ScanGroup() { // It has only just left, or the event of that was lost.
		e.dismiss(e.members[left], e.lastRound)
	}
}

// followMove applies the move of a process into another control group.
func (e *Engine) followMove(move *bpf.Change) {
	group := e.roster.Group().Control()
	if group == nil || move.PID == 0 || move.Hierarchy != group.Hierarchy() {
		return
	}
	switch p, inside := e.processes[move.PID], group.HasID(move.Group); {
	case p == nil && inside:
		e.groups.nextScan = 0
	case p != nil && !inside && p.added < move.Time:
		e.dismiss(p, move.Time)
	}
}

// dismiss ends the samples of a process that has left the group at a time.
func (e *Engine) dismiss(p *process, left uint64) {
	if e.processes[p.PID] != p {
		return
	}
	delete(e.processes, p.PID)
	e.emptied = append(e.emptied, p)
	for _, t := range e.threads {
		if t.process != p {
			continue
		}
		if t.open != nil {
			t.close(max(left, t.open.after))
		}
		e.end(t, min(left, t.reported))
		e.forget(t.task, p.hostPID)
	}
}

// forget stops the copies of a thread that is outside the group, such as one that a process has started after it left.
func (e *Engine) forget(task bpf.Task, hostPID uint32) {
	e.probes.Dismiss(hostPID)
	e.probes.Inspect(task) // This drops what the programs know of a thread of no member.
}

func (g *groups) noteThrottled(quota bpf.Quota, instant uint64) {
	if g.throttled == nil {
		g.throttled = map[throttling]bool{}
	}
	g.throttled[throttling{quota, instant}] = true
}

// refine tells a thread that waits for its quota from one that waits for a CPU.
func (g *groups) refine(activity stacks.Activity, quota bpf.Quota, instant uint64) stacks.Activity {
	if activity == stacks.Runnable && g.throttled[throttling{quota, instant}] {
		return stacks.Throttled
	}
	return activity
}

func (g *groups) forgetUpTo(instant uint64) {
	maps.DeleteFunc(g.throttled, func(t throttling, _ bool) bool { return t.instant <= instant })
}

// livingAncestor returns a process that is likely to see the same files as one that may have exited.
func (e *Engine) livingAncestor(p *process) *process {
	for p.parent != nil && p.parent.living == 0 {
		p.parent = p.parent.parent
	}
	if p.parent == nil {
		return e.members[e.roster.Processes()[0]]
	}
	return p.parent
}
