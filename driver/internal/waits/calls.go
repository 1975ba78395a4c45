package waits

import (
	"maps"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

// callNames has the system calls in which threads commonly sleep.
var callNames = func() map[int64]string {
	names := map[int64]string{
		unix.SYS_FUTEX: "futex", unix.SYS_FUTEX_WAITV: "futex_waitv", unix.SYS_SEMOP: "semop", unix.SYS_SEMTIMEDOP: "semtimedop",
		unix.SYS_FLOCK: "flock", unix.SYS_FCNTL: "fcntl", unix.SYS_WAIT4: "wait4", unix.SYS_WAITID: "waitid",
		unix.SYS_NANOSLEEP: "nanosleep", unix.SYS_CLOCK_NANOSLEEP: "clock_nanosleep", unix.SYS_RESTART_SYSCALL: "restart_syscall",
		unix.SYS_RT_SIGSUSPEND: "rt_sigsuspend", unix.SYS_RT_SIGTIMEDWAIT: "rt_sigtimedwait",

		unix.SYS_PPOLL: "ppoll", unix.SYS_PSELECT6: "pselect6", unix.SYS_EPOLL_PWAIT: "epoll_pwait", unix.SYS_EPOLL_PWAIT2: "epoll_pwait2",
		unix.SYS_IO_GETEVENTS: "io_getevents", unix.SYS_IO_PGETEVENTS: "io_pgetevents", unix.SYS_IO_URING_ENTER: "io_uring_enter",

		unix.SYS_READ: "read", unix.SYS_READV: "readv", unix.SYS_PREAD64: "pread64", unix.SYS_PREADV: "preadv", unix.SYS_PREADV2: "preadv2",
		unix.SYS_WRITE: "write", unix.SYS_WRITEV: "writev", unix.SYS_PWRITE64: "pwrite64", unix.SYS_PWRITEV: "pwritev",
		unix.SYS_PWRITEV2: "pwritev2", unix.SYS_FSYNC: "fsync", unix.SYS_FDATASYNC: "fdatasync", unix.SYS_SYNCFS: "syncfs",
		unix.SYS_SYNC_FILE_RANGE: "sync_file_range", unix.SYS_FALLOCATE: "fallocate", unix.SYS_FTRUNCATE: "ftruncate",
		unix.SYS_GETDENTS64: "getdents64", unix.SYS_FSTAT: "fstat", unix.SYS_FSTATFS: "fstatfs", unix.SYS_IOCTL: "ioctl",

		unix.SYS_ACCEPT: "accept", unix.SYS_ACCEPT4: "accept4", unix.SYS_CONNECT: "connect",
		unix.SYS_RECVFROM: "recvfrom", unix.SYS_RECVMSG: "recvmsg", unix.SYS_RECVMMSG: "recvmmsg",
		unix.SYS_SENDTO: "sendto", unix.SYS_SENDMSG: "sendmsg", unix.SYS_SENDMMSG: "sendmmsg",

		unix.SYS_OPENAT: "openat", unix.SYS_OPENAT2: "openat2", unix.SYS_NEWFSTATAT: "newfstatat", unix.SYS_STATX: "statx",
		unix.SYS_UNLINKAT: "unlinkat", unix.SYS_MKDIRAT: "mkdirat", unix.SYS_RENAMEAT: "renameat", unix.SYS_RENAMEAT2: "renameat2",
		unix.SYS_FACCESSAT: "faccessat", unix.SYS_READLINKAT: "readlinkat", unix.SYS_STATFS: "statfs",

		unix.SYS_SENDFILE: "sendfile", unix.SYS_SPLICE: "splice", unix.SYS_COPY_FILE_RANGE: "copy_file_range", unix.SYS_CLOSE: "close",
		unix.SYS_SYNC: "sync", unix.SYS_MSYNC: "msync", unix.SYS_IO_SUBMIT: "io_submit", unix.SYS_MMAP: "mmap", unix.SYS_MUNMAP: "munmap",
		unix.SYS_MPROTECT: "mprotect", unix.SYS_MADVISE: "madvise", unix.SYS_BRK: "brk", unix.SYS_CLONE: "clone", unix.SYS_CLONE3: "clone3",
		unix.SYS_EXECVE: "execve", unix.SYS_MSGRCV: "msgrcv", unix.SYS_MSGSND: "msgsnd", unix.SYS_MQ_TIMEDRECEIVE: "mq_timedreceive",
		unix.SYS_MQ_TIMEDSEND: "mq_timedsend", unix.SYS_GETRANDOM: "getrandom", unix.SYS_SCHED_YIELD: "sched_yield",
	}
	maps.Copy(names, arch.Host.OwnCalls)
	return names
}()

// plainWait returns what a call's number tells by itself.
func plainWait(number int64) stacks.Wait {
	name, known := callNames[number]
	wait := stacks.Wait{Kind: stacks.WaitOther, Call: name}
	switch name {
	case "semop", "semtimedop":
		wait.Kind = stacks.WaitCondition
	case "flock":
		wait.Kind = stacks.WaitLock
	case "wait4", "waitid", "vfork":
		wait.Kind = stacks.WaitChild
	case "nanosleep", "clock_nanosleep":
		wait.Kind = stacks.WaitTimer
	case "pause", "rt_sigsuspend", "rt_sigtimedwait":
		wait.Kind = stacks.WaitSignal
	case "poll", "ppoll", "select", "pselect6", "epoll_wait", "epoll_pwait", "epoll_pwait2", "io_getevents", "io_pgetevents", "io_uring_enter":
		wait.Kind = stacks.WaitPoll
	case "accept", "accept4", "connect", "recvfrom", "recvmsg", "recvmmsg", "sendto", "sendmsg", "sendmmsg":
		wait.Kind = stacks.WaitSocket
	}
	if number < 0 {
		wait.Kind = stacks.WaitFault
	} else if !known {
		wait.Call = "syscall_" + strconv.FormatInt(number, 10)
	}
	return wait
}

// examineCall reads all that must be read while the sleep lasts, and prepares the rest for Refresh.
func (s *Sleep) examineCall() {
	s.pending = plainWait(s.at.Call)
	if s.pending.Call == "restart_syscall" {
		s.examineRestart()
	}
	args := &s.at.Args
	switch call, note := s.pending.Call, noteOfCall(s.pending.Call); {
	case call == "futex":
		s.examineFutex()
	case call == "wait4":
		s.followChild(int(int32(args[0])))
	case call == "waitid":
		s.examineWaitid()
	case call == "flock", call == "fcntl" && (int32(args[1]) == unix.F_SETLKW || int32(args[1]) == unix.F_OFD_SETLKW):
		s.examineFileLock()
	case s.pending.Kind == stacks.WaitPoll:
		s.examinePoll()
	case note == NoteFile:
		s.examineDescriptor()
	case note == NotePath0:
		s.examinePath(args[0])
	case note == NotePath1:
		s.examinePath(args[1])
	}
}

// examineRestart finds the call that a thread went on with after a stop. Its arguments are still in place.
func (s *Sleep) examineRestart() {
	switch channel := s.waitChannel(); {
	case strings.Contains(channel, "futex"):
		s.pending.Call = "futex"
	case strings.Contains(channel, "poll"):
		s.pending.Kind = stacks.WaitPoll
	case len(channel) > 1 && !strings.Contains(channel, "stop"): // What is left is nanosleep, whose own functions wchan skips.
		s.pending.Kind = stacks.WaitTimer
	}
}

// waitChannel returns the kernel's function in which the thread sleeps. It is "" or "0" if that cannot be told.
func (s *Sleep) waitChannel() string {
	if s.channel == "" && !s.hasEnded() {
		text, _ := os.ReadFile(proc.Path(s.thread.TID, "wchan"))
		if !s.process.tracker.batched || s.stillAsleep() {
			s.channel = string(text)
		}
	}
	return s.channel
}
