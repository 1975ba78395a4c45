package trace

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"pmprof/driver/internal/capture"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
)

// inferior is a process under gdb.
type inferior struct {
	*process
	// space is nil when it must be read anew.
	space    *module.Space
	captures capture.Attached
	// vforked says that it runs in its parent's memory.
	vforked bool
	// foundDead says that the last check found it dead, though gdb has not told of its end.
	foundDead bool
	// forker is the thread that made it, until both run.
	forker *thread
}

// thread is a thread under gdb.
type thread struct {
	// id and group are gdb's names for the thread and its process.
	id, group string
	// tid and inferior are known from the thread's first stop on.
	tid      int
	inferior *inferior
	// atBreakpoint says that its last stop was at one.
	atBreakpoint bool
	// refusals counts the failed attempts in a row to resume it.
	refusals int
	repeats  repeats
	finishing
}

// inferiors holds the live processes and threads that gdb has told of, by gdb's names for them.
type inferiors struct {
	threads map[string]*thread
	groups  map[string]*inferior
	// newborns are the children, by pid, whose fork gdb has reported but not yet followed.
	newborns map[int]*inferior
	// deadGroups are processes whose symbols gdb still keeps.
	deadGroups map[string]bool
}

func newInferiors() inferiors {
	return inferiors{map[string]*thread{}, map[string]*inferior{}, map[int]*inferior{}, map[string]bool{}}
}

func (all *inferiors) living() []*inferior {
	return slices.AppendSeq(slices.Collect(maps.Values(all.groups)), maps.Values(all.newborns))
}

// track keeps the inferiors up to date. At an exec, gdb ends the old group and makes a new one, which
// it does not report as started.
func (s *session) track(e event) {
	id := e.Str("id")
	switch e.Class {
	case "thread-group-started":
		pid := int(e.Uint("pid"))
		s.groups[id] = s.newborns[pid]
		if s.groups[id] == nil { // Only forks are caught, so any other child comes from a vfork.
			s.groups[id] = &inferior{process: s.shared.newProcess(pid), vforked: s.shared.Begun()}
		}
		delete(s.newborns, pid)
	case "thread-group-exited":
		delete(s.groups, id)
		if id != "i1" { // The catchpoints would go with the first one.
			s.deadGroups[id] = true
		}
	case "thread-group-removed":
		delete(s.deadGroups, id)
	case "thread-created":
		s.threads[id] = &thread{id: id, group: e.Str("group-id")}
	case "thread-exited":
		if t := s.threads[id]; t != nil {
			s.observer.threadLost(t, e.at)
			delete(s.threads, id)
		}
	case "library-loaded", "library-unloaded":
		if p := s.groups[e.Str("thread-group")]; p != nil {
			p.space = nil
		}
	}
}

// identify returns a stopped thread with its tid and process, or nil if it has been killed.
func (s *session) identify(id string) (*thread, error) {
	t := s.threads[id]
	if t == nil || t.inferior != nil {
		return t, nil
	}
	reply, err := s.do("-thread-info %s", id)
	listed := reply.Get("threads").Items
	if len(listed) == 0 {
		return nil, gdb.UnlessRefused(err)
	}
	tid, found := gdb.TID(listed[0])
	if !found {
		return nil, fmt.Errorf("identify a thread: gdb calls it %q", listed[0].Str("target-id"))
	}
	t.tid = tid
	if s.groups[t.group] == nil { // After an exec only the main thread is left.
		s.groups[t.group] = &inferior{process: s.shared.newProcess(t.tid)}
	}
	t.inferior = s.groups[t.group]
	return t, nil
}

// memoryOwner returns the process whose memory a stopped one runs in.
func (all *inferiors) memoryOwner(p *inferior) *inferior {
	if p.vforked {
		status, _ := proc.ReadStatus(p.PID) // If it has been killed, it has no parent.
		for _, parent := range all.groups {
			if parent.PID == status.Parent {
				return all.memoryOwner(parent)
			}
		}
	}
	return p
}

// spaceOf returns the code of a stopped thread's process.
func (s *session) spaceOf(t *thread) *module.Space {
	p := t.inferior
	if p.space == nil {
		p.space = s.shared.modules.NewSpace(t.tid)
		p.space.Reload()
	}
	p.space.TID = t.tid
	return p.space
}

// forked takes note of a child, which gdb takes up when its parent is resumed.
func (s *session) forked(parent *thread, stop event) {
	child := &inferior{process: s.shared.newProcess(int(stop.Uint("newpid"))), forker: parent}
	child.modules = maps.Clone(parent.inferior.modules)
	s.newborns[child.PID] = child
	s.removeInheritedTraps(parent, child.PID)
}

// finishFork is called for each new thread. When the parent of a fork is resumed, gdb 13 leaves
// the child stopped, and later versions leave the parent.
func (s *session) finishFork(child *thread) error {
	p := s.groups[child.group]
	if p == nil || p.forker == nil {
		return nil
	}
	parent := p.forker
	p.forker = nil
	return errors.Join(s.resumeIdle(child.id), s.resumeIdle(parent.id))
}
