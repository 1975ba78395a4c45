package proc

import (
	"bytes"
	"strconv"
)

// IO is what a thread has moved with the calls like read and write. The kernel adds a call when it returns, and
// does not count those like send and recv. It is zero on a kernel without CONFIG_TASK_IO_ACCOUNTING.
type IO struct {
	Read, Written, Reads, Writes uint64
	// ToDisk is the part of Written that has made pages of files dirty.
	ToDisk uint64
}

// IO reads the thread's file io, which has lines such as "rchar: 6976".
func (t *Thread) IO() IO {
	var buffer [256]byte
	text, _ := t.read("io", &t.io, buffer[:])
	fields := bytes.Fields(text)
	line := func(n int) uint64 { return numberAt(fields, 2*n+1) }
	return IO{Read: line(0), Written: line(1), Reads: line(2), Writes: line(3), ToDisk: line(5)}
}

// Ticks returns the hundredths of a second that the thread has run in its own code, and in the kernel.
func (t *Thread) Ticks() (user, system uint64) {
	const userField = 11
	var buffer [320]byte
	text, _ := t.stat(buffer[:])
	fields := bytes.Fields(text)
	return numberAt(fields, userField), numberAt(fields, userField+1)
}

// numberAt returns 0 for a field that is missing.
func numberAt(fields [][]byte, index int) uint64 {
	if index >= len(fields) {
		return 0
	}
	number, _ := strconv.ParseUint(string(fields[index]), 10, 64)
	return number
}
