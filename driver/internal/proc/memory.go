package proc

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/arch"
)

// ReadMemory copies from the process that has the thread, and returns how many bytes it got before
// the first that cannot be read. It waits for a page that must be fetched from a file or by userfaultfd,
// perhaps for ever. Use a Memory while a thread is held, or for an address that may be anything.
func ReadMemory(tid int, address uint64, into []byte) int {
	if len(into) == 0 {
		return 0
	}
	local := unix.Iovec{Base: &into[0]}
	local.SetLen(len(into))
	n, _ := unix.ProcessVMReadv(tid, []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(into)}}, 0)
	return max(n, 0)
}

// Memory reads only the pages that a process has in memory or in swap, and so never waits for the process
// or for a file system. That is all of a stack that a walk needs, since the thread has written it.
type Memory struct {
	// TID is a live thread of the process.
	TID int
	// pagemap is the descriptor of the file that has an entry for each page, or -1.
	pagemap int
}

// The bits of an entry in pagemap. A page that userfaultfd protects can pass for swapped, and would fault.
const (
	pagePresent   = 1 << 63
	pageSwapped   = 1 << 62
	pageProtected = 1 << 57
)

// NewMemory returns the memory of the process that has the thread. It reads nothing until Reopen.
func NewMemory(tid int) *Memory { return &Memory{TID: tid, pagemap: -1} }

// Reopen must be called when the process may have run exec, which gives it another page table.
func (m *Memory) Reopen() {
	fd, err := unix.Open(Path(m.TID, "pagemap"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	switch {
	case err != nil:
	case m.pagemap < 0:
		m.pagemap = fd
	default: // The number stays the same, because another goroutine may be in Read.
		_ = unix.Dup3(fd, m.pagemap, unix.O_CLOEXEC)
		_ = unix.Close(fd)
	}
}

// Close frees the descriptor.
func (m *Memory) Close() { closeKept(&m.pagemap) }

// Read copies memory, and returns the length up to the end of the last page that it could read. Missing
// pages before that one read as zeros, which is what the untouched pages of a large frame hold. It allocates
// nothing and bypasses Go's scheduler, so it may run while a thread is held.
//
//go:nosplit
//go:norace
func (m *Memory) Read(address uint64, into []byte) (length int) {
	size := arch.PageSize
	var room [32]uint64
	for done := uint64(0); done < uint64(len(into)); {
		first := (address + done) / size
		last := (address + uint64(len(into)) - 1) / size
		entries := m.readEntries(first, room[:min(last-first+1, uint64(len(room)))])
		if len(entries) == 0 {
			break
		}
		for page := 0; page < len(entries); {
			readable := isReadable(entries[page])
			for page < len(entries) && isReadable(entries[page]) == readable {
				page++
			}
			run := into[done:min((first+uint64(page))*size-address, uint64(len(into)))]
			copied := 0
			if readable {
				copied = m.copy(address+done, run)
			}
			if copied > 0 {
				clear(into[length:done])
				length = int(done) + copied
			}
			done += uint64(len(run))
		}
	}
	return length
}

//go:nosplit
func isReadable(entry uint64) bool {
	return entry&pagePresent != 0 || entry&(pageSwapped|pageProtected) == pageSwapped
}

//go:nosplit
//go:norace
func (m *Memory) readEntries(firstPage uint64, into []uint64) []uint64 {
	n, _, errno := syscall.RawSyscall6(unix.SYS_PREAD64, uintptr(m.pagemap), uintptr(unsafe.Pointer(&into[0])), uintptr(8*len(into)), uintptr(8*firstPage), 0, 0)
	if errno != 0 {
		return nil
	}
	return into[:n/8]
}

//go:nosplit
//go:norace
func (m *Memory) copy(address uint64, into []byte) int {
	local := struct {
		base *byte
		size int
	}{unsafe.SliceData(into), len(into)}
	remote := [2]uint64{address, uint64(len(into))}
	n, _, errno := syscall.RawSyscall6(unix.SYS_PROCESS_VM_READV, uintptr(m.TID), uintptr(unsafe.Pointer(&local)), 1, uintptr(unsafe.Pointer(&remote)), 1, 0)
	if errno != 0 {
		return 0
	}
	return int(n)
}
