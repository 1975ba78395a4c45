package arch

import "golang.org/x/sys/unix"

// OwnCalls names the system calls in which threads sleep that not every machine has.
var OwnCalls = map[int64]string{
	unix.SYS_POLL: "poll", unix.SYS_SELECT: "select", unix.SYS_EPOLL_WAIT: "epoll_wait", unix.SYS_PAUSE: "pause", unix.SYS_VFORK: "vfork",
	unix.SYS_OPEN: "open", unix.SYS_STAT: "stat", unix.SYS_LSTAT: "lstat", unix.SYS_ACCESS: "access", unix.SYS_UNLINK: "unlink",
	unix.SYS_MKDIR: "mkdir", unix.SYS_RENAME: "rename", unix.SYS_READLINK: "readlink",
}
