package proc

import (
	"bytes"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

// IOWorkerFlag is the kernel's PF_IO_WORKER, from Linux 5.10 on.
const IOWorkerFlag = 0x10

var kernelRelease = sync.OnceValue(func() string {
	var name unix.Utsname
	_ = unix.Uname(&name)
	return unix.ByteSliceToString(name.Release[:])
})

// marksIOWorker reads a thread's flags. Before Linux 5.10, io_uring put no threads into a process, and the same bit
// could be PF_VCPU, which a thread has while it runs a guest's code.
func marksIOWorker(flags uint64, release string) bool {
	var major, minor int
	_, _ = fmt.Sscanf(release, "%d.%d", &major, &minor)
	return flags&IOWorkerFlag != 0 && (major > 5 || major == 5 && minor >= 10)
}

// IsIOWorker says whether io_uring started the thread. Such a thread runs only the kernel's code, so
// it has no stack in the process, and a stop would cancel the request that it works on.
func (t *Thread) IsIOWorker() bool {
	const flagsField = 6
	var buffer [192]byte
	text, _ := t.stat(buffer[:])
	return marksIOWorker(numberAt(bytes.Fields(text), flagsField), kernelRelease())
}

// HasIOWorkers says whether io_uring has started any thread in a process.
func HasIOWorkers(pid int) bool {
	process, err := Open(pid)
	if err != nil {
		return false
	}
	defer process.Close()
	for _, tid := range process.Threads() {
		if process.Thread(tid).IsIOWorker() {
			return true
		}
	}
	return false
}
