package osthread

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Proxy is an OS thread that makes system calls for another. Some calls wait in the kernel without end, and
// only a fatal signal breaks into them. A caller that leaves such a call to a proxy can give up on it.
//
// The proxy runs on the caller's CPU and outside Go's scheduler, so a call costs just two context switches.
// It lasts as long as the program, and serves one caller at a time.
type Proxy struct {
	TID int

	// request and reply are eventfds.
	request, reply int
	// raisedPriority says that the proxy has raised priority.
	raisedPriority bool
	// pinnedTo is the only CPU on which the proxy may run.
	pinnedTo uint32
	// These are here to keep them off the small stack of a nosplit caller.
	cpus, callersCPUs cpuSet
	timeout           unix.Timespec
}

// NewProxy starts a proxy that calls work with the job at each Call. work must be a nosplit function, not a
// closure or a method value. It may make raw system calls, and must neither allocate nor store a pointer.
func NewProxy(work func(job unsafe.Pointer), job unsafe.Pointer) (*Proxy, error) {
	request, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	reply, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		_ = unix.Close(request)
		return nil, err
	}
	p := &Proxy{request: request, reply: reply, pinnedTo: ^uint32(0)}
	started := make(chan int)
	go Run(func() {
		p.raisedPriority = RaisePriority() // A thread of the target may be held while the proxy works.
		started <- unix.Gettid()
		serve(p, work, job)
	})
	p.TID = <-started
	return p, nil
}

// serve never returns. To Go's runtime it is one long system call.
//
//go:nosplit
//go:norace
func serve(p *Proxy, work func(unsafe.Pointer), job unsafe.Pointer) {
	entersyscallblock()
	for {
		if !useEvent(unix.SYS_READ, p.request) {
			continue
		}
		work(job)
		useEvent(unix.SYS_WRITE, p.reply)
	}
}

// Call starts a call, and says whether it has returned within the time. If not, Wait or Finish must see its
// end before the next one.
//
//go:nosplit
//go:norace
func (p *Proxy) Call(timeout time.Duration) (returned bool) {
	var cpu uint32
	_, _, _ = syscall.RawSyscall6(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&cpu)), 0, 0, 0, 0, 0)
	if cpu != p.pinnedTo {
		p.pinnedTo = cpu
		p.cpus = cpuSet{}
		p.cpus[cpu/64%uint32(len(p.cpus))] = 1 << (cpu % 64)
		affinity(unix.SYS_SCHED_SETAFFINITY, p.TID, &p.cpus)
	}
	// The kernel would move the caller out of the way of a real-time proxy, which takes some 20 µs each time.
	pinned := p.raisedPriority && affinity(unix.SYS_SCHED_GETAFFINITY, 0, &p.callersCPUs) && affinity(unix.SYS_SCHED_SETAFFINITY, 0, &p.cpus)
	useEvent(unix.SYS_WRITE, p.request)
	returned = p.Wait(timeout)
	if pinned {
		affinity(unix.SYS_SCHED_SETAFFINITY, 0, &p.callersCPUs)
	}
	return returned
}

type cpuSet [16]uint64

//go:nosplit
//go:norace
func affinity(call uintptr, tid int, cpus *cpuSet) bool {
	_, _, errno := syscall.RawSyscall6(call, uintptr(tid), unsafe.Sizeof(*cpus), uintptr(unsafe.Pointer(cpus)), 0, 0, 0)
	return errno == 0
}

// Wait says whether the call has returned within the time, which must be less than a second. It bypasses
// Go's scheduler, so the collector may have to wait that long.
//
//go:nosplit
//go:norace
func (p *Proxy) Wait(timeout time.Duration) bool {
	p.timeout.Sec = 0
	p.timeout.Nsec = int64(timeout)
	reply := unix.PollFd{Fd: int32(p.reply), Events: unix.POLLIN}
	for {
		// The kernel leaves the time that remains in p.timeout.
		ready, _, errno := syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&reply)), 1, uintptr(unsafe.Pointer(&p.timeout)), 0, 0, 0)
		if errno != unix.EINTR {
			return ready == 1 && useEvent(unix.SYS_READ, p.reply)
		}
	}
}

// Finish waits for the call however long it takes, and lets Go's scheduler run meanwhile.
func (p *Proxy) Finish() {
	var count [8]byte
	for {
		if _, err := unix.Read(p.reply, count[:]); err == nil {
			return
		}
	}
}

// useEvent signals an eventfd with a write, or waits for it with a read.
//
//go:nosplit
//go:norace
func useEvent(call uintptr, fd int) bool {
	count := uint64(1)
	_, _, errno := syscall.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&count)), unsafe.Sizeof(count), 0, 0, 0)
	return errno == 0
}
