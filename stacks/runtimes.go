package stacks

import (
	"strconv"
	"strings"
)

// Python is the Language of a Python function.
const Python = "python"

// GIL is the Object of a wait for Python's global interpreter lock.
const GIL = "GIL"

// SimpleQueuePrefix starts the names of the C functions of Python's queue.SimpleQueue. Only they tell an idle worker from
// a thread that waits for a lock, so they do not count as the interpreter's own even where they are linked into it.
const SimpleQueuePrefix = "_queue_SimpleQueue_"

const goroutinePrefix = "goroutine "

// Goroutine returns the Thread for the samples of a goroutine that is on no thread of a process. It has no TID, and a name
// such as "goroutine 18". The Call of its Wait is the reason that Go's runtime gives, such as "chan receive".
func Goroutine(process Thread, id uint64) *Thread {
	process.TID = 0
	process.Name = goroutinePrefix + strconv.FormatUint(id, 10)
	return &process
}

// GoroutineID returns the id of the goroutine that a Thread stands for, or 0 for a real thread.
func (t *Thread) GoroutineID() uint64 {
	number, found := strings.CutPrefix(t.Name, goroutinePrefix)
	if !found || t.TID != 0 {
		return 0
	}
	id, _ := strconv.ParseUint(number, 10, 64)
	return id
}
