package proc

import (
	"bytes"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Thread is a thread of an open process. Only one goroutine may call its methods.
type Thread struct {
	TID     int
	process *Process
	// These files may be read in every round, so they are kept open from their first use on. Each is -1
	// until then.
	schedstat, syscall, comm, io int
}

// Thread returns a thread of the process. One that is gone fails at its first use.
func (p *Process) Thread(tid int) *Thread {
	return &Thread{TID: tid, process: p, schedstat: -1, syscall: -1, comm: -1, io: -1}
}

// fewFiles is the descriptor number from which only schedstat is kept open. Each open file takes a page of the
// kernel's memory, and among many threads the other files are seldom read.
const fewFiles = 256

// spareFilesFrom is the descriptor number from which no file is kept open, so that 512 are left for other uses.
var spareFilesFrom = func() int {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur, 1<<30)) - 512
}()

// Close closes the files that were kept. The thread may be read again afterwards.
func (t *Thread) Close() {
	closeKept(&t.schedstat)
	closeKept(&t.syscall)
	closeKept(&t.comm)
	closeKept(&t.io)
}

func closeKept(fd *int) {
	if *fd >= 0 {
		_ = unix.Close(*fd)
		*fd = -1
	}
}

// open returns a descriptor for a file of the thread. kept, unless nil, is where that may stay for the next
// time. The caller closes a descriptor that is not the kept one.
func (t *Thread) open(file string, kept *int) (int, error) {
	if kept != nil && *kept >= 0 {
		return *kept, nil
	}
	if t.process.fd < 0 {
		return -1, unix.ESRCH
	}
	fd, err := unix.Openat(t.process.fd, strconv.Itoa(t.TID)+"/"+file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil && kept != nil && fd < spareFilesFrom && (fd < fewFiles || kept == &t.schedstat) {
		*kept = fd
	}
	return fd, err
}

// read reads a file of the thread.
func (t *Thread) read(file string, kept *int, buffer []byte) ([]byte, error) {
	fd, err := t.open(file, kept)
	if err != nil {
		return nil, err
	}
	if kept == nil || fd != *kept {
		defer unix.Close(fd)
	}
	n, err := unix.Pread(fd, buffer, 0)
	return buffer[:max(n, 0)], err
}

// Runs is the scheduler's account of a thread. It is zero when the kernel keeps none.
type Runs struct {
	// Nanoseconds is its time on a CPU, and Delay the time that it has waited for one. The kernel adds
	// a wait to Delay only when it is over.
	Nanoseconds, Delay uint64
	// Times counts how often it got a CPU.
	Times uint64
}

// Same says that a thread which was off the CPUs at the earlier reading has not run since.
func (r Runs) Same(earlier Runs) bool {
	return r.Times != 0 && r.Times == earlier.Times && r.Nanoseconds == earlier.Nanoseconds
}

// Runs reads the thread's schedstat, such as "127178 122740 2". A file that cannot be opened gives zero, so
// the end of a thread is an error only once the file is open.
func (t *Thread) Runs() (Runs, error) {
	var buffer [80]byte
	if t.schedstat < 0 {
		text, _ := t.read("schedstat", &t.schedstat, buffer[:])
		return parseRuns(text), nil
	}
	// This read never blocks, and is most of the cost of a round, so it bypasses Go's scheduler.
	n, _, errno := unix.RawSyscall6(unix.SYS_PREAD64, uintptr(t.schedstat), uintptr(unsafe.Pointer(&buffer)), uintptr(len(buffer)), 0, 0, 0)
	if errno != 0 {
		return Runs{}, errno
	}
	return parseRuns(buffer[:n]), nil
}

func parseRuns(text []byte) Runs {
	var fields [3]uint64
	field := 0
	for _, c := range text {
		if c < '0' || c > '9' {
			field++
		} else if field < len(fields) {
			fields[field] = fields[field]*10 + uint64(c-'0')
		}
	}
	return Runs{Nanoseconds: fields[0], Delay: fields[1], Times: fields[2]}
}

// Name returns the thread's name.
func (t *Thread) Name() (string, error) {
	var buffer [80]byte
	text, err := t.read("comm", &t.comm, buffer[:])
	return string(bytes.TrimSuffix(text, []byte("\n"))), err
}

// State returns the letter of Status.State.
func (t *Thread) State() (byte, error) {
	var buffer [128]byte
	fields, err := t.stat(buffer[:])
	if err != nil {
		return 0, err
	}
	return fields[0], nil
}

// stat returns the fields of the file stat from the state on. The name before that may hold anything,
// brackets too.
func (t *Thread) stat(buffer []byte) ([]byte, error) {
	text, err := t.read("stat", nil, buffer)
	if err != nil {
		return nil, err
	}
	start := bytes.LastIndexByte(text, ')') + 2
	if start == 1 || start >= len(text) {
		return nil, unix.ESRCH
	}
	return text[start:], nil
}
