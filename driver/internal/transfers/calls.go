package transfers

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// pipeBuf is the most that a pipe takes whole or not at all. The devices of readsDevice give as much.
const pipeBuf = 4096

// Memory reads the memory of the thread's process, and returns how many bytes it got.
type Memory func(address uint64, into []byte) int

// transfer is a system call that moves bytes.
type transfer struct {
	size uint64
	// cutOn holds the kinds of descriptors on which a stop cuts it short. With none, it does so on any.
	cutOn kinds
	fd    uint64
}

// transferOf returns false for a call that a stop cannot cut short, or whose callers expect short results.
func transferOf(number int64, args *[6]uint64, memory Memory) (t transfer, ok bool) {
	t = transfer{fd: args[0], size: args[2], cutOn: writesBlocking}
	switch number {
	case unix.SYS_WRITE:
		return t, true
	case unix.SYS_SENDTO:
		return t, args[3]&unix.MSG_DONTWAIT == 0
	case unix.SYS_RECVFROM:
		return t, args[3]&(unix.MSG_DONTWAIT|unix.MSG_WAITALL) == unix.MSG_WAITALL
	case unix.SYS_WRITEV:
		t.size = vectorSize(args[1], args[2], memory)
		return t, true
	case unix.SYS_SENDMSG:
		t.size = messageSize(args[1], memory)
		return t, args[2]&unix.MSG_DONTWAIT == 0
	case unix.SYS_RECVMSG:
		if args[2]&(unix.MSG_DONTWAIT|unix.MSG_WAITALL) != unix.MSG_WAITALL {
			return t, false
		}
		t.size = messageSize(args[1], memory)
		return t, true
	case unix.SYS_READ, unix.SYS_PREAD64:
		t.cutOn = readsDevice
		return t, t.size > pipeBuf
	case unix.SYS_SENDFILE:
		t.size = args[3]
		return t, true
	case unix.SYS_GETRANDOM:
		return transfer{size: args[1]}, true
	}
	return t, false
}

// canBeCut goes by the kinds of the transfer's descriptor.
func (t transfer) canBeCut(descriptor kinds) bool {
	if t.size <= pipeBuf {
		descriptor &^= writesPipe
	}
	return t.size > 1 && descriptor&t.cutOn != 0
}

// vectorSize sums the lengths of an array of struct iovec.
func vectorSize(address, count uint64, memory Memory) (size uint64) {
	const entrySize, maxEntries = 16, 1024
	vector := make([]byte, entrySize*min(count, maxEntries))
	for rest := vector[:memory(address, vector)]; len(rest) >= entrySize; rest = rest[entrySize:] {
		size += binary.NativeEndian.Uint64(rest[8:])
	}
	return size
}

// messageSize sums the lengths of a struct msghdr, whose third and fourth words are its vector.
func messageSize(address uint64, memory Memory) uint64 {
	var words [16]byte
	memory(address+16, words[:])
	return vectorSize(binary.NativeEndian.Uint64(words[:]), binary.NativeEndian.Uint64(words[8:]), memory)
}
