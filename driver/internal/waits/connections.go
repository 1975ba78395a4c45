package waits

import (
	"cmp"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

// connection is what a scan found out about a pipe or a socket that a thread waits for.
type connection struct {
	name string
	peer proc.Status
	// awaits is what a thread that waits for it is after. since is when that began, or zero if that is not known.
	awaits stacks.Awaits
	since  time.Time
	// settled says that it will keep its name and its peer. outgoing says that the process made the connection.
	settled, outgoing bool
}

// endQuery asks about the end of a pipe or a socket that a process reads or writes.
type endQuery struct {
	process *Process
	end
}

func (q endQuery) resolve(s *scan) any {
	c, other := s.examineEnd(q.process.pid, q.end)
	if other.link != "" {
		c.peer = s.peerAt(other, q.process.pid)
	}
	return c
}

// examineEnd leaves out the peer, which costs most to find. It returns the other end for that, if there is one.
func (s *scan) examineEnd(pid int, e end) (c connection, other end) {
	if e.writes {
		c.awaits = stacks.AwaitsRoom
	}
	inode := socketInode(e.link)
	if inode == 0 {
		c.name, c.settled = e.link, true
		if kindOfLink(e.link) == stacks.WaitPipe || e.fifo != (proc.File{}) {
			other = end{e.link, e.fifo, !e.writes}
		}
		return c, other
	}
	found := s.socket(pid, inode)
	c.name = cmp.Or(found.name, e.link)
	c.outgoing = found.outgoing
	c.settled = found.isSettled()
	if inode := cmp.Or(found.other, found.listener); inode != 0 {
		other = socketEnd(inode)
	}
	switch {
	case found.state == connecting:
		c.awaits = stacks.AwaitsAnswer
	case e.writes || !found.outgoing:
	case found.protocol == "tcp":
		info, answered := s.networkOf(pid).askTCP(&found)
		c.awaits = stacks.AwaitsUnknown
		if answered {
			c.awaits = tcpAwaits(&info)
			c.since = time.Now().Add(-time.Duration(info.Last_data_sent) * time.Millisecond)
		}
	case found.protocol == "unix":
		c.awaits = s.unixAwaits(pid, inode, &found)
	default:
		c.awaits = stacks.AwaitsUnknown
	}
	return c, other
}

// tcpAwaits says whether a client has sent last. The times count milliseconds back from now, in steps of the kernel's
// tick, so an answer and the next request often have the same.
func tcpAwaits(info *unix.TCPInfo) stacks.Awaits {
	// A server that has no answer yet acknowledges the request by itself, after at most so long.
	const longestAckDelay = 500
	sent, received, acknowledged := info.Last_data_sent, info.Last_data_recv, info.Last_ack_recv
	switch {
	case info.Bytes_acked <= 1 && info.Unacked == 0, sent > received: // The SYN counts as one byte.
		return stacks.AwaitsInput
	case sent < received, info.Bytes_received == 0, info.Unacked > 0:
		return stacks.AwaitsAnswer
	case acknowledged < received && received-acknowledged <= longestAckDelay:
		return stacks.AwaitsAnswer
	}
	return stacks.AwaitsUnknown
}

// unixAwaits does the same for a Unix socket, which keeps no times. The client has sent last if its request is unread,
// or if the server has a single thread and a single client, and is not listening to that client.
func (s *scan) unixAwaits(pid int, inode uint64, client *socket) stacks.Awaits {
	if own, _ := s.networkOf(pid).askUnix(inode); own.hasUnreadOutput {
		return stacks.AwaitsAnswer
	}
	if client.other == 0 {
		return stacks.AwaitsUnknown
	}
	serverEnd := socketEnd(client.other)
	server := s.peerAt(serverEnd, pid)
	if server.Threads != 1 {
		return stacks.AwaitsUnknown
	}
	var watches []watch
	for link, descriptors := range s.descriptorsOf(server.TGID) {
		if link == "anon_inode:[eventpoll]" {
			for _, epoll := range descriptors {
				watches = append(watches, parseEpollInfo(descriptorInfo(server.TGID, epoll))...)
			}
		} else if other := socketInode(link); other != 0 && other != client.other {
			if found := s.socket(server.TGID, other); found.state == connected && found.name == client.name {
				return stacks.AwaitsUnknown
			}
		}
	}
	if call := proc.SyscallOf(server.TGID); call != nil {
		watches = append(watches, watchesOf(server.TGID, callNames[call.Call], call.Args)...)
	}
	if slices.ContainsFunc(watches, func(w watch) bool { return w.reads && w.link(server.TGID) == serverEnd.link }) {
		return stacks.AwaitsUnknown
	}
	return stacks.AwaitsAnswer
}

// pollQuery asks which of the descriptors of a poll, a select or an epoll a process needs in order to go on.
type pollQuery struct {
	process *Process
	call    string
	// args has only those arguments that tell the descriptors.
	args [6]uint64
}

// resolve returns the connection that has been awaited longest. Without one, it says only whether any is outgoing,
// unless there is a single descriptor.
func (q pollQuery) resolve(s *scan) any {
	pid := q.process.pid
	tid, _ := proc.LiveThread(pid)
	watches := watchesOf(tid, q.call, q.args)
	var chosen connection
	var chosenEnd end
	outgoing := false
	for _, w := range watches {
		if known := s.settled[w.inode]; known.protocol != "" && !known.outgoing && !w.writes && len(watches) > 1 {
			continue // These are most of a server's descriptors, and cost nothing this way.
		}
		e := end{link: w.link(tid), writes: w.writes}
		if kind := kindOfLink(e.link); !w.writes && (!w.reads || kind != stacks.WaitSocket && kind != stacks.WaitPipe) {
			continue
		}
		c, other := s.examineEnd(pid, e)
		outgoing = outgoing || c.outgoing
		if len(watches) == 1 || c.awaits.IsBlocked() && (!chosen.awaits.IsBlocked() || c.since.Before(chosen.since)) {
			chosen, chosenEnd = c, other
		}
	}
	if chosenEnd.link != "" {
		chosen.peer = s.peerAt(chosenEnd, pid)
	}
	if chosen.awaits == stacks.AwaitsUnknown { // An event loop with a pool of connections is in this state for good.
		chosen.awaits = stacks.AwaitsInput
	}
	chosen.settled, chosen.outgoing = false, outgoing
	return chosen
}
