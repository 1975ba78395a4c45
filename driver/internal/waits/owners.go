package waits

import (
	"os"
	"slices"
	"time"

	"pmprof/driver/internal/proc"
)

const (
	// recheckAfter is how long an owner's name, and the fact that it lives, are cached.
	recheckAfter = 100 * time.Millisecond
	// retryAfter is how long to wait before asking again, after a scan that found no owner.
	retryAfter = time.Second
)

// owner is a live thread or process, with its id as pmprof sees it. The zero value is none.
type owner struct {
	id      int
	name    string
	checked time.Time
}

// retryFrom returns the earliest time from which a scan's answer is still good for this sleep.
func (s *Sleep) retryFrom() time.Time {
	if longAgo := s.process.tracker.now.Add(-retryAfter); longAgo.After(s.examined) {
		return longAgo
	}
	return s.examined
}

// processOwner returns a process as the owner of a sleep. The zero status gives no owner.
func (s *Sleep) processOwner(process proc.Status) owner {
	s.mayEndAlone = process.Threads > 1 // Any of its threads could let go.
	return owner{id: process.TGID, name: process.Name}
}

// ownerQuery asks which thread an id stands for that was read from a process's memory. Such an id is that of
// the owner's own pid namespace.
type ownerQuery struct {
	process *Process
	innerID int
	// sharedLock is the lock's address if other processes may use it too, and otherwise 0.
	sharedLock uint64
}

// threadOwner returns the live thread that an id stands for.
func (s *Sleep) threadOwner(q ownerQuery) owner {
	p, tracker := s.process, s.process.tracker
	if q.innerID <= 0 {
		return owner{}
	}
	if known := p.owners[q]; tracker.now.Sub(known.checked) < recheckAfter {
		return known
	}
	scanned, _ := tracker.scanner.answers[q].value.(int)
	found := q.check(scanned)
	if found.id == 0 && q.sharedLock == 0 {
		found = q.check(q.innerID) // Outside a container, the two ids are the same.
	}
	if found.id == 0 {
		since := s.retryFrom()
		if tracker.scanner.ask(q, since).asked.Before(since) {
			return found
		}
	}
	found.checked = tracker.now
	p.owners.Put(q, found, maxCached)
	return found
}

// check returns a thread as the owner if it lives, has the id, and can reach the lock.
func (q ownerQuery) check(tid int) owner {
	if tid == 0 {
		return owner{}
	}
	status, err := proc.ReadStatus(tid)
	if err != nil || status.Dead() || int(status.InnerTID) != q.innerID || q.sharedLock == 0 && status.TGID != q.process.pid {
		return owner{}
	}
	return owner{id: tid, name: status.Name}
}

// threadID is a thread's process, its id as pmprof sees it, and its id as it sees it itself.
type threadID struct{ pid, tid, innerID int }

// resolve returns the thread's id, or 0. Processes of different containers can share a lock, and have the
// same ids. So the owner of a lock in shared memory must be the only thread with its id that maps that memory.
func (q ownerQuery) resolve(s *scan) any {
	candidates := s.threadsOf(q.process.pid)
	memory, shared := q.sharedMemory()
	if shared {
		candidates = s.nestedThreads()
		if status, err := proc.ReadStatus(q.innerID); err == nil && status.Nesting == 0 {
			candidates = append(slices.Clip(candidates), threadID{status.TGID, q.innerID, q.innerID})
		}
	}
	found := 0
	for _, c := range candidates {
		if c.innerID != q.innerID || c.pid != q.process.pid && !hasMapped(c.tid, memory) {
			continue
		}
		if found != 0 {
			return 0
		}
		found = c.tid
	}
	return found
}

// sharedMemory returns the lock's mapping, and whether other processes can have it too.
func (q ownerQuery) sharedMemory() (proc.Mapping, bool) {
	if q.sharedLock == 0 {
		return proc.Mapping{}, false
	}
	tid, _ := proc.LiveThread(q.process.pid)
	mappings, _ := proc.ReadMaps(tid)
	for _, m := range mappings {
		if m.Start <= q.sharedLock && q.sharedLock < m.End {
			return m, m.Shared
		}
	}
	return proc.Mapping{}, false
}

func hasMapped(tid int, memory proc.Mapping) bool {
	mappings, _ := proc.ReadMaps(tid)
	return slices.ContainsFunc(mappings, func(m proc.Mapping) bool {
		return m.Shared && m.Device == memory.Device && m.Inode == memory.Inode
	})
}

func (s *scan) threadsOf(pid int) []threadID {
	if _, known := s.threads[pid]; !known {
		var threads []threadID
		for _, tid := range proc.ThreadIDs(pid) {
			if status, err := proc.ReadStatus(tid); err == nil {
				threads = append(threads, threadID{pid, tid, int(status.InnerTID)})
			}
		}
		s.threads[pid] = threads
	}
	return s.threads[pid]
}

// nestedThreads lists the threads of all pid namespaces but pmprof's own.
func (s *scan) nestedThreads() []threadID {
	if s.nested == nil {
		s.nested = []threadID{}
		ours, _ := os.Readlink("/proc/self/ns/pid")
		for _, pid := range proc.PIDs() {
			if theirs, err := os.Readlink(proc.Path(pid, "ns/pid")); err == nil && theirs != ours {
				s.nested = append(s.nested, s.threadsOf(pid)...)
			}
		}
	}
	return s.nested
}
