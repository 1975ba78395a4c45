package proc

import (
	"bytes"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"pmprof/stacks/redact"
)

// Process is an open process. It still refers to that process after its pid is reused.
type Process struct {
	PID   int
	tasks *os.File
	fd    int
	// cmdline is kept open from its first use on, and is -1 until then.
	cmdline int
}

// Open opens a process.
func Open(pid int) (*Process, error) {
	tasks, err := os.Open(Path(pid, "task"))
	if err != nil {
		return nil, err
	}
	return &Process{PID: pid, tasks: tasks, fd: int(tasks.Fd()), cmdline: -1}, nil
}

// Exited stands for a process that ended before it could be opened. Every read of it fails.
func Exited(pid int) *Process { return &Process{PID: pid, fd: -1, cmdline: -1} }

// Close releases the process. Close its threads first.
func (p *Process) Close() {
	closeKept(&p.cmdline)
	_ = p.tasks.Close()
}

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

// maxTitle is the length in bytes at which a title is cut.
const maxTitle = 1024

// Title returns the command line as ps shows it, or "" if that cannot be read.
func (p *Process) Title() string {
	var buffer [maxTitle]byte
	fd, err := p.Thread(p.PID).open("cmdline", &p.cmdline)
	if err != nil {
		return ""
	}
	if fd != p.cmdline {
		defer unix.Close(fd)
	}
	return TitleOf(buffer[:max(request{source: procFile, tid: p.PID, fd: fd}.read(buffer[:]), 0)])
}

// TitleOf returns a command line with nulls as ps shows it, without its secrets.
func TitleOf(commandLine []byte) string {
	text := bytes.TrimRight(commandLine, "\x00 ")
	return strings.Join(redact.Command(strings.Split(string(text), "\x00")), " ")
}
