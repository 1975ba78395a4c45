package waits

import (
	"encoding/binary"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
)

// The constants of linux/unix_diag.h, which sock_diag(7) describes.
const (
	showName, showPeer           = 1, 4
	nameAttribute, peerAttribute = 0, 2
	unixDiagReplySize            = 16
)

type unixDiagRequest struct {
	unix.NlMsghdr
	Family              uint8
	_                   [3]byte
	States, Inode, Show uint32
	Cookie              uint64
}

// nameUnixPeers replaces each Unix socket's own path by that of its peer, where the peer has one. /proc does
// not tell who is connected to whom, and a client's own socket has no path.
func nameUnixPeers(tid int, sockets map[uint64]peer) {
	diag, err := openSockDiag(tid)
	if err != nil {
		return
	}
	defer unix.Close(diag)
	for inode, socket := range sockets {
		other := unixAttribute(diag, uint32(inode), showPeer, peerAttribute)
		if len(other) < 4 {
			continue
		}
		otherInode := binary.NativeEndian.Uint32(other)
		if otherInode == 0 { // The server has not accepted the connection yet.
			socket.lasting = false
		} else if name := unixAttribute(diag, otherInode, showName, nameAttribute); len(name) > 0 {
			// As in /proc, an abstract name starts with an @.
			socket.name = strings.ReplaceAll(strings.TrimRight(string(name), "\x00"), "\x00", "@")
		}
		sockets[inode] = socket
	}
}

// openSockDiag opens the socket in a thread's network namespace. Entering another one takes CAP_SYS_ADMIN.
func openSockDiag(tid int) (descriptor int, err error) {
	open := func() {
		descriptor, err = unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	}
	theirs, _ := os.Readlink(proc.Path(tid, "ns/net"))
	if ours, _ := os.Readlink("/proc/thread-self/ns/net"); ours == theirs {
		open()
		return descriptor, err
	}
	namespace, err := os.Open(proc.Path(tid, "ns/net"))
	if err != nil {
		return -1, err
	}
	defer namespace.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // It is never unlocked, so nothing else runs in that namespace.
		err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			open()
		}
	}()
	<-done
	return descriptor, err
}

// unixAttribute asks the kernel one thing about a socket. It returns nil if there is no such thing.
func unixAttribute(diag int, inode, show uint32, attribute uint16) []byte {
	order := binary.NativeEndian
	request := unixDiagRequest{Family: unix.AF_UNIX, States: ^uint32(0), Inode: inode, Show: show, Cookie: ^uint64(0)}
	request.NlMsghdr = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	message, _ := binary.Append(nil, order, request)
	if _, err := unix.Write(diag, message); err != nil {
		return nil
	}
	reply := make([]byte, 512)
	length, err := unix.Read(diag, reply)
	const start = unix.SizeofNlMsghdr + unixDiagReplySize
	if err != nil || length < start+unix.SizeofNlAttr || order.Uint16(reply[4:]) != unix.SOCK_DIAG_BY_FAMILY {
		return nil
	}
	first := reply[start:length] // What was asked for comes before the attributes that are always sent.
	size := int(order.Uint16(first))
	if order.Uint16(first[2:]) != attribute || size < unix.SizeofNlAttr || size > len(first) {
		return nil
	}
	return first[unix.SizeofNlAttr:size]
}
