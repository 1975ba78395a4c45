package waits

import (
	"encoding/binary"
	"os"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
)

// sockDiag is a netlink socket that answers queries about single sockets, as sock_diag(7) describes. It is -1 if it
// could not be opened.
type sockDiag int

// noCookie has a request match whichever socket has the addresses or the inode.
const noCookie = ^uint64(0)

// unixRequest is a struct unix_diag_req.
type unixRequest struct {
	Family              uint8
	_                   [3]byte
	States, Inode, Show uint32
	Cookie              uint64
}

// tcpRequest is a struct inet_diag_req_v2. Its ports and addresses are big-endian.
type tcpRequest struct {
	Family, Protocol, Extensions, _ uint8
	States                          uint32
	LocalPort, RemotePort           [2]byte
	Local, Remote                   [16]byte
	Interface                       uint32
	Cookie                          uint64
}

// unixSocket is what sock_diag adds to the table of Unix sockets.
type unixSocket struct {
	name string
	// peer is the inode of the other end, which is 0 until the connection is accepted.
	peer uint64
	// hasUnreadOutput says that the other end has not read all that this one sent.
	hasUnreadOutput bool
}

// askUnix says false if the kernel does not answer.
func (n *network) askUnix(inode uint64) (found unixSocket, answered bool) {
	const show, replySize = 0x1 | 0x4 | 0x10, 16 // UDIAG_SHOW_NAME, _PEER and _RQLEN
	const nameAttribute, peerAttribute, queuesAttribute = 0, 2, 4
	attributes := n.ask(unixRequest{Family: unix.AF_UNIX, Inode: uint32(inode), Show: show, Cookie: noCookie}, replySize)
	// As in /proc, an abstract name starts with an @.
	found.name = strings.ReplaceAll(strings.TrimRight(string(attributes[nameAttribute]), "\x00"), "\x00", "@")
	if peer := attributes[peerAttribute]; len(peer) >= 4 {
		found.peer = uint64(binary.NativeEndian.Uint32(peer))
	}
	if queues := attributes[queuesAttribute]; len(queues) >= 8 {
		found.hasUnreadOutput = binary.NativeEndian.Uint32(queues[4:]) != 0
	}
	return found, attributes != nil
}

// findUnixPeer adds what /proc does not tell: who is connected to whom. A client's own socket has no path, so it goes
// by that of the server.
func (n *network) findUnixPeer(inode uint64, s *socket) {
	own, answered := n.askUnix(inode)
	s.other = own.peer
	if s.other == 0 {
		s.outgoing = answered && s.state == connected
	} else if other, _ := n.askUnix(s.other); other.name != "" {
		s.outgoing = s.name == ""
		s.name = other.name
	}
}

// askTCP returns the counters and times of a connection. It says false if the kernel does not answer.
func (n *network) askTCP(s *socket) (info unix.TCPInfo, answered bool) {
	const infoAttribute, replySize = 2, 72 // INET_DIAG_INFO
	request := tcpRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, Extensions: 1 << (infoAttribute - 1), Cookie: noCookie}
	if s.local.Addr().Is4() {
		request.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(request.LocalPort[:], s.local.Port())
	binary.BigEndian.PutUint16(request.RemotePort[:], s.remote.Port())
	copy(request.Local[:], s.local.Addr().AsSlice())
	copy(request.Remote[:], s.remote.Addr().AsSlice())
	reply := n.ask(request, replySize)[infoAttribute]
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&info)), unix.SizeofTCPInfo), reply) // An older kernel's struct is shorter.
	return info, reply != nil
}

// ask sends a request, and returns the attributes that follow the reply's fixed part, or nil.
func (n *network) ask(request any, fixedSize int) map[uint16][]byte {
	if n.diag == 0 {
		n.diag = openSockDiag(n.tid)
	}
	order := binary.NativeEndian
	header := unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	message, _ := binary.Append(nil, order, header)
	message, _ = binary.Append(message, order, request)
	if _, err := unix.Write(int(n.diag), message); err != nil {
		return nil
	}
	reply := make([]byte, 1024)
	length, err := unix.Read(int(n.diag), reply)
	start := unix.SizeofNlMsghdr + fixedSize
	if err != nil || length < start || order.Uint16(reply[4:]) != unix.SOCK_DIAG_BY_FAMILY {
		return nil
	}
	attributes := map[uint16][]byte{}
	for rest := reply[start:length]; len(rest) >= unix.SizeofNlAttr; {
		size := int(order.Uint16(rest))
		if size < unix.SizeofNlAttr || size > len(rest) {
			break
		}
		attributes[order.Uint16(rest[2:])] = rest[unix.SizeofNlAttr:size]
		rest = rest[min(int(padded(uint32(size))), len(rest)):]
	}
	return attributes
}

// openSockDiag opens the socket in a thread's network namespace. Entering another one takes CAP_SYS_ADMIN.
func openSockDiag(tid int) sockDiag {
	open := func() sockDiag {
		descriptor, _ := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
		return sockDiag(descriptor)
	}
	theirs, _ := os.Readlink(proc.Path(tid, "ns/net"))
	if ours, _ := os.Readlink("/proc/thread-self/ns/net"); ours == theirs {
		return open()
	}
	namespace, err := os.Open(proc.Path(tid, "ns/net"))
	if err != nil {
		return -1
	}
	defer namespace.Close()
	opened := make(chan sockDiag)
	go func() {
		runtime.LockOSThread() // It is never unlocked, so nothing else runs in that namespace.
		if unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET) != nil {
			opened <- -1
			return
		}
		opened <- open()
	}()
	return <-opened
}

func (n *network) close() {
	if n.diag > 0 {
		_ = unix.Close(int(n.diag))
	}
}
