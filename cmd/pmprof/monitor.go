package main

import "os"

// calmMonitor sets the timer slack of Go's sysmon thread to 2 ms, where that is permitted. Each round
// wakes that thread. It would poll every 20 µs until the round is over, and preempt the sampling thread
// halfway, which together is a fifth of the cost of a round.
//
// It does not suit the gdb engine, which blocks in system calls, and needs the monitor to notice.
func calmMonitor() {
	tasks, err := os.Open("/proc/self/task")
	if err != nil {
		return
	}
	defer tasks.Close()
	// Threads are listed as they were started, and without cgo the monitor is the first that Go starts.
	if ids, _ := tasks.Readdirnames(2); len(ids) == 2 {
		_ = os.WriteFile("/proc/"+ids[1]+"/timerslack_ns", []byte("2000000"), 0)
	}
}
