package bpf

// This file has the structures that the programs and pmprof share.

import (
	"bytes"
	"unsafe"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// maxKernelFrames is how many of the kernel's frames a sample holds, from the leaf on.
const maxKernelFrames = 64

// header starts each record in the ring of samples.
type header struct {
	// Time is that of CLOCK_MONOTONIC, in nanoseconds. With ReporterCPU it tells one sample's records from another's.
	Time uint64
	// ReporterCPU is the CPU on which the program ran.
	ReporterCPU uint32
	isChunk     uint32
}

// Task is a thread as the kernel has it.
type Task struct {
	header
	// PID and TID are the ids in pmprof's pid namespace, whose depth is Level.
	PID, TID, HostPID, HostTID uint32
	Level                      uint32

	flags, state, exitState, onCPU uint32
	// cpu is the one that it runs on, waits for, or last ran on.
	cpu  uint32
	Runs proc.Runs
	// Voluntary counts the times that it went to sleep.
	Voluntary uint64
	// queued is when it began to wait for a CPU, or 0, and reporterArrived is when pmprof got the CPU that it
	// has. Both are by the scheduler's clock.
	queued, reporterArrived uint64

	name [16]byte
	// Context is stale for a thread that is on a CPU, unless a clock has reported it.
	Context arch.Context
	// kernelBytes is the size of the part of kernel that is filled. The rest is not reported.
	kernelBytes uint64
	kernel      [maxKernelFrames]uint64
}

// taskSize is the size of a Task without its kernel frames.
const taskSize = int(unsafe.Offsetof(Task{}.kernel))

// parseTask returns the Task at the start of data, and its size.
func parseTask(data []byte, into *Task) (size int, ok bool) {
	if len(data) < taskSize {
		return 0, false
	}
	room := unsafe.Slice((*byte)(unsafe.Pointer(into)), unsafe.Sizeof(*into))
	copy(room[:taskSize], data)
	size = taskSize + int(min(into.kernelBytes, 8*maxKernelFrames))
	if len(data) < size {
		return 0, false
	}
	copy(room[taskSize:], data[taskSize:size])
	return size, true
}

// Name returns the thread's name. It points into the task.
func (t *Task) Name() []byte {
	name, _, _ := bytes.Cut(t.name[:], []byte{0})
	return name
}

// KernelFrames returns a copy of the addresses, leaf first. An iterator gives them only the first time
// that it finds a thread off its CPU after each run.
func (t *Task) KernelFrames() []uint64 { return append([]uint64(nil), t.kernel[:t.kernelBytes/8]...) }

// Syscall returns where the thread has left its user code.
func (t *Task) Syscall() proc.Syscall {
	registers := t.Context.Registers()
	call, arguments := arch.Host.SystemCall(&t.Context)
	return proc.Syscall{Call: call, Args: arguments, SP: registers.SP(), PC: registers.PC()}
}

// IsIOWorker says that io_uring has started the thread, so that it has no stack in the process.
func (t *Task) IsIOWorker() bool { return t.flags&proc.IOWorkerFlag != 0 }

// IsExiting says that the thread has begun to exit, and will run none of the process's code any more.
func (t *Task) IsExiting() bool {
	const exiting = 0x4
	return t.flags&exiting != 0 || t.exitState != 0
}

// Activity returns the thread's state.
func (t *Task) Activity() stacks.Activity {
	const (
		interruptible, uninterruptible, stopped, traced = 0x1, 0x2, 0x4, 0x8
		idle, spinLock, frozen                          = 0x400, 0x1000, 0x8000
	)
	switch {
	case t.onCPU != 0:
		return stacks.OnCPU
	case t.state&(stopped|traced|frozen) != 0:
		return stacks.Stopped
	case t.state&(interruptible|idle) != 0:
		return stacks.Sleeping
	case t.state&(uninterruptible|spinLock) != 0:
		return stacks.Uninterruptible
	case t.queued == 0: // It has been chosen, and is being switched to.
		return stacks.OnCPU
	}
	return stacks.Runnable
}

// ActivityBeforeUs is Activity as it was just before pmprof woke. A thread that has waited for our own CPU
// from the very moment that we took it was running there, and one that came later was still asleep.
func (t *Task) ActivityBeforeUs() stacks.Activity {
	now := t.Activity()
	switch {
	case now != stacks.Runnable || t.cpu != t.ReporterCPU || t.queued < t.reporterArrived:
		return now
	case t.queued == t.reporterArrived:
		return stacks.OnCPU
	}
	return stacks.Sleeping
}

// Delay returns all the time that the thread has waited for a CPU, with the wait that is not over yet.
func (t *Task) Delay() uint64 {
	if t.queued != 0 && t.queued < t.reporterArrived && t.Activity() == stacks.Runnable {
		return t.Runs.Delay + t.reporterArrived - t.queued
	}
	return t.Runs.Delay
}

// chunkSize is the unit in which stacks are copied. It divides every page, and leaves scratch small enough for kmalloc.
const chunkSize = 2048

// chunk is a part of a stack. A sample's chunks come before its Task.
type chunk struct {
	header
	address uint64
	data    [chunkSize]byte
}

// scratch is where a program puts its records together, since its own stack has only 512 bytes.
type scratch struct {
	chunk chunk
	task  Task
}

// iteratorScratch is the key of the iterator's scratch. Those of the clocks are their CPUs.
const iteratorScratch = -1

// The values of the map of members.
const (
	notSampled = iota
	sampled
)

// plan is a thread's walk.Extent for the clocks. The stack is copied up to top if that lies within reach,
// and otherwise for window bytes.
type plan struct {
	top, reach, window uint64
	others             [walk.MaxOthers]struct{ address, size uint64 }
}

// wakeSlots is the number of flags that tell of wakeups. Threads whose ids agree in their low bits share one.
const wakeSlots = 1 << 16

// shared is the memory that the programs and pmprof both map.
type shared struct {
	// lost counts the samples that did not fit into the ring.
	lost  uint64
	woken [wakeSlots]byte
}
