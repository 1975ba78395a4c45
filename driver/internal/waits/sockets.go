package waits

import (
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
)

// socket is what the kernel's tables say of a socket.
type socket struct {
	// protocol is "unix", "tcp" or "udp", or "" for a socket that is in no table.
	protocol string
	state    socketState
	// name is the address of the other end, or the socket's own if the other end has none.
	name string
	// local and remote are the two ends of a TCP or UDP socket.
	local, remote netip.AddrPort
	// outgoing says that this side made the connection, rather than accepted it.
	outgoing bool
	// other is the inode of the other end, or 0 if that is elsewhere or has not been accepted. listener is then the
	// inode of the TCP socket that is to accept it, if that is on this host.
	other, listener uint64
}

type socketState uint8

const (
	unconnected socketState = iota
	connecting
	connected
	listening
)

// isSettled says that the socket will keep its peer for as long as it exists.
func (s *socket) isSettled() bool {
	unaccepted := s.other == 0 && (s.listener != 0 || s.protocol == "unix")
	return s.state == listening || s.state == connected && s.protocol != "udp" && !unaccepted
}

// network is a network namespace, whose tables a scan reads as it needs them.
type network struct {
	// tid is a thread in it.
	tid     int
	read    map[string]bool
	sockets map[uint64]socket
	// tcp has the inode of each TCP socket by its local and remote address. A listener's remote address is zero.
	tcp map[[2]netip.AddrPort]uint64
	// diag is a sock_diag socket in the namespace. It is 0 until it is first needed.
	diag sockDiag
}

// networkOf returns the network namespace of a process.
func (s *scan) networkOf(pid int) *network {
	if n := s.networkByPID[pid]; n != nil {
		return n
	}
	tid, _ := proc.LiveThread(pid)
	namespace, _ := os.Readlink(proc.Path(tid, "ns/net"))
	if s.networks[namespace] == nil {
		s.networks[namespace] = &network{tid: tid, read: map[string]bool{}, sockets: map[uint64]socket{}, tcp: map[[2]netip.AddrPort]uint64{}}
	}
	s.networkByPID[pid] = s.networks[namespace]
	return s.networks[namespace]
}

// socket looks up one of a process's sockets.
func (s *scan) socket(pid int, inode uint64) socket {
	found, known := s.settled[inode]
	if known {
		return found
	}
	n := s.networkOf(pid)
	for _, protocol := range []string{"unix", "tcp", "udp"} {
		if found = n.load(protocol)[inode]; found.protocol != "" {
			break
		}
	}
	switch {
	case found.state == listening:
	case found.protocol == "unix":
		n.findUnixPeer(inode, &found)
	case found.protocol == "udp":
		found.outgoing = found.remote.Port() != 0
	case found.protocol == "tcp":
		found.outgoing = n.listenerFor(found.local) == 0
		s.findTCPPeer(n, &found)
	}
	// A socket of another kind, such as netlink, will never be in a table, and nor will one that is closed.
	if found.isSettled() || found.protocol == "" && s.missing[inode] {
		s.settled.Put(inode, found, maxCached)
	} else if found.protocol == "" {
		s.missing.Put(inode, true, maxCached) // A new TCP socket is in none until it connects, so look once more.
	}
	return found
}

// findTCPPeer looks for the mirror image of a connection: in its own namespace, and in those of the sampled processes.
func (s *scan) findTCPPeer(own *network, found *socket) {
	mirror := [2]netip.AddrPort{found.remote, found.local}
	find := func(n *network) (here bool) {
		n.load("tcp")
		if found.other, here = n.tcp[mirror]; here && found.other == 0 {
			found.listener = n.listenerFor(found.remote)
		}
		return here
	}
	if find(own) || found.remote.Addr().IsLoopback() {
		return
	}
	if len(s.networkByPID) < len(s.sampled) {
		for _, pid := range s.sampled {
			s.networkOf(pid)
		}
	}
	for _, n := range s.networks {
		if find(n) {
			return
		}
	}
}

