// Package proc reads what /proc says of a process and its threads. Nothing here stops a thread.
package proc

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"pmprof/stacks/redact"
)

// Status is the part of /proc/ID/status that pmprof uses.
type Status struct {
	Name string
	// State is the kernel's letter: R, S, D, T (stopped), t (stopped by a tracer), Z and so on.
	State                byte
	TGID, Parent, Tracer int
	// InnerPID is the id in the process's own pid namespace.
	InnerPID int
	// InnerTID is the thread's id there, and Nesting counts the pid namespaces from ours down to that one.
	InnerTID, Nesting int32
	// UIDs and GIDs are the real, effective and saved ids.
	UIDs, GIDs [3]int
	// Pending has bit n-1 set when signal n is pending for this very thread.
	Pending uint64
	// Blocked is its mask of blocked signals, in the same form.
	Blocked uint64
	// Capabilities is the effective set, and Permitted the set that it may have.
	Capabilities, Permitted uint64
	// Resident is in bytes.
	Resident uint64
	Threads  int
	// Sleeps counts how often the thread has given up a CPU by itself.
	Sleeps uint64
	// Sandboxed says that a seccomp filter limits the thread's system calls.
	Sandboxed bool
}

// ReadStatus reads the status of a process or thread.
func ReadStatus(id int) (Status, error) {
	text, err := os.ReadFile(Path(id, "status"))
	return parseStatus(string(text)), err
}

func parseStatus(text string) Status {
	var s Status
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":\t")
		fields := strings.Fields(value)
		if len(fields) == 0 {
			continue
		}
		number, _ := strconv.Atoi(fields[0])
		mask, _ := strconv.ParseUint(fields[0], 16, 64)
		switch key {
		case "Name":
			s.Name = strings.Clone(value) // A name is kept for long, and must not keep the whole file in memory.
		case "State":
			s.State = fields[0][0]
		case "Tgid":
			s.TGID = number
			s.InnerPID = number
		case "NStgid":
			s.InnerPID, _ = strconv.Atoi(fields[len(fields)-1])
		case "Pid", "NSpid":
			inner, _ := strconv.ParseInt(fields[len(fields)-1], 10, 32)
			s.InnerTID = int32(inner)
			s.Nesting = int32(len(fields) - 1)
		case "PPid":
			s.Parent = number
		case "TracerPid":
			s.Tracer = number
		case "Uid":
			_, _ = fmt.Sscan(value, &s.UIDs[0], &s.UIDs[1], &s.UIDs[2])
		case "Gid":
			_, _ = fmt.Sscan(value, &s.GIDs[0], &s.GIDs[1], &s.GIDs[2])
		case "SigPnd":
			s.Pending = mask
		case "SigBlk":
			s.Blocked = mask
		case "CapEff":
			s.Capabilities = mask
		case "CapPrm":
			s.Permitted = mask
		case "VmRSS":
			s.Resident = uint64(number) << 10
		case "Threads":
			s.Threads = number
		case "voluntary_ctxt_switches":
			s.Sleeps = uint64(number)
		case "Seccomp":
			s.Sandboxed = number == unix.SECCOMP_MODE_FILTER
		}
	}
	return s
}

// State returns the Status.State of a process or thread, or 0 if it is gone.
func State(id int) byte {
	status, _ := ReadStatus(id)
	return status.State
}

// Dead says whether the thread has exited and only waits to be reaped.
func (s Status) Dead() bool { return s.State == 'Z' || s.State == 'X' }

// StopPending says whether a SIGSTOP that was aimed at this very thread has not arrived yet.
func (s Status) StopPending() bool { return s.Pending&(1<<(unix.SIGSTOP-1)) != 0 }

// Path returns the path of a file of a process or thread.
func Path(id int, file string) string { return "/proc/" + strconv.Itoa(id) + "/" + file }

// Gone says whether an error means that the process or thread has ended.
func Gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) }

// Command returns the command line of a process, without the credentials of a --push, or nothing if it cannot be read.
func Command(pid int) []string {
	text, _ := ReadLockingFile(pid, "cmdline")
	text = bytes.TrimRight(text, "\x00 ")
	if len(text) == 0 {
		return nil
	}
	return redact.Command(strings.Split(string(text), "\x00"))
}

// Program returns the path of the program that a thread runs. It is "" if the thread is gone, or is another user's.
func Program(tid int) string {
	path, _ := os.Readlink(Path(tid, "exe"))
	return strings.TrimSuffix(path, deletedMark)
}

// Descriptors lists the open file descriptors of a process or thread.
func Descriptors(id int) []int { return numbersIn(Path(id, "fd")) }

// PIDs lists all processes.
func PIDs() []int { return numbersIn("/proc") }

// ThreadIDs lists the threads of a process; there are none once it is gone.
func ThreadIDs(pid int) []int { return numbersIn(Path(pid, "task")) }

// Children lists the processes whose parent is the given thread.
func Children(pid, tid int) []int {
	text, _ := os.ReadFile(Path(pid, "task/"+strconv.Itoa(tid)+"/children"))
	return numbers(strings.Fields(string(text)))
}

// AllChildren lists the children of all threads of a process.
func AllChildren(pid int) (children []int) {
	for _, tid := range ThreadIDs(pid) {
		children = append(children, Children(pid, tid)...)
	}
	return children
}

// LiveThread returns a thread that has not exited: the main one, if it lives. Once the main thread
// has exited, the process's maps, memory and root are reached only through another.
func LiveThread(pid int) (tid int, ok bool) {
	if Alive(pid) {
		return pid, true
	}
	for _, tid := range ThreadIDs(pid) {
		if Alive(tid) {
			return tid, true
		}
	}
	return pid, false
}

// Alive is false only for a thread that is known to have exited. A failure of our own, such as
// running out of descriptors, says nothing about the thread.
func Alive(tid int) bool {
	status, err := ReadStatus(tid)
	if Gone(err) {
		return hidden(tid)
	}
	return !status.Dead()
}

// hidden says that a process exists although /proc does not show it, as when that is mounted with hidepid.
func hidden(pid int) bool { return pid > 0 && errors.Is(unix.Kill(pid, 0), unix.EPERM) }

// Is32Bit says whether a process runs a 32-bit program.
func Is32Bit(pid int) bool {
	tid, _ := LiveThread(pid)
	program, err := os.Open(Path(tid, "exe"))
	if err != nil {
		return false
	}
	defer program.Close()
	var ident [elf.EI_NIDENT]byte
	_, err = program.Read(ident[:])
	return err == nil && elf.Class(ident[elf.EI_CLASS]) == elf.ELFCLASS32
}

// Sandboxed says whether any thread of a process has a seccomp filter.
func Sandboxed(pid int) bool {
	return slices.ContainsFunc(ThreadIDs(pid), func(tid int) bool {
		status, _ := ReadStatus(tid)
		return status.Sandboxed
	})
}

func numbersIn(folder string) []int {
	dir, err := os.Open(folder)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0) // a folder that vanishes gives the names so far
	return numbers(names)
}

func numbers(words []string) []int {
	ids := make([]int, 0, len(words))
	for _, word := range words {
		if id, err := strconv.Atoi(word); err == nil {
			ids = append(ids, id)
		}
	}
	return ids
}
