package waits

import (
	"encoding/binary"
	"io"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

// fileLock is a lock on a file, or the request for one.
type fileLock struct {
	// family is FLOCK, POSIX or OFDLCK.
	family             string
	exclusive, waiting bool
	// pid is -1 for OFDLCK.
	pid int
	// file is the device and the inode, as "fe:00:1835042".
	file string
	// first and last are the bytes that it covers.
	first, last int64
}

// parseFileLocks reads the lines of /proc/locks, and those about locks in a descriptor's info:
//
//	1: POSIX  ADVISORY  WRITE 4121 fe:00:1835042 0 EOF
//	1: -> POSIX  ADVISORY  WRITE 4188 fe:00:1835042 100 199
//	lock:	1: FLOCK  ADVISORY  READ 4121 fe:00:1835077 0 EOF
func parseFileLocks(text string) []fileLock {
	locks := []fileLock{}
	for line := range strings.Lines(text) {
		const count = 7
		fields := strings.Fields(line)
		if len(fields) <= count {
			continue
		}
		lock := fileLock{waiting: slices.Contains(fields, "->"), last: math.MaxInt64}
		fields = fields[len(fields)-count:]
		lock.family = fields[0]
		lock.exclusive = fields[2] == "WRITE"
		lock.pid, _ = strconv.Atoi(fields[3])
		lock.file = fields[4]
		lock.first, _ = strconv.ParseInt(fields[5], 10, 64)
		if last, err := strconv.ParseInt(fields[6], 10, 64); err == nil {
			lock.last = last
		}
		if lock.family == "FLOCK" || lock.family == "POSIX" || lock.family == "OFDLCK" {
			locks = append(locks, lock)
		}
	}
	return locks
}

// blocks says whether a lock that is held stands in the way of a request on the same file.
func (held fileLock) blocks(request fileLock) bool {
	sameFamily := (held.family == "FLOCK") == (request.family == "FLOCK")
	sameOwner := held.family == "POSIX" && request.family == "POSIX" && held.pid == request.pid
	overlaps := held.first <= request.last && request.first <= held.last
	return sameFamily && !sameOwner && overlaps && (held.exclusive || request.exclusive)
}

func (s *Sleep) examineFileLock() {
	s.pending.Kind = stacks.WaitLock
	if link := s.link(s.descriptor()); kindOfLink(link) == stacks.WaitFile {
		s.pending.Object = link
	}
	if s.pending.Object == "" || s.hasEnded() {
		return
	}
	q := contendersQuery{s.process, s.pending.Object, statLink(descriptorPath(s.thread.TID, "fd", s.descriptor())).Inode}
	if request, understood := s.requestedLock(); understood && s.stillAsleep() {
		s.findOwner = func() owner { return s.fileLockOwner(q, request) }
	}
}

// requestedLock reads the call's arguments. A range that counts from the end of the file is not understood.
func (s *Sleep) requestedLock() (request fileLock, understood bool) {
	request = fileLock{family: "FLOCK", pid: s.process.pid, last: math.MaxInt64}
	if s.pending.Call == "flock" {
		request.exclusive = s.at.Args[1]&unix.LOCK_EX != 0
		return request, true
	}
	request.family = "POSIX"
	if int32(s.at.Args[1]) == unix.F_OFD_SETLKW {
		request.family = "OFDLCK"
	}
	var flock [24]byte // The start of a struct flock: l_type, l_whence, l_start and l_len.
	s.process.read(s.thread.TID, s.at.Args[2], flock[:])
	order := binary.NativeEndian
	whence := order.Uint16(flock[2:])
	start := int64(order.Uint64(flock[8:]))
	length := int64(order.Uint64(flock[16:]))
	if whence == io.SeekCurrent {
		start += descriptorNumber(s.thread.TID, s.descriptor(), "pos")
	}
	request.exclusive = order.Uint16(flock[:]) == unix.F_WRLCK
	request.first = start + min(length, 0)
	if length != 0 {
		request.last = start + max(length, 0) - 1
	}
	return request, whence != io.SeekEnd
}

// fileLockOwner asks the descriptors of the file's known contenders which locks they hold now. Reading
// /proc/locks in every round would take too long, since that waits for every CPU.
func (s *Sleep) fileLockOwner(q contendersQuery, request fileLock) owner {
	scanner := &s.process.tracker.scanner
	found, _ := scanner.answers[q].value.(contenders)
	for _, c := range found.descriptors {
		if c.pid == s.process.pid && c.descriptor == s.descriptor() && request.family != "POSIX" {
			continue
		}
		for _, held := range parseFileLocks(descriptorInfo(c.pid, c.descriptor)) {
			if held.file == found.file && held.blocks(request) {
				status, _ := proc.ReadStatus(c.pid)
				return s.processOwner(status)
			}
		}
	}
	scanner.ask(q, s.retryFrom())
	return owner{}
}

// contendersQuery asks who else holds or wants a lock on a file for which a process waits.
type contendersQuery struct {
	process *Process
	path    string
	inode   uint64
}

type contenders struct {
	file        string
	descriptors []openFile
}

func (q contendersQuery) resolve(s *scan) any {
	const maxContenders = 64
	if s.fileLocks == nil {
		text, _ := os.ReadFile("/proc/locks")
		s.fileLocks = parseFileLocks(string(text))
	}
	found := contenders{file: q.file(s.fileLocks)}
	seen := map[int]bool{}
	for _, lock := range s.fileLocks {
		if lock.file == found.file && !seen[lock.pid] && len(found.descriptors) < maxContenders {
			seen[lock.pid] = true
			found.descriptors = append(found.descriptors, descriptorsNamed(lock.pid, path.Base(q.path))...)
		}
	}
	return found
}

// file returns the file as /proc/locks names it, or "" unless the process waits for exactly one that fits.
func (q contendersQuery) file(locks []fileLock) (file string) {
	for _, lock := range locks {
		sameInode := strings.HasSuffix(lock.file, ":"+strconv.FormatUint(q.inode, 10))
		if !lock.waiting || !sameInode || lock.pid != q.process.pid && lock.family != "OFDLCK" {
			continue
		}
		if file != "" && file != lock.file {
			return ""
		}
		file = lock.file
	}
	return file
}

// descriptorsNamed goes by the file's name alone, since a container has it in another folder.
func descriptorsNamed(pid int, name string) (found []openFile) {
	for _, descriptor := range proc.Descriptors(pid) {
		if link, _ := os.Readlink(descriptorPath(pid, "fd", descriptor)); path.Base(link) == name {
			found = append(found, openFile{pid, descriptor})
		}
	}
	return found
}
