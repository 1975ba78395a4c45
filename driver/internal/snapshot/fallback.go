package snapshot

import (
	"slices"
	"sync"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/names"
	"pmprof/driver/internal/round"
	"pmprof/stacks"
)

const (
	// maxWaiting bounds the bytes of the copies that wait for gdb, and so the wait at the end of a
	// run: gdb unwinds a few hundred stacks a second.
	maxWaiting = 64 << 20
	// maxFailures is how often in a row gdb may fail to get past a site before it is asked no more.
	maxFailures = 5
)

// fallback hands gdb the stacks that the walk could not finish.
type fallback struct {
	namer *names.Namer

	mu       sync.Mutex
	waiting  int
	failures map[*module.Site]int
}

// leave returns a trace that is gdb's stack for the copy, or else partial. stuck is where the
// walk ended.
func (f *fallback) leave(partial *names.Trace, stuck *module.Site, c *names.Copy) round.Trace {
	size := 0
	for _, region := range c.Memory {
		size += len(region.Data)
	}
	if !f.admit(stuck, size) {
		return partial
	}
	kept := &names.Copy{Registers: c.Registers, Memory: slices.Clone(c.Memory), Mappings: c.Mappings}
	for i := range kept.Memory {
		kept.Memory[i].Data = slices.Clone(kept.Memory[i].Data)
	}
	return later(sync.OnceValue(func() *stacks.Stack {
		var stack *stacks.Stack
		if f.admit(stuck, 0) {
			stack = f.namer.Unwind(kept)
		}
		if f.settle(stuck, size, stack != nil); stack == nil {
			return partial.Stack()
		}
		return stack
	}))
}

func (f *fallback) admit(stuck *module.Site, size int) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failures[stuck] >= maxFailures || f.waiting+size > maxWaiting {
		return false
	}
	f.waiting += size
	return true
}

func (f *fallback) settle(stuck *module.Site, size int, finished bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failures == nil {
		f.failures = map[*module.Site]int{}
	}
	f.waiting -= size
	if f.failures[stuck]++; finished {
		delete(f.failures, stuck)
	}
}

// later is a trace that is worked out when it is first needed.
type later func() *stacks.Stack

func (l later) Stack() *stacks.Stack { return l() }
