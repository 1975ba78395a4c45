// Package waiting tells what the waits in a round mean: which threads are idle and which are blocked,
// and who holds up whom. Reports, top and Lua rules all ask it, so that they agree.
package waiting

import (
	"strings"

	"pmprof/stacks"
)

// Class says whether a thread works, is held up or is idle.
type Class uint8

// The classes of a sample.
const (
	// Working is running, or not known to wait.
	Working Class = iota
	// Locked is waiting or spinning for a lock. That includes a wait on a condition in the middle of
	// a request, since databases build their own locks from conditions.
	Locked
	// Blocked is any other wait in the middle of work, such as for a disk or a full pipe.
	Blocked
	// Waiting is a wait that is not recognised.
	Waiting
	// Idle is a wait that is known to be a wait for work.
	Idle
)

func (c Class) String() string {
	return [...]string{"working", "locked", "blocked", "waiting", "idle"}[c]
}

// maxRemembered bounds each of a Classifier's caches.
const maxRemembered = 1 << 16

// Classifier gives samples their Class, from their wait and the functions on their stack. Its zero
// value is ready; one goroutine uses it at a time.
type Classifier struct {
	roles    stacks.Cache[*stacks.Frame, role]
	evidence stacks.Cache[*stacks.Stack, evidence]
	refined  stacks.Cache[stacks.Wait, *stacks.Wait]
}

// evidence is what the functions on a stack tell.
type evidence struct {
	inLock, inRequest, awaitsResult bool
	// innermost is the role of the last function that is no wrapper.
	innermost role
	python    pythonEvidence
	// parked says that Java code has called LockSupport.park, which serves for locks, futures and idle pools alike.
	parked bool
	// kernelThread says that the thread belongs to no program. Such a thread sleeps uninterruptibly while it works.
	kernelThread bool
}

// Class classifies a sample by its whole stack, so that no filter or rule changes the answer.
func (c *Classifier) Class(s *stacks.Sample) Class {
	class, wait := c.classByFunctions(s), s.Wait
	switch {
	case class == Working:
	case wait != nil && wait.Kind == stacks.WaitFrozen:
		return Blocked
	case class != Idle:
	case wait != nil && wait.Awaits.IsBlocked():
		return Blocked
	case s.Holding, wait != nil && wait.Awaits == stacks.AwaitsUnknown, c.evidenceOf(s.WholeStack()).parked:
		return Waiting
	}
	return class
}

// classByFunctions goes by the kind of the wait and the functions on the stack.
func (c *Classifier) classByFunctions(s *stacks.Sample) Class {
	stack, wait := c.evidenceOf(s.WholeStack()), s.Wait
	if stack.inLock || wait != nil && wait.Kind == stacks.WaitLock {
		return Locked
	}
	onCondition := stack.innermost == awaitsCondition
	forWork := onCondition || stack.innermost == awaitsEvent || stack.innermost == readsInput
	if s.State() == stacks.Running || s.State() == stacks.Unknown && wait == nil && !forWork {
		return Working
	}
	if class, known := stack.python.class(wait); known {
		return class
	}
	if wait != nil {
		onCondition = onCondition || wait.Kind == stacks.WaitCondition || wait.Call == "futex" && wait.Kind == stacks.WaitOther
		forWork = mayBeForWork(wait, forWork)
	}
	switch {
	case stack.awaitsResult:
		return Blocked
	case stack.inRequest && onCondition:
		return Locked
	case stack.inRequest, s.Activity == stacks.Uninterruptible, wait != nil && wait.Deadlocked:
		return Blocked
	case forWork, stack.kernelThread:
		return Idle
	case wait != nil && wait.Kind != stacks.WaitOther:
		return Blocked
	}
	return Waiting
}

// mayBeForWork says whether idle threads wait like this. byName is what the innermost function suggests.
func mayBeForWork(wait *stacks.Wait, byName bool) bool {
	switch wait.Kind {
	case stacks.WaitCondition, stacks.WaitJoin, stacks.WaitChild, stacks.WaitPoll, stacks.WaitTimer, stacks.WaitSignal:
		return true
	case stacks.WaitPipe, stacks.WaitSocket:
		return IsRead(wait.Call)
	case stacks.WaitFile:
		return IsRead(wait.Call) && strings.HasPrefix(wait.Object, "/dev/") // a terminal, most often
	case stacks.WaitOther:
		return byName || IsRead(wait.Call) && wait.Object != "" // such as an eventfd
	}
	return false
}

// IsRead says whether a system call waits for input.
func IsRead(call string) bool {
	switch call {
	case "read", "readv", "recvfrom", "recvmsg", "recvmmsg", "accept", "accept4":
		return true
	}
	return false
}

// LockCall returns the index of the outermost frame that takes a lock, or -1. What a signal handler
// interrupted does not count.
func (c *Classifier) LockCall(frames []*stacks.Frame) int {
	found := -1
	for i, f := range frames {
		switch role := c.role(f); {
		case role == hidesCallers:
			found = -1
		case role == takesLock && found < 0:
			found = i
		}
	}
	return found
}

func (c *Classifier) evidenceOf(stack *stacks.Stack) evidence {
	if e, known := c.evidence[stack]; known {
		return e
	}
	var e evidence
	var caller *stacks.Frame
	for _, f := range stack.Frames() {
		e.parked = e.parked || parksJavaThread(caller, f)
		caller = f
		e.python.add(f)
		e.kernelThread = e.kernelThread || f.Name == stacks.KernelThread
		role := c.role(f)
		switch role {
		case wrapper:
			continue
		case hidesCallers:
			e = evidence{}
		case takesLock:
			e.inLock = true
		case servesRequest:
			e.inRequest = true
		case awaitsResult:
			e.awaitsResult = true
		}
		e.innermost = role
	}
	c.evidence.Put(stack, e, maxRemembered)
	return e
}

func (c *Classifier) role(f *stacks.Frame) role {
	return c.roles.Load(f, roleOf, maxRemembered)
}

// Apply corrects the kind of each futex wait by the functions on its stack.
// The engines cannot tell Rust's mutex from its condition variable, nor see that Python's lock is built
// from a semaphore.
func (c *Classifier) Apply(round *stacks.Round) {
	for i := range round.Samples {
		s := &round.Samples[i]
		if s.Wait == nil || s.Wait.Call != "futex" || s.Wait.Kind != stacks.WaitOther && s.Wait.Kind != stacks.WaitCondition {
			continue
		}
		switch stack := c.evidenceOf(s.Stack); {
		case stack.python.kind(s.Wait) != "":
			s.Wait = c.withKind(s.Wait, stack.python.kind(s.Wait))
		case stack.inLock:
			s.Wait = c.withKind(s.Wait, stacks.WaitLock)
		case stack.innermost == awaitsCondition && s.Wait.Kind == stacks.WaitOther:
			s.Wait = c.withKind(s.Wait, stacks.WaitCondition)
		}
	}
}

// withKind returns the same pointer in every round, which keeps the caches of later stages small.
func (c *Classifier) withKind(wait *stacks.Wait, kind stacks.WaitKind) *stacks.Wait {
	changed := *wait
	changed.Kind = kind
	return c.refined.Load(changed, func(w stacks.Wait) *stacks.Wait { return &w }, maxRemembered)
}
