package trace

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"strconv"
	"strings"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

// process is a process while it runs one program: exec makes a new one, with the same pid.
type process struct {
	stacks.Process
	// space is nil when it must be read anew.
	space *module.Space
	// modules are those that it has had at any time.
	modules map[*module.Module]bool
	// picked holds the variant that each call of an ifunc reaches.
	picked map[indirectCall]int
	// borrows is set for the child of a vfork, which runs in its parent's memory.
	borrows bool
	// foundDead says that the last checkup found it so, though gdb has not told of its end.
	foundDead bool
	// forker is the thread that made it, until both run.
	forker *thread
}

type thread struct {
	// id and group are gdb's names for the thread and its process.
	id, group string
	// tid and process are known from the thread's first stop on.
	tid     int
	process *process
	// trapped says that its last stop was at a breakpoint.
	trapped bool
	repeats repeats
	// refusals counts the failed attempts in a row to resume it.
	refusals int
}

// family is the live processes and threads that gdb has told of.
type family struct {
	threads map[string]*thread
	groups  map[string]*process
	// newborns are the children, by pid, whose fork gdb has reported but not yet followed.
	newborns map[int]*process
	// deadGroups are inferiors that gdb still keeps the symbols of.
	deadGroups map[string]bool
}

func newFamily() family {
	return family{map[string]*thread{}, map[string]*process{}, map[int]*process{}, map[string]bool{}}
}

// track keeps the family up to date. At an exec, gdb ends the old group and makes a new one, which
// it does not report as started.
func (s *session) track(e event) {
	id := e.Str("id")
	switch e.Class {
	case "thread-group-started":
		pid := int(e.Uint("pid"))
		s.groups[id] = s.newborns[pid]
		if s.groups[id] == nil {
			s.groups[id] = s.newProcess(pid)
			s.groups[id].borrows = s.begun
		}
		delete(s.newborns, pid)
	case "thread-group-exited":
		delete(s.groups, id)
		if id != "i1" { // the catchpoints would go with it
			s.deadGroups[id] = true
		}
	case "thread-group-removed":
		delete(s.deadGroups, id)
	case "thread-created":
		s.threads[id] = &thread{id: id, group: e.Str("group-id")}
	case "thread-exited":
		if t := s.threads[id]; t != nil {
			s.observer.left(t, e.at)
			delete(s.threads, id)
		}
	case "library-loaded", "library-unloaded":
		if p := s.groups[e.Str("thread-group")]; p != nil {
			p.space = nil
		}
	}
}

func (s *session) newProcess(pid int) *process {
	p := &process{
		Process: stacks.Process{PID: pid, Name: nameOf(pid), Command: proc.Command(pid)},
		modules: map[*module.Module]bool{}, picked: map[indirectCall]int{},
	}
	s.update(func(info *stacks.Info) {
		for i, known := range info.Processes {
			if known.PID == pid {
				info.Processes[i] = p.Process
				return
			}
		}
		info.Processes = append(info.Processes, p.Process)
	})
	return p
}

// nameOf returns the name of a process or thread, or "" if it is gone.
func nameOf(id int) string {
	name, _ := os.ReadFile(proc.Path(id, "comm"))
	return strings.TrimSuffix(string(name), "\n")
}

// kernelID finds the tid in "process 41", "LWP 42" or "Thread 0x7f3c (LWP 42)".
var kernelID = regexp.MustCompile(`(?:process|LWP) (\d+)`)

// identify returns a stopped thread with its tid and process, or nil if it has been killed.
func (s *session) identify(id string) (*thread, error) {
	t := s.threads[id]
	if t == nil || t.process != nil {
		return t, nil
	}
	reply, err := s.do("-thread-info %s", id)
	listed := reply.Get("threads").Items
	if len(listed) == 0 {
		return nil, unlessRefused(err)
	}
	match := kernelID.FindStringSubmatch(listed[0].Str("target-id"))
	if match == nil {
		return nil, fmt.Errorf("identify a thread: gdb calls it %q", listed[0].Str("target-id"))
	}
	t.tid, _ = strconv.Atoi(match[1])
	if s.groups[t.group] == nil { // after an exec only the main thread is left
		s.groups[t.group] = s.newProcess(t.tid)
	}
	t.process = s.groups[t.group]
	return t, nil
}

// hostOf returns the process whose memory a stopped one runs in.
func (f *family) hostOf(p *process) *process {
	if p.borrows {
		status, _ := proc.ReadStatus(p.PID) // if it has been killed, it has no parent
		for _, parent := range f.groups {
			if parent.PID == status.Parent {
				return f.hostOf(parent)
			}
		}
	}
	return p
}

// spaceOf returns the code of a stopped thread's process.
func (s *session) spaceOf(t *thread) *module.Space {
	if t.process.space == nil {
		t.process.space = s.library.NewSpace(t.tid)
		t.process.space.Reload()
	}
	t.process.space.TID = t.tid
	return t.process.space
}

// forked takes note of a child, which gdb takes up when its parent is resumed.
func (s *session) forked(parent *thread, stop event) {
	child := s.newProcess(int(stop.Uint("newpid")))
	child.modules = maps.Clone(parent.process.modules)
	s.newborns[child.PID] = child
	child.forker = parent
	s.removeInheritedTraps(parent, child.PID)
}

// finishFork is called for each new thread. When the parent of a fork is resumed, gdb 13 leaves
// the child stopped, and later versions the parent.
func (s *session) finishFork(child *thread) error {
	p := s.groups[child.group]
	if p == nil || p.forker == nil {
		return nil
	}
	parent := p.forker
	p.forker = nil
	return errors.Join(s.resumeIdle(child.id), s.resumeIdle(parent.id))
}
