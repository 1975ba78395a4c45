package proc

// Each read of a process's memory, and of its maps, pagemap and cmdline, takes the lock of its address space
// (the kernel's mmap_lock). A thread of the process can hold that lock without end, as under a hung mount, and
// ps then hangs on it. So a proxy makes each such read, and we give up on a proxy that is blocked. Until its
// read returns, the process counts as locked, and all further reads of it fail at once.

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// ErrLocked says why a process cannot be read while Locked is true.
var ErrLocked = errors.New("its address space is locked: a thread of it holds or awaits the kernel's mmap_lock, as under a hung mount")

const (
	// lockPatience is how long a read waits for the lock, and pagePatience how long for a page from a disk.
	lockPatience = 100 * time.Millisecond
	pagePatience = time.Second
	// checkPeriod is how often a waiting caller looks at its proxy. A timer that is due before the kernel's next
	// tick would cost several microseconds to set.
	checkPeriod = 12 * time.Millisecond
	// maxHungPages is how many reads of a process may wait for pages before no more are tried.
	maxHungPages = 2
)

// hung holds the reads that were given up on and have not returned yet.
var hung struct {
	sync.Mutex
	reads []*hungRead
	// count is len(reads), for a look without the mutex.
	count atomic.Int32
}

type hungRead struct {
	pid int
	// forLock says that it waits for the address space's lock, and not for a page.
	forLock bool
}

// Locked says whether the last read of the process that has the thread found its address space locked, and
// still waits. It costs next to nothing while no process is locked.
func Locked(tid int) bool {
	locks, _ := hungReads(tid)
	return locks > 0
}

// ProbeLock is Locked after a fresh try, which may take a tenth of a second.
func ProbeLock(tid int) bool {
	var nothing [1]byte
	lockProbe(tid).read(nothing[:])
	return Locked(tid)
}

// lockProbe reads address 0, which takes the lock and then fails.
func lockProbe(tid int) request { return request{source: anyPages, tid: tid, size: 1} }

// hungReads counts the reads of a thread's process that wait for its lock, and for its pages.
func hungReads(tid int) (locks, pages int) {
	if hung.count.Load() == 0 {
		return 0, 0
	}
	status, _ := ReadStatus(tid)
	hung.Lock()
	defer hung.Unlock()
	for _, read := range hung.reads {
		switch {
		case read.pid != status.TGID:
		case read.forLock:
			locks++
		default:
			pages++
		}
	}
	return locks, pages
}

// awaitSlow waits for a call that is slow, and says whether it has returned. If not, it abandons the reader.
func (r *reader) awaitSlow(tid int) bool {
	// One hung mount can lock hundreds of processes, so each further one gets less time.
	if r.returnsWithin(lockPatience/time.Duration(1+hung.count.Load()) - checkPeriod) {
		return true
	}
	if probe := claimReader(tid); probe != nil {
		probe.request = lockProbe(tid)
		if probe.Call(checkPeriod) || probe.returnsWithin(0) {
			probe.release()
		} else {
			probe.abandon(tid, true)
		}
	}
	locked := Locked(tid)
	if !locked && r.returnsWithin(pagePatience) {
		return true
	}
	r.abandon(tid, locked)
	return false
}

// returnsWithin gives up only on a proxy that sleeps in its call. One that waits for a CPU proves nothing.
func (r *reader) returnsWithin(patience time.Duration) bool {
	for deadline := time.Now().Add(patience); ; {
		if time.Now().After(deadline) && State(r.TID) != 'R' {
			return r.Wait(0)
		}
		if r.Wait(checkPeriod) {
			return true
		}
	}
}

// abandon lists the reader's call as hung, and releases the reader whenever that returns.
func (r *reader) abandon(tid int, forLock bool) {
	status, _ := ReadStatus(tid)
	read := &hungRead{status.TGID, forLock}
	hung.Lock()
	defer hung.Unlock()
	hung.reads = append(hung.reads, read)
	hung.count.Add(1)
	go func() {
		r.Finish()
		r.release()
		hung.Lock()
		defer hung.Unlock()
		hung.reads = slices.DeleteFunc(hung.reads, func(other *hungRead) bool { return other == read })
		hung.count.Add(-1)
	}()
}

// ReadLockingFile is os.ReadFile for such a file of a thread.
func ReadLockingFile(tid int, file string) ([]byte, error) {
	fd, err := unix.Open(Path(tid, file), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var text []byte
	for {
		text = slices.Grow(text, 4096)
		switch n := (request{source: procFile, tid: tid, fd: fd, at: uint64(len(text))}).read(text[len(text):cap(text)]); n {
		case -1:
			return nil, ErrLocked
		case 0:
			return text, nil
		default:
			text = text[:len(text)+n]
		}
	}
}
