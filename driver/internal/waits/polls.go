package waits

import (
	"encoding/binary"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
	"pmprof/stacks/waiting"
)

// watch is a descriptor that a thread waits for.
type watch struct {
	descriptor    int
	reads, writes bool
	// inode is that of the file, if the list of watches tells it. An epoll can hold a file whose descriptor is closed.
	inode uint64
}

// maxWatches bounds what is read of a process's memory for one call.
const maxWatches = 1 << 16

// watchesOf returns the descriptors of a call that a thread sleeps in. It is for a scan's goroutine.
func watchesOf(tid int, call string, args [6]uint64) []watch {
	memory := proc.NewMemory(tid)
	defer memory.Close()
	read := func(address, size uint64) []byte {
		memory.Reopen()
		data := make([]byte, size)
		return data[:memory.Read(address, data)]
	}
	switch {
	case call == "poll", call == "ppoll":
		return parsePollArray(read(args[0], pollEntrySize*min(args[1], maxWatches)))
	case call == "select", call == "pselect6":
		count := min(uint64(uint32(args[0])), maxWatches)
		return parseSelectSets(int(count), read(args[1], (count+7)/8), read(args[2], (count+7)/8))
	case strings.HasPrefix(call, "epoll_"):
		return parseEpollInfo(descriptorInfo(tid, int(int32(args[0]))))
	case noteOfCall(call) == NoteFile:
		return []watch{{descriptor: int(int32(args[0])), reads: waiting.IsRead(call), writes: !waiting.IsRead(call)}}
	}
	return nil
}

const pollEntrySize = 8

// parsePollArray reads an array of struct pollfd.
func parsePollArray(data []byte) (watches []watch) {
	for ; len(data) >= pollEntrySize; data = data[pollEntrySize:] {
		descriptor := int(int32(binary.NativeEndian.Uint32(data)))
		events := binary.NativeEndian.Uint16(data[4:])
		if descriptor >= 0 {
			watches = append(watches, watch{descriptor: descriptor, reads: events&unix.POLLIN != 0, writes: events&unix.POLLOUT != 0})
		}
	}
	return watches
}

// parseSelectSets reads the first bits of two fd_sets, on a little-endian machine.
func parseSelectSets(count int, reads, writes []byte) (watches []watch) {
	has := func(set []byte, n int) bool { return n/8 < len(set) && set[n/8]&(1<<(n%8)) != 0 }
	for n := range count {
		if has(reads, n) || has(writes, n) {
			watches = append(watches, watch{descriptor: n, reads: has(reads, n), writes: has(writes, n)})
		}
	}
	return watches
}

// parseEpollInfo reads the fdinfo of an epoll, which has a line for each file that it holds:
//
//	tfd:        7 events: 80002005 data:     7f3c1a2b3010  pos:0 ino:51f3 sdev:9
//
// A program that is told only of changes (EPOLLET) leaves EPOLLOUT on for good, so that shows no wish to write.
func parseEpollInfo(text string) (watches []watch) {
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) < 4 || fields[0] != "tfd:" {
			continue
		}
		events, _ := strconv.ParseUint(fields[3], 16, 32)
		w := watch{reads: events&unix.EPOLLIN != 0, writes: events&(unix.EPOLLOUT|unix.EPOLLET) == unix.EPOLLOUT}
		w.descriptor, _ = strconv.Atoi(fields[1])
		if _, rest, found := strings.Cut(line, " ino:"); found {
			inode, _, _ := strings.Cut(rest, " ")
			w.inode, _ = strconv.ParseUint(inode, 16, 64)
		}
		watches = append(watches, w)
	}
	return watches
}

// link returns what the descriptor leads to, or "" if that is no longer the file that is watched.
func (w watch) link(tid int) string {
	link, _ := os.Readlink(descriptorPath(tid, "fd", w.descriptor))
	if inode := socketInode(link); inode != 0 && w.inode != 0 && inode != w.inode {
		return ""
	}
	return link
}
