package waits

import (
	"encoding/binary"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
)

// sockDiag is a netlink socket that answers questions about sockets, as sock_diag(7) describes. It is -1 if it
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

// tcpReply is the start of a struct inet_diag_msg.
type tcpReply struct {
	Family, State         uint8
	_                     [2]byte
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	_                     [7]uint32
	Inode                 uint32
}

// listTCP adds the TCP sockets of an address family. That costs a twentieth of reading /proc/net/tcp, which takes
// milliseconds even when it is empty. It says false if the kernel does not answer.
func (n *network) listTCP(family uint8) (answered bool) {
	const allButTimeWait = ^uint32(1 << 6)
	replies, answered := n.exchange(tcpRequest{Family: family, Protocol: unix.IPPROTO_TCP, States: allButTimeWait}, unix.NLM_F_DUMP)
	address := func(host [16]byte, port [2]byte) netip.AddrPort {
		ip := netip.AddrFrom16(host).Unmap()
		if family == unix.AF_INET {
			ip = netip.AddrFrom4([4]byte(host[:]))
		}
		return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(port[:]))
	}
	for _, data := range replies {
		var r tcpReply
		if _, err := binary.Decode(data, binary.NativeEndian, &r); err == nil {
			n.add(uint64(r.Inode), inetSocket("tcp", r.State, address(r.Local, r.LocalPort), address(r.Remote, r.RemotePort)))
		}
	}
	return answered
}

// exchange sends a request and returns the replies. Without NLM_F_DUMP there is one.
func (n *network) exchange(request any, flags uint16) (replies [][]byte, answered bool) {
	if n.diag == 0 {
		n.diag = openSockDiag(n.tid)
	}
	size := uint32(unix.SizeofNlMsghdr + binary.Size(request))
	message, _ := binary.Append(nil, binary.NativeEndian, unix.NlMsghdr{Len: size, Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST | flags})
	message, _ = binary.Append(message, binary.NativeEndian, request)
	if _, err := unix.Write(int(n.diag), message); err != nil {
		return nil, false
	}
	for {
		buffer := make([]byte, 8<<10) // The kernel sends no more at a time, unless it has been offered more.
		length, err := unix.Read(int(n.diag), buffer)
		if err != nil {
			return nil, false
		}
		messages, _ := syscall.ParseNetlinkMessage(buffer[:length])
		for _, m := range messages {
			if m.Header.Type != unix.SOCK_DIAG_BY_FAMILY { // The end of a dump, like an error, starts with an error number.
				return replies, len(m.Data) >= 4 && binary.NativeEndian.Uint32(m.Data) == 0
			}
			replies = append(replies, m.Data)
		}
		if flags&unix.NLM_F_DUMP == 0 {
			return replies, true
		}
	}
}

// ask asks about one socket, and returns the attributes that follow the reply's fixed part, or nil.
func (n *network) ask(request any, fixedSize int) map[uint16][]byte {
	replies, _ := n.exchange(request, 0)
	if len(replies) == 0 || len(replies[0]) < fixedSize {
		return nil
	}
	order := binary.NativeEndian
	attributes := map[uint16][]byte{}
	for rest := replies[0][fixedSize:]; len(rest) >= unix.SizeofNlAttr; {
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
