package waits

import (
	"fmt"
	"path"
	"regexp"
	"time"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/stacks"
	"pmprof/stacks/linkname"
	"pmprof/stacks/waiting"
)

// lockKey is a futex word in a process.
type lockKey struct {
	process *Process
	address uint64
}

// examineFutex is the first follow of a futex. It comes at the end of the round, because only by then has the
// engine read the process's mappings.
func (s *Sleep) examineFutex() bool {
	var w window
	s.process.read(s.thread.TID, s.at.Args[0]-windowBefore, w[:])
	call := newFutexCall(&s.at.Syscall, &w, s.process.mappings())
	s.futex = &call.futex
	s.canEnd = call.timed
	described := false
	s.follow = func() bool {
		id := s.readOwner()
		if !described {
			if callerReady, holderReady := s.hasSymbols(call.caller), s.hasSymbols(call.holder); !callerReady || !holderReady {
				return true
			}
			call.describe(&s.next)
			described = true
		}
		if call.owner == nil {
			return false
		}
		s.setOwner(s.futexOwner(id))
		return true
	}
	return s.follow()
}

// futexOwner returns the live thread that an id from the sleep's futex stands for.
func (s *Sleep) futexOwner(id int) owner {
	q := ownerQuestion{process: s.process, innerID: id}
	if s.futex.shared {
		q.sharedLock = s.futex.address
	}
	return s.threadOwner(q)
}

// WasGranted says that the sleep was for a lock which its thread held at the start of this round.
func (s *Sleep) WasGranted() bool {
	if s == nil || s.futex == nil {
		return false
	}
	id := s.process.tracker.earlierOwners[lockKey{s.process, s.futex.address}]
	return s.futexOwner(id).id == s.thread.TID
}

// readOwner returns the id that the futex's memory holds in this round, or 0.
func (s *Sleep) readOwner() int {
	f := s.futex
	if f.owner == nil {
		return 0
	}
	tracker, key := s.process.tracker, lockKey{s.process, f.address}
	id, known := tracker.lockOwners[key]
	if !known {
		var w window
		s.process.read(s.thread.TID, f.address-windowBefore, w[:])
		id = int(f.owner(&w))
		remember(&tracker.lockOwners, key, id)
	}
	return id
}

// symbolsQuestion has a module's symbol tables read, which takes long for a large program.
type symbolsQuestion struct{ module *module.Module }

func (q symbolsQuestion) answer(*survey) any {
	q.module.Symbol(0)
	return nil
}

func (s *Sleep) hasSymbols(m *module.Mapping) bool {
	if m == nil || m.Module.HasReadSymbols() {
		return true
	}
	s.process.tracker.surveyor.ask(symbolsQuestion{m.Module}, time.Time{})
	return false
}

// futexCall is a futex, and where the call and the word are.
type futexCall struct {
	futex
	pc uint64
	// caller is a mapping of the module that made the call, and holder one of the module whose data has the word.
	// Either may be nil.
	caller, holder *module.Mapping
	library        string
}

func newFutexCall(call *proc.Syscall, w *window, mappings []*module.Mapping) *futexCall {
	c := &futexCall{pc: call.PC, caller: moduleAt(mappings, call.PC)}
	if c.caller != nil {
		c.library = path.Base(c.caller.Module.Path)
	}
	c.futex = recognise(call, w, c.library)
	c.holder = moduleAt(mappings, c.address)
	return c
}

// moduleAt returns a mapping of the module whose code or data has an address, or nil.
func moduleAt(mappings []*module.Mapping, address uint64) *module.Mapping {
	for _, m := range mappings {
		if m.Module != nil && m.Module.Start <= address-m.Bias && address-m.Bias < m.Module.End {
			return m
		}
	}
	return nil
}

// libcFunction matches the functions in which a static glibc or musl calls futex.
var libcFunction = regexp.MustCompile(`^_+(GI_+)?(lll_|futex_|pthread_|new_sem_|cp_|syscall_c|internal_syscall_cancel|timedwait|wait$|lock$)|^pthread_|^sccp$`)

// byLibc says whether the call is libc's own. Other code calls futex for locks of its own design, whose memory
// may look like anything.
func (c *futexCall) byLibc() bool {
	if c.caller == nil {
		return false
	}
	function, _ := c.caller.Module.Symbol(c.pc - 1 - c.caller.Bias)
	if waiting.IsLibc(c.library) {
		return function != "syscall"
	}
	return function == "" || libcFunction.MatchString(function)
}

// describe sets a wait's kind and object. It may read symbol tables.
func (c *futexCall) describe(wait *stacks.Wait) {
	if !c.kernelOwned && !c.byLibc() {
		c.futex = futex{address: c.address, kind: stacks.WaitOther}
	}
	wait.Kind = c.kind
	if !c.nameless {
		wait.Object = c.object()
	}
}

// object returns the symbol of the lock or condition, with an offset if that is a part of something larger.
// Without a symbol it returns the address.
func (c *futexCall) object() string {
	if c.holder != nil {
		// Going by the word itself, the symbol is right even if the start of the object was misjudged.
		symbol, offset := c.holder.Module.Symbol(c.address - c.holder.Bias)
		symbol = linkname.Demangle(symbol)
		if offset > c.before {
			return fmt.Sprintf("%s+%d", symbol, offset-c.before)
		}
		if symbol != "" {
			return symbol
		}
	}
	return fmt.Sprintf("%#x", c.address-c.before)
}
