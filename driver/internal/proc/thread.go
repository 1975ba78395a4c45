package proc

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Process is an open process. It goes on meaning that process after its pid is reused.
type Process struct {
	PID   int
	tasks *os.File
	fd    int
}

// Open opens a process.
func Open(pid int) (*Process, error) {
	tasks, err := os.Open(Path(pid, "task"))
	if err != nil {
		return nil, err
	}
	return &Process{PID: pid, tasks: tasks, fd: int(tasks.Fd())}, nil
}

// Close releases the process. Close its threads first.
func (p *Process) Close() { _ = p.tasks.Close() }

// CountThreads is a much cheaper len(Threads()).
func (p *Process) CountThreads() int {
	var stat unix.Stat_t
	if unix.Fstat(p.fd, &stat) != nil {
		return 0
	}
	return int(stat.Nlink) - 2
}

// Threads lists the threads; there are none once the process is gone.
func (p *Process) Threads() []int {
	if _, err := p.tasks.Seek(0, 0); err != nil {
		return nil
	}
	names, _ := p.tasks.Readdirnames(0)
	return numbers(names)
}

// Name returns the process's short name.
func (p *Process) Name() (string, error) {
	main := p.Thread(p.PID)
	defer main.Close()
	return main.Name()
}

// Look reads a thread's runs and state once. Both are zero if it is gone.
func (p *Process) Look(tid int) (Runs, byte) {
	thread := p.Thread(tid)
	defer thread.Close()
	runs, _ := thread.Runs()
	state, _ := thread.State()
	return runs, state
}

// Thread is a thread of an open process. But for TID, it belongs to one goroutine.
type Thread struct {
	TID     int
	process *Process
	// These are kept open, because they are read in every round; syscall and comm from their first use
	// on. Each is -1 while it is not.
	schedstat, syscall, comm int
}

// Thread opens a thread. One that is gone fails at its first use.
func (p *Process) Thread(tid int) *Thread {
	t := &Thread{TID: tid, process: p, syscall: -1, comm: -1}
	t.schedstat, _ = t.open("schedstat")
	if t.schedstat > spareFilesFrom {
		t.Close()
	}
	return t
}

// fewFiles is how many files may be open for syscall and comm to be kept too. Each takes a page of the
// kernel's memory, and among many threads most are seldom read.
const fewFiles = 256

// spareFilesFrom leaves the last of the allowed file descriptors to everything else.
var spareFilesFrom = func() int {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur, 1<<30)) - 512
}()

// Close releases the thread.
func (t *Thread) Close() {
	for _, fd := range []*int{&t.schedstat, &t.syscall, &t.comm} {
		if *fd >= 0 {
			_ = unix.Close(*fd)
			*fd = -1
		}
	}
}

func (t *Thread) open(file string) (int, error) {
	return unix.Openat(t.process.fd, strconv.Itoa(t.TID)+"/"+file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

// read reads a file of the thread. kept, unless nil, is where its descriptor may stay.
func (t *Thread) read(file string, kept *int, buffer []byte) (text []byte, err error) {
	fd := -1
	if kept != nil {
		fd = *kept
	}
	if fd < 0 {
		if fd, err = t.open(file); err != nil {
			return nil, err
		}
		if kept != nil && fd < min(fewFiles, spareFilesFrom) {
			*kept = fd
		} else {
			defer unix.Close(fd)
		}
	}
	n, err := unix.Pread(fd, buffer, 0)
	return buffer[:max(n, 0)], err
}

// Runs changes whenever a thread that was off the CPUs gets one. It is zero when the kernel
// keeps no such counts.
type Runs struct {
	Nanoseconds, Times uint64
}

// Same says that a thread which was off the CPUs at the earlier reading has not run since.
func (r Runs) Same(earlier Runs) bool { return r == earlier && r.Times != 0 }

// Runs reads the thread's schedstat, such as "127178 122740 2". Only an open one reports that the
// thread is gone; a missing one gives zero.
func (t *Thread) Runs() (Runs, error) {
	var buffer [80]byte
	var text []byte
	if t.schedstat < 0 {
		text, _ = t.read("schedstat", nil, buffer[:])
	} else {
		// This read never blocks, and is most of the cost of a round.
		n, _, errno := unix.RawSyscall6(unix.SYS_PREAD64, uintptr(t.schedstat), uintptr(unsafe.Pointer(&buffer)), uintptr(len(buffer)), 0, 0, 0)
		if errno != 0 {
			return Runs{}, errno
		}
		text = buffer[:n]
	}
	var fields [3]uint64
	i := 0
	for _, c := range text {
		if c >= '0' && c <= '9' {
			fields[i] = fields[i]*10 + uint64(c-'0')
		} else if i++; i == len(fields) {
			break
		}
	}
	return Runs{fields[0], fields[2]}, nil
}

// Wait is where a thread that is not runnable has left its user code.
type Wait struct {
	// Call is the number of the system call, or -1 outside one, as in a page fault.
	Call   int64
	Args   [6]uint64
	SP, PC uint64
}

// Wait returns nil for a thread that is running or ready to. For one that has exited, it returns
// an error for which Gone is true.
func (t *Thread) Wait() (*Wait, error) {
	var buffer [256]byte
	text, err := t.read("syscall", &t.syscall, buffer[:])
	if err != nil {
		if state, stateErr := t.State(); stateErr != nil || state == 'Z' || state == 'X' {
			return nil, unix.ESRCH // an exited thread's files belong to root
		}
		return nil, err
	}
	if bytes.HasPrefix(text, []byte("running")) {
		return nil, nil
	}
	return parseWait(string(text))
}

// WaitOf is Wait for any goroutine. It returns nil for a thread that is not waiting, or is gone.
func WaitOf(tid int) *Wait {
	text, _ := os.ReadFile(Path(tid, "syscall"))
	wait, _ := parseWait(string(text))
	return wait
}

// parseWait reads "232 0x3 0x7ffd1c 0x1 0xffffffff 0x0 0x0 0x7ffd08 0x7f4c53" or "-1 0x7ffd08 0x7f4c53".
func parseWait(text string) (*Wait, error) {
	fields := strings.Fields(text)
	if len(fields) != 3 && len(fields) != 9 {
		return nil, fmt.Errorf("read a thread's system call: unknown form %q", text)
	}
	number := func(i int) uint64 {
		n, _ := strconv.ParseUint(fields[i], 0, 64)
		return n
	}
	w := &Wait{SP: number(len(fields) - 2), PC: number(len(fields) - 1)}
	w.Call, _ = strconv.ParseInt(fields[0], 10, 64)
	for i := range len(fields) - 3 {
		w.Args[i] = number(i + 1)
	}
	if w.SP == 0 && w.PC == 0 && w.Call < 0 {
		return nil, unix.ESRCH // it has given up its kernel stack
	}
	return w, nil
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
	text, err := t.read("stat", nil, buffer[:])
	if err != nil {
		return 0, err
	}
	// The name before the state may hold anything, brackets too.
	if i := bytes.LastIndexByte(text, ')') + 2; i > 1 && i < len(text) {
		return text[i], nil
	}
	return 0, unix.ESRCH
}

// ReadMemory copies from the process that has the thread, and returns how many bytes it got
// before the first that cannot be read.
func ReadMemory(tid int, address uint64, into []byte) int {
	if len(into) == 0 {
		return 0
	}
	local := unix.Iovec{Base: &into[0]}
	local.SetLen(len(into))
	n, _ := unix.ProcessVMReadv(tid, []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(into)}}, 0)
	return max(n, 0)
}
