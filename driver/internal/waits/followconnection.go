package waits

import (
	"slices"
	"strings"
	"time"

	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

// examinePoll looks at the descriptors of a poll, a select or an epoll.
func (s *Sleep) examinePoll() {
	q := pollQuery{process: s.process, call: s.pending.Call}
	switch args := s.at.Args; q.call {
	case "poll", "ppoll":
		const entriesInWindow = proc.NotedAfter / pollEntrySize
		first := parsePollArray(s.memoryAtArgument()[proc.NotedBefore:][:pollEntrySize*min(args[1], entriesInWindow)])
		if slices.ContainsFunc(first, func(w watch) bool { return w.writes }) {
			s.pending.Awaits = stacks.AwaitsRoom
		}
		if args[1] > 1 {
			copy(q.args[:], args[:2])
			s.followConnection(q)
		} else if len(first) == 1 {
			s.followEnd(end{link: s.link(first[0].descriptor), writes: first[0].writes})
		}
	case "select", "pselect6":
		const count, reads, writes = 0, 1, 2
		if int32(args[count]) <= 0 { // It serves as a timer.
			return
		}
		if args[reads] == 0 && args[writes] != 0 {
			s.pending.Awaits = stacks.AwaitsRoom
		}
		copy(q.args[:], args[:3])
		s.followConnection(q)
	case "epoll_wait", "epoll_pwait", "epoll_pwait2":
		q.args[0] = args[0]
		s.followConnection(q)
	}
}

// followEnd is for a sleep on a single descriptor. Until a socket is known, its input may be an answer.
func (s *Sleep) followEnd(e end) {
	isSocket := socketInode(e.link) != 0
	if e.writes {
		s.pending.Awaits = stacks.AwaitsRoom
	} else if isSocket && !strings.HasPrefix(s.pending.Call, "accept") {
		s.pending.Awaits = stacks.AwaitsUnknown
	}
	if isSocket || kindOfLink(e.link) == stacks.WaitPipe || e.fifo != (proc.File{}) {
		s.followConnection(endQuery{s.process, e})
	}
}

// How long the answer about a connection is used before a scan is asked for a new one. Only the answers about
// connections that the process opened change often.
const (
	refreshOutgoingAfter = 50 * time.Millisecond
	refreshOthersAfter   = time.Second
	// peerLifetime is for how long a connection is taken to stay with the same process at its other end.
	peerLifetime = 3 * time.Second
)

// followConnection keeps asking until an answer is known to hold for this sleep. It goes on for a thread that is held
// up, since its peer may not have accepted the connection yet, or may hand it to a child.
func (s *Sleep) followConnection(q query) {
	t := s.process.tracker
	var taken time.Time
	proven := false
	s.finish = func() bool {
		last := t.scanner.answers[q]
		c, _ := last.value.(connection)
		if last.asked.After(taken) {
			taken = last.asked
			if s.isCurrent(c, last.asked) {
				proven = true
				s.showConnection(c, true)
			} else if !proven {
				s.showWhatLasts(c, last.asked)
			}
		}
		if proven && !s.pending.Awaits.IsBlocked() || s.hasEnded() && (proven || !last.asked.Before(s.examined)) {
			return true
		}
		refreshAfter := refreshOthersAfter
		if c.outgoing && !proven {
			refreshAfter = refreshOutgoingAfter
		}
		if t.now.Sub(last.asked) > refreshAfter {
			t.scanner.ask(q, t.now)
		}
		return false
	}
}

// isCurrent says whether what a scan found at some time was true during the sleep: because the sleep lasted through
// the scan, or because a request was unanswered from before the round's instant until then.
func (s *Sleep) isCurrent(c connection, asked time.Time) bool {
	t := s.process.tracker
	switch {
	case asked.Before(s.examined):
		return false
	case t.batched && c.awaits == stacks.AwaitsAnswer && !c.since.IsZero() && c.since.Before(t.Instant):
		return true
	case s.stillAsleep():
		return true
	case t.batched:
		return false
	}
	again, _ := s.thread.Syscall() // The engine's own stop has the thread run for a moment.
	return again != nil && *again == s.at.Syscall
}

// showWhatLasts uses an answer from another time than the sleep's.
func (s *Sleep) showWhatLasts(c connection, asked time.Time) {
	isRecent := s.examined.Sub(asked) < peerLifetime
	switch {
	case c.settled:
		if c.outgoing && c.awaits != stacks.AwaitsRoom {
			c.awaits = stacks.AwaitsUnknown
		}
		s.showConnection(c, isRecent)
	case isRecent && c.awaits.IsBlocked() && s.pending.Awaits == stacks.AwaitsInput:
		s.pending.Awaits = stacks.AwaitsUnknown // An event loop that was held up just before or after is not known to be idle.
	}
}

// showConnection puts a connection into the wait. An idle poll gets no object, so that all such have one label.
func (s *Sleep) showConnection(c connection, withPeer bool) {
	wait := &s.pending
	wait.Awaits = c.awaits
	if wait.Kind != stacks.WaitPoll || c.awaits.IsBlocked() {
		wait.Object = c.name
	} else {
		wait.Object = ""
	}
	if withPeer {
		wait.Peer, wait.PeerName = c.peer.TGID, c.peer.Name
	}
}
