// Package osthread provides the thread of the operating system on which rounds are taken: one that
// wakes on time, and that can be ended.
package osthread

import (
	"os"
	"runtime"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Run runs work on an OS thread of its own, and returns once that thread is gone. All
// ptrace calls for a tracee must come from one thread, and ending that thread is the only way to
// let go of a tracee that will not stop.
func Run(work func()) {
	done := make(chan int)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() { // The main thread cannot end, so it is kept occupied while another does the work.
			Run(work)
			runtime.UnlockOSThread()
			done <- 0
			return
		}
		work()
		done <- unix.Gettid()
	}()
	task := "/proc/self/task/" + strconv.Itoa(<-done)
	for unix.Access(task, unix.F_OK) == nil {
		time.Sleep(100 * time.Microsecond)
	}
}

// RaisePriority makes the calling thread run as soon as it wakes, and says whether that was
// permitted. A sampler that waits its turn gets the CPU mostly when the thread before it has gone
// to sleep, and so sees too little of that thread's running.
func RaisePriority() bool {
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0)
	attr := unix.SchedAttr{Flags: unix.SCHED_FLAG_RESET_ON_FORK}
	// Go's runtime sometimes spins until another of its threads has run. At real-time priority,
	// that takes a second CPU.
	if runtime.NumCPU() > 1 {
		realTime := attr
		realTime.Policy = unix.SCHED_FIFO
		realTime.Priority = 1
		if unix.SchedSetAttr(0, &realTime, 0) == nil {
			return true
		}
	}
	// From Linux 6.12, the thread with the shorter time slice goes first, and anyone may ask for one.
	attr.Runtime = uint64(300 * time.Microsecond)
	attr.Nice = -20
	if unix.SchedSetAttr(0, &attr, 0) == nil {
		return true
	}
	if current, err := unix.SchedGetAttr(0, 0); err == nil {
		attr.Policy = current.Policy
		attr.Nice = current.Nice
		_ = unix.SchedSetAttr(0, &attr, 0)
	}
	return false
}

// LowerNice gives the calling thread a larger share of a crowded CPU, if that is permitted. Unlike RaisePriority, it
// never keeps another thread from running.
func LowerNice() {
	_ = unix.SchedSetAttr(0, &unix.SchedAttr{Flags: unix.SCHED_FLAG_RESET_ON_FORK, Nice: -15}, 0)
}

// MoveOn moves the calling thread to another CPU, if it may use one. A real-time thread wakes where it
// last ran, even when that CPU is busy and others are idle.
func MoveOn() {
	var allowed unix.CPUSet
	var cpu uint32
	_, _, errno := unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&cpu)), 0, 0)
	if errno != 0 || unix.SchedGetaffinity(0, &allowed) != nil {
		return
	}
	others := allowed
	others.Clear(int(cpu))
	if unix.SchedSetaffinity(0, &others) == nil {
		_ = unix.SchedSetaffinity(0, &allowed)
	}
}

// CPUTime returns the CPU time that the calling thread has used.
func CPUTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &used)
	return time.Duration(used.Nano())
}
