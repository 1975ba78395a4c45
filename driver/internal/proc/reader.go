package proc

// The functions of this file may run while a thread of the process is held, or on a proxy. So they are nosplit
// and make raw system calls. locked.go tells why reads go through a proxy.

import (
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/osthread"
)

// chunkSize is the most that one request reads.
const chunkSize = 128 << 10

// source is what a request reads.
type source uint8

const (
	// procFile is the open file fd, from the offset at.
	procFile source = iota
	// anyPages is the process's memory, from the address at.
	anyPages
	// presentPages is the same, but only the pages that the pagemap fd shows in memory or in swap.
	presentPages
	// listedPages is the same for the first size pages of the reader's list. The length is then a bit for each.
	listedPages
)

// request is a read that takes the lock of the address space of the thread tid.
type request struct {
	source  source
	tid, fd int
	at      uint64
	size    int
}

// read returns how many bytes it got, or -1 if the process does not answer.
//
//go:nosplit
//go:norace
func (q request) read(into []byte) int {
	r := claimReader(q.tid)
	if r == nil {
		return -1
	}
	r.request = q
	r.request.size = min(len(into), chunkSize)
	if !r.Call(checkPeriod) && !r.awaitSlow(q.tid) {
		return -1
	}
	length := copy(into, r.data[:r.length])
	r.release()
	return length
}

// reader is a proxy with buffers of its own, because a read that we gave up on may fill them at any later time.
type reader struct {
	*osthread.Proxy
	busy atomic.Bool
	next *reader

	request request
	length  int
	data    [chunkSize]byte
	// entries is room for those of pagemap.
	entries [chunkSize/4096 + 1]uint64
	// listed has the addresses for listedPages, and local and remote are room for their iovecs.
	listed        [maxListedPages]uint64
	local, remote [maxListedPages][2]uintptr
}

// readers is the head of a list that only grows.
var readers atomic.Pointer[reader]

// claimReader returns a reader for the process that has the thread, or nil if that must be left alone.
//
//go:nosplit
//go:norace
func claimReader(tid int) *reader {
	if hung.count.Load() != 0 {
		if locks, pages := hungReads(tid); locks > 0 || pages >= maxHungPages {
			return nil
		}
	}
	for r := readers.Load(); r != nil; r = r.next {
		if r.busy.CompareAndSwap(false, true) {
			return r
		}
	}
	return newReader()
}

// newReader returns a busy reader, or nil if pmprof is out of descriptors.
func newReader() *reader {
	r := new(reader)
	r.busy.Store(true)
	var err error
	if r.Proxy, err = osthread.NewProxy(serveRequest, unsafe.Pointer(r)); err != nil {
		return nil
	}
	for {
		r.next = readers.Load()
		if readers.CompareAndSwap(r.next, r) {
			return r
		}
	}
}

//go:nosplit
//go:norace
func (r *reader) release() { r.busy.Store(false) }

// serveRequest runs on a reader's proxy.
//
//go:nosplit
//go:norace
//go:nocheckptr
func serveRequest(job unsafe.Pointer) {
	r := (*reader)(job)
	switch q := &r.request; q.source {
	case procFile:
		r.length = pread(q.fd, unsafe.Pointer(&r.data), q.size, q.at)
	case anyPages:
		r.length = copyMemory(q.tid, q.at, r.data[:q.size])
	case presentPages:
		r.length = r.copyPresent(r.data[:q.size])
	case listedPages:
		r.length = r.copyListed()
	}
}

//go:nosplit
//go:norace
func pread(fd int, into unsafe.Pointer, size int, offset uint64) int {
	n, _, _ := syscall.RawSyscall6(unix.SYS_PREAD64, uintptr(fd), uintptr(into), uintptr(size), uintptr(offset), 0, 0)
	return max(int(n), 0)
}

//go:nosplit
//go:norace
func copyMemory(tid int, address uint64, into []byte) int {
	local := [2]uintptr{uintptr(unsafe.Pointer(unsafe.SliceData(into))), uintptr(len(into))}
	remote := [2]uintptr{uintptr(address), uintptr(len(into))}
	n, _, _ := syscall.RawSyscall6(unix.SYS_PROCESS_VM_READV, uintptr(tid), uintptr(unsafe.Pointer(&local)), 1, uintptr(unsafe.Pointer(&remote)), 1, 0)
	return max(int(n), 0)
}
