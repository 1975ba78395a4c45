// Package rounds carries what the engines have read from the sampling goroutine to the one that has it
// named, and there puts whole rounds together. Only what changed is carried, so sleeping threads cost nothing.
package rounds

import (
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// Result is what was read of a thread. With neither Addresses nor Named there is no sample, as when the
// thread ended first.
type Result struct {
	Addresses *walk.Addresses
	// Named takes the place of Addresses for a stack that an attached gdb has read. It is leaf first too.
	Named []stacks.Frame
	// Kernel holds the addresses of the kernel's frames, leaf first. KernelOffCPU says that they were copied as the
	// thread resumed, and so begin with the scheduler's. KernelNamed takes their place if they come from /proc.
	Kernel       []uint64
	KernelOffCPU bool
	KernelNamed  []stacks.Frame
	// Captured is nil in a run without captures.
	Captured Captured
	// Interpreter is the path of the module whose interpreter runs some of the frames, or "".
	Interpreter string
	GIL         GILRole
}

// Captured is the captured values of a sample, which may still need gdb.
type Captured interface {
	// Finish returns the values by name. The goroutine that names the frames calls it, since it may wait for gdb.
	Finish() map[string]string
	// Size returns about how many bytes are kept in memory until then.
	Size() int
}

// Reading is one reading of a thread's stack, which may still be under way. It is the thread's sample in
// every round until it is replaced. So a thread that is slow to stop gets that stack in each round that
// passed meanwhile.
type Reading struct {
	done   chan struct{}
	result Result
	// named belongs to the goroutine that puts the rounds together.
	named *namedResult
}

// Pending returns a reading that is still under way.
func Pending() *Reading { return &Reading{done: make(chan struct{})} }

var alreadyDone = func() chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()

// Finished returns a reading that has its result.
func Finished(result Result) *Reading { return &Reading{done: alreadyDone, result: result} }

// Finish gives a pending reading its result, unless it has one. Only one goroutine may call it.
func (r *Reading) Finish(result Result) {
	if !r.IsFinished() {
		r.result = result
		close(r.done)
	}
}

// Done is closed once the reading is finished.
func (r *Reading) Done() <-chan struct{} { return r.done }

// IsFinished says whether the reading has its result.
func (r *Reading) IsFinished() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// IsEmpty says that the reading is finished, and has no sample.
func (r *Reading) IsEmpty() bool {
	return r.IsFinished() && r.result.Addresses == nil && r.result.Named == nil
}

// IsLost says that the reading stands for a copy that did not arrive.
func (r *Reading) IsLost() bool { return r.IsFinished() && r.result.Addresses == walk.Lost }

// Change says how a thread differs from the round before. Without a Reading, it leaves the rounds.
type Change struct {
	// Key is the same in all changes of one thread, and never that of another.
	Key      int
	Thread   *stacks.Thread
	Activity stacks.Activity
	Wait     *stacks.Wait
	Reading  *Reading
}

// size returns about how many bytes the change keeps in memory.
func (c *Change) size() int {
	const overhead = 256
	if c.Reading != nil && c.Reading.IsFinished() && c.Reading.result.Addresses != nil {
		result := &c.Reading.result
		size := overhead + result.Addresses.Size() + 8*len(result.Kernel)
		if result.Captured != nil {
			size += result.Captured.Size()
		}
		return size
	}
	return overhead
}

// Caller returns the site that called the innermost function, or nil if that is not known yet or at all.
func (r *Reading) Caller() *module.Site {
	if !r.IsFinished() || r.result.Addresses == nil || len(r.result.Addresses.Sites) < 2 {
		return nil
	}
	return r.result.Addresses.Sites[1]
}