// listenerFor returns the inode of the TCP socket that accepts connections to an address, or 0.
func (n *network) listenerFor(address netip.AddrPort) uint64 {
	for _, host := range []netip.Addr{address.Addr(), netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		if inode := n.tcp[[2]netip.AddrPort{netip.AddrPortFrom(host, address.Port())}]; inode != 0 {
			return inode
		}
	}
	return 0
}

// load reads a protocol's tables, unless it has, and returns all sockets that have been read.
func (n *network) load(protocol string) map[uint64]socket {
	if n.read[protocol] {
		return n.sockets
	}
	n.read[protocol] = true
	if protocol == "tcp" && n.listTCP(unix.AF_INET) {
		n.listTCP(unix.AF_INET6)
		return n.sockets
	}
	for _, table := range []string{protocol, protocol + "6"} {
		text, _ := os.ReadFile(proc.Path(n.tid, "net/"+table))
		for line := range strings.Lines(string(text)) {
			n.add(parseSocket(protocol, line))
		}
	}
	return n.sockets
}

func (n *network) add(inode uint64, found socket) {
	if inode != 0 {
		n.sockets[inode] = found
	}
	if found.protocol == "tcp" && found.state != unconnected {
		n.tcp[[2]netip.AddrPort{found.local, found.remote}] = inode
	}
}

// parseSocket reads a line of /proc/net/unix, or of a table such as /proc/net/tcp. The inode is 0 for a heading, and
// for a socket that no process has.
//
//	0000000000000000: 00000003 00000000 00000000 0001 03 20417 /run/mysqld/mysqld.sock
//	2: 0100007F:A3D2 0100007F:1538 01 00000000:00000000 00:00000000 00000000 0 0 20981 1 ...
func parseSocket(protocol, line string) (inode uint64, found socket) {
	fields := strings.Fields(line)
	switch {
	case protocol == "unix" && len(fields) >= 7:
		const acceptsConnections, datagrams, hasPeer = "00010000", "0002", "03"
		inode, _ = strconv.ParseUint(fields[6], 10, 64)
		found = socket{protocol: protocol, name: strings.Join(fields[7:], " ")}
		if fields[3] == acceptsConnections {
			found.state = listening
		} else if fields[5] == hasPeer && fields[4] != datagrams {
			found.state = connected
		}
	case protocol != "unix" && len(fields) >= 10:
		inode, _ = strconv.ParseUint(fields[9], 10, 64)
		state, _ := strconv.ParseUint(fields[3], 16, 8)
		found = inetSocket(protocol, uint8(state), parseAddress(fields[1]), parseAddress(fields[2]))
	}
	return inode, found
}

// inetSocket takes a state by its number in the kernel's tcp_states.h, which UDP uses too.
func inetSocket(protocol string, state uint8, local, remote netip.AddrPort) socket {
	const synSent, timeWait, closed, listen = 2, 6, 7, 10
	found := socket{protocol: protocol, state: connected, name: local.String(), local: local}
	switch state {
	case synSent:
		found.state = connecting
	case timeWait, closed:
		found.state = unconnected
	case listen:
		found.state = listening
	}
	if remote.Port() != 0 {
		found.remote = remote
		found.name = remote.String()
	}
	return found
}

// parseAddress reads "0100007F:1538". The kernel prints each 32 bits of the address as a number of its own.
func parseAddress(text string) netip.AddrPort {
	host, port, _ := strings.Cut(text, ":")
	words, _ := hex.DecodeString(host)
	for i := 0; i+4 <= len(words); i += 4 {
		binary.NativeEndian.PutUint32(words[i:], binary.BigEndian.Uint32(words[i:]))
	}
	address, _ := netip.AddrFromSlice(words)
	number, _ := strconv.ParseUint(port, 16, 16)
	return netip.AddrPortFrom(address.Unmap(), uint16(number))
}
