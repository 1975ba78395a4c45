package proc

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/arch"
)

// ReadMemory copies from the process that has the thread, and returns how many bytes it got before
// the first that cannot be read. It waits up to a second for a page that must be fetched from a file or by
// userfaultfd. Use a Memory while a thread is held, or for an address that may be anything.
func ReadMemory(tid int, address uint64, into []byte) (length int) {
	for length < len(into) {
		n := request{source: anyPages, tid: tid, at: address + uint64(length)}.read(into[length:])
		length += max(n, 0)
		if n < chunkSize {
			break
		}
	}
	return length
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
// pages before that one read as zeros, which is what the untouched pages of a large frame hold. It reads nothing
// of a process that is Locked. It allocates nothing and bypasses Go's scheduler, so it may run while a thread is held.
//
//go:nosplit
//go:norace
func (m *Memory) Read(address uint64, into []byte) (length int) {
	for done := 0; done < len(into); done += chunkSize {
		if n := (request{source: presentPages, tid: m.TID, fd: m.pagemap, at: address + uint64(done)}).read(into[done:]); n > 0 {
			clear(into[length:done])
			length = done + n
		}
	}
	return length
}

// copyPresent runs on a proxy. It is Memory.Read for one chunk.
//
//go:nosplit
//go:norace
func (r *reader) copyPresent(into []byte) (length int) {
	size, address := arch.PageSize, r.request.at
	first := address / size
	last := (address + uint64(len(into)) - 1) / size
	entries := r.entries[:pread(r.request.fd, unsafe.Pointer(&r.entries), int(8*(last-first+1)), 8*first)/8]
	for page, done := 0, 0; page < len(entries); {
		readable := isReadable(entries[page])
		for page < len(entries) && isReadable(entries[page]) == readable {
			page++
		}
		run := into[done:min((first+uint64(page))*size-address, uint64(len(into)))]
		copied := 0
		if readable {
			copied = copyMemory(r.request.tid, address+uint64(done), run)
		}
		if copied > 0 {
			clear(into[length:done])
			length = done + copied
		}
		done += len(run)
	}
	return length
}

//go:nosplit
func isReadable(entry uint64) bool {
	return entry&pagePresent != 0 || entry&(pageSwapped|pageProtected) == pageSwapped
}
