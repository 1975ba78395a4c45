package goroutines

import (
	"fmt"

	"pmprof/stacks"
)

// kinds gives the kind of wait for the runtime's wait reasons. Any other reason is stacks.WaitOther.
var kinds = map[string]stacks.WaitKind{
	"sync.Mutex.Lock":     stacks.WaitLock,
	"sync.RWMutex.Lock":   stacks.WaitLock,
	"sync.RWMutex.RLock":  stacks.WaitLock,
	"sync.Cond.Wait":      stacks.WaitCondition,
	"chan receive":        stacks.WaitCondition,
	"select":              stacks.WaitCondition,
	"select (no cases)":   stacks.WaitCondition,
	"sync.WaitGroup.Wait": stacks.WaitJoin,
	"IO wait":             stacks.WaitPoll,
	"sleep":               stacks.WaitTimer,
}

type waitKey struct{ reason, semaphore uint64 }

// wait returns what the goroutine with a state, whose g is at an address, waits for.
func (r *reader) wait(s state, address uint64) *stacks.Wait {
	if s.status == runnable || s.status == preempted {
		return nil
	}
	key := waitKey{s.reason, r.semaphoreOf[address]}
	if r.waits[key] == nil {
		wait := &stacks.Wait{Kind: stacks.WaitOther, Call: r.reasonText(s.reason)}
		if kind, known := kinds[wait.Call]; known {
			wait.Kind = kind
		}
		if wait.Kind == stacks.WaitLock && key.semaphore != 0 {
			wait.Object = r.lockName(key.semaphore - semaphoreOffsets[wait.Call])
		}
		r.waits[key] = wait
	}
	return r.waits[key]
}

// semaphoreOffsets says where in its lock the semaphore of a wait lies. The second writer of a sync.RWMutex waits for the
// sync.Mutex at its start, so all waiters of one lock get the same address.
var semaphoreOffsets = map[string]uint64{"sync.Mutex.Lock": 4, "sync.RWMutex.Lock": 8, "sync.RWMutex.RLock": 12}

func (r *reader) reasonText(reason uint64) string {
	const longest = 64
	if reason >= r.reasons.count {
		return ""
	}
	text := r.read(r.program.Bias+r.reasons.address+reason*r.reasons.stride, 16)
	return string(r.read(text.word(0), min(text.word(8), longest)))
}

// lockName returns the name of a global, or else the address.
func (r *reader) lockName(address uint64) string {
	name, offset := r.program.Module.Symbol(address - r.program.Bias)
	switch {
	case name == "":
		return fmt.Sprintf("%#x", address)
	case offset == 0:
		return name
	}
	return fmt.Sprintf("%s+%#x", name, offset)
}

// semaphoreWaiters finds the semaphore that each goroutine is queued at. The runtime keeps a table of trees, with a
// node for each semaphore that has waiters, and from each node a list of its further waiters.
func (r *reader) semaphoreWaiters() map[uint64]uint64 {
	const mostTrees = 1 << 12
	var pending []uint64
	for i := range min(r.semaphores.count, mostTrees) {
		pending = append(pending, r.read(r.program.Bias+r.semaphores.address+i*r.semaphores.stride+r.tree, 8).word(0))
	}
	semaphores := map[uint64]uint64{}
	seen := map[uint64]bool{0: true}
	for len(pending) > 0 && len(seen) < maxGoroutines {
		address := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if seen[address] {
			continue
		}
		seen[address] = true
		waiter := r.read(address, r.waiter.size)
		semaphores[waiter.word(r.waiter.goroutine)] = waiter.word(r.waiter.object)
		pending = append(pending, waiter.word(r.waiter.left), waiter.word(r.waiter.right), waiter.word(r.waiter.next))
	}
	return semaphores
}
