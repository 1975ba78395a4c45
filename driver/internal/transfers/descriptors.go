package transfers

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
)

// kinds is a set of what open descriptors can do.
type kinds uint8

const (
	// writesPipe and writesStream block until all is written: a pipe, or else a socket, terminal or other device.
	writesPipe kinds = 1 << iota
	writesStream
	// readsDevice is a device such as /dev/urandom or /dev/zero, which checks for a stop after each page.
	readsDevice
	// readsFile and writesElsewhere cannot be cut short, and may account for the bytes that a thread moves.
	readsFile
	writesElsewhere

	writesBlocking = writesPipe | writesStream
)

// kindsOfAll returns the kinds of all descriptors of the process that has the thread.
func kindsOfAll(tid int) (all kinds) {
	entries, _ := os.ReadDir(proc.Path(tid, "fd"))
	for _, entry := range entries {
		all |= kindsOf(tid, entry.Name())
	}
	return all
}

// kindsOf returns nothing for a descriptor that was closed. It asks nothing of a file system, which may hang.
func kindsOf(tid int, fd string) kinds {
	var stat unix.Statx_t
	path := proc.Path(tid, "fd/"+fd)
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &stat)
	if proc.Gone(err) {
		return 0
	} else if err != nil { // Without statx, any descriptor may be a pipe.
		stat.Mode = unix.S_IFIFO
	}
	info, _ := os.ReadFile(proc.Path(tid, "fdinfo/"+fd))
	_, rest, _ := strings.Cut(string(info), "flags:\t")
	octal, _, _ := strings.Cut(rest, "\n")
	flags, _ := strconv.ParseUint(octal, 8, 32)
	return classify(&stat, flags)
}

func classify(stat *unix.Statx_t, flags uint64) (found kinds) {
	const memoryDevices, null = 1, 3
	format := stat.Mode & unix.S_IFMT
	memoryDevice := format == unix.S_IFCHR && stat.Rdev_major == memoryDevices
	file := format == unix.S_IFREG || format == unix.S_IFBLK
	switch {
	case flags&unix.O_ACCMODE == unix.O_WRONLY:
	case memoryDevice && stat.Rdev_minor != null:
		found = readsDevice
	case file:
		found = readsFile
	}
	switch {
	case flags&unix.O_ACCMODE == unix.O_RDONLY || format == 0: // An eventfd or the like has no format.
		return found
	case file || memoryDevice || flags&unix.O_NONBLOCK != 0:
		return found | writesElsewhere
	case format == unix.S_IFIFO:
		return found | writesPipe
	}
	return found | writesStream
}
