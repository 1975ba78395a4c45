package waits

import (
	"os"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
)

// Note says what the kernel should put into a proc.Noted for a system call.
type Note uint8

// The notes.
const (
	NoteNothing Note = iota
	// NoteMemory asks for Memory, around the address in argument 0.
	NoteMemory
	// NoteFile asks for the File and the Path of the descriptor in argument 0.
	NoteFile
	// NotePoll asks for Memory, and for the File and the Path of the descriptor in the int that argument 0 points to.
	NotePoll
	// NotePath0 and NotePath1 ask for the text that argument 0 or 1 points to, as Path.
	NotePath0
	NotePath1
)

// NoteFor returns what must be noted of a sleep in a system call, for it to be examined after its end.
func NoteFor(call int64) Note { return noteOfCall(callNames[call]) }

func noteOfCall(name string) Note {
	switch name {
	case "futex":
		return NoteMemory
	case "poll", "ppoll":
		return NotePoll
	case "read", "readv", "pread64", "preadv", "preadv2", "write", "writev", "pwrite64", "pwritev", "pwritev2",
		"fsync", "fdatasync", "syncfs", "sync_file_range", "fallocate", "ftruncate", "getdents64", "fstat", "fstatfs", "ioctl",
		"accept", "accept4", "connect", "recvfrom", "recvmsg", "recvmmsg", "sendto", "sendmsg", "sendmmsg", "flock", "fcntl":
		return NoteFile
	case "open", "stat", "lstat", "statfs", "access", "unlink", "mkdir", "rename", "readlink":
		return NotePath0
	case "openat", "openat2", "newfstatat", "statx", "unlinkat", "mkdirat", "renameat", "renameat2", "faccessat", "readlinkat":
		return NotePath1
	}
	return NoteNothing
}

// notedFile is a file as the kernel noted it. The name tells it from a later file that has the same inode.
type notedFile struct {
	proc.File
	name string
}

type knownPath struct {
	path    string
	checked time.Time
}

// notedLink returns what the descriptor's link in /proc was during the sleep. If the descriptor has been closed
// since, a file has only the last part of its path.
func (s *Sleep) notedLink(descriptor int) string {
	const trustFor = time.Second // A folder may be renamed.
	file := notedFile{s.at.Noted.File, s.at.Noted.Path}
	switch kind := file.Mode & unix.S_IFMT; {
	case file.File == proc.File{}:
		return ""
	case kind == unix.S_IFSOCK:
		return "socket:[" + strconv.FormatUint(file.Inode, 10) + "]"
	case kind == unix.S_IFIFO && file.Device == pipeDevice():
		return "pipe:[" + strconv.FormatUint(file.Inode, 10) + "]"
	case kind == 0, strings.HasPrefix(file.name, "[") && file.Device>>minorBits == 0:
		return "anon_inode:" + file.name
	}
	known := s.process.paths[file]
	if s.examined.Sub(known.checked) > trustFor {
		known = knownPath{file.pathBehind(descriptorPath(s.thread.TID, "fd", descriptor)), s.examined}
		s.process.paths.Put(file, known, maxCached)
	}
	return known.path
}

// unknownFolder stands for the folder of a file that is no longer open.
const unknownFolder = ".../"

// pathBehind returns the path that a descriptor's link leads to, if that is still this file.
func (f notedFile) pathBehind(link string) string {
	target, _ := os.Readlink(link)
	now := statLink(link)
	// On btrfs and overlayfs, stat gives another device than the kernel's own, with the major number 0.
	sameDevice := now.Device == f.Device || now.Device>>minorBits == 0 || f.Device>>minorBits == 0
	if sameDevice && now.Inode == f.Inode && strings.HasPrefix(path.Base(target), f.name) {
		return target
	}
	return unknownFolder + f.name
}

// minorBits is how many bits of proc.File.Device hold the minor number.
const minorBits = 20

// statLink identifies the file behind a descriptor's link, or returns zero. It asks only for what the kernel has
// cached, so that a hung file server cannot hold it up.
func statLink(link string) proc.File {
	var stat unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_INO, &stat)
	return proc.File{Device: stat.Dev_major<<minorBits | stat.Dev_minor, Mode: uint32(stat.Mode), Inode: stat.Ino}
}

// pipeDevice returns the device that all pipes without a name are on.
var pipeDevice = sync.OnceValue(func() uint32 {
	var ends [2]int
	if unix.Pipe2(ends[:], unix.O_CLOEXEC) != nil {
		return 0
	}
	defer unix.Close(ends[0])
	defer unix.Close(ends[1])
	return statLink("/proc/self/fd/" + strconv.Itoa(ends[0])).Device
})
