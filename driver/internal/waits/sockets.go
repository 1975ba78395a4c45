package waits

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"pmprof/driver/internal/proc"
)

// peer is the other end of a socket, or the socket's own address if it has no other end with a name.
type peer struct {
	name string
	// lasting says that it cannot change, unlike that of a UDP socket.
	lasting bool
}

// followPeer shows a socket as its link, "socket:[4711]", if it is in none of the kernel's tables.
func (s *Sleep) followPeer(link string) {
	inode, _ := strconv.ParseUint(strings.Trim(link, "socket:[]"), 10, 64)
	q := peerQuery{s.process, inode}
	s.finish = func() bool {
		scanner := &s.process.tracker.scanner
		since := s.examined
		if last, _ := scanner.answers[q].value.(peer); last.lasting {
			since = time.Time{}
		}
		last, known := scanner.ask(q, since)
		if !known || last.asked.Before(since) {
			return false
		}
		found := last.value.(peer)
		if !found.lasting && s.process.tracker.batched && !s.stillAsleep() { // It may have had another peer during the sleep.
			found.name = ""
		}
		s.pending.Object = cmp.Or(found.name, link)
		return true
	}
}

type peerQuery struct {
	process *Process
	inode   uint64
}

func (q peerQuery) resolve(s *scan) any {
	tid, _ := proc.LiveThread(q.process.pid)
	namespace, _ := os.Readlink(proc.Path(tid, "ns/net"))
	if s.sockets[namespace] == nil {
		wanted := map[uint64]bool{}
		for other := range s.queries {
			if other, ok := other.(peerQuery); ok {
				wanted[other.inode] = true
			}
		}
		s.sockets[namespace] = readPeers(tid, wanted)
	}
	return s.sockets[namespace][q.inode]
}

// readPeers finds sockets in the tables of a thread's network namespace.
func readPeers(tid int, wanted map[uint64]bool) map[uint64]peer {
	peers := map[uint64]peer{}
	for _, table := range []string{"unix", "tcp", "tcp6", "udp", "udp6"} {
		file, err := os.Open(proc.Path(tid, "net/"+table))
		if err != nil {
			continue
		}
		for lines := bufio.NewScanner(file); len(peers) < len(wanted) && lines.Scan(); {
			if inode, found := parseSocket(table, lines.Text()); wanted[inode] {
				peers[inode] = found
			}
		}
		_ = file.Close()
		if table == "unix" && len(peers) > 0 {
			nameUnixPeers(tid, peers)
		}
	}
	return peers
}

// parseSocket reads a line of the table unix, or of one such as tcp. It returns the inode 0 for any other line.
//
//	0000000000000000: 00000003 00000000 00000000 0001 03 20417 /run/mysqld/mysqld.sock
//	2: 0100007F:A3D2 0100007F:1538 01 00000000:00000000 00:00000000 00000000 0 0 20981 1 ...
func parseSocket(table, line string) (inode uint64, found peer) {
	fields := strings.Fields(line)
	switch {
	case table == "unix" && len(fields) >= 7:
		const datagrams, unconnected, listening = "0002", "01", "00010000"
		inode, _ = strconv.ParseUint(fields[6], 10, 64)
		found.name = strings.Join(fields[7:], " ")
		found.lasting = fields[4] != datagrams && (fields[5] != unconnected || fields[3] == listening)
	case table != "unix" && len(fields) >= 10:
		const connecting, closed = "02", "07"
		inode, _ = strconv.ParseUint(fields[9], 10, 64)
		address := parseAddress(fields[2])
		if address.Port() == 0 {
			address = parseAddress(fields[1])
		}
		found.name = address.String()
		found.lasting = strings.HasPrefix(table, "tcp") && fields[3] != connecting && fields[3] != closed
	}
	return inode, found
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
