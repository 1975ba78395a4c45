package proc

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/arch"
)

// The pages of ReadPages have this size on every machine, and as many fit in one request.
const (
	listedPageSize = 4096
	maxListedPages = chunkSize / listedPageSize
)

// ReadPages implements readplan.PageSource, under the same conditions as Read. A nil Memory copies nothing.
func (m *Memory) ReadPages(addresses []uint64, into []byte) (copied uint32) {
	if m == nil {
		return 0
	}
	r := claimReader(m.TID)
	if r == nil {
		return 0
	}
	r.request = request{source: listedPages, tid: m.TID, fd: m.pagemap, size: copy(r.listed[:], addresses)}
	if !r.Call(checkPeriod) && !r.awaitSlow(m.TID) {
		return 0
	}
	copy(into, r.data[:r.request.size*listedPageSize])
	copied = uint32(r.length)
	r.release()
	return copied
}

// copyListed runs on a proxy. It returns a bit for each page that it has copied.
//
//go:nosplit
//go:norace
func (r *reader) copyListed() (copied int) {
	count := 0
	for i, address := range r.listed[:r.request.size] {
		if pread(r.request.fd, unsafe.Pointer(&r.entries), 8, 8*(address/arch.PageSize)) == 8 && isReadable(r.entries[0]) {
			r.local[count] = [2]uintptr{uintptr(unsafe.Pointer(&r.data[i*listedPageSize])), listedPageSize}
			r.remote[count] = [2]uintptr{uintptr(address), listedPageSize}
			copied |= 1 << i
			count++
		}
	}
	n, _, _ := syscall.RawSyscall6(unix.SYS_PROCESS_VM_READV, uintptr(r.request.tid),
		uintptr(unsafe.Pointer(&r.local)), uintptr(count), uintptr(unsafe.Pointer(&r.remote)), uintptr(count), 0)
	if int(n) != count*listedPageSize {
		return 0
	}
	return copied
}
