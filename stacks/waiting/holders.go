package waiting

import (
	"iter"
	"maps"
	"time"

	"pmprof/stacks"
)

// Evidence is how a holder is known.
type Evidence string

// The kinds of evidence, from the strongest to the weakest.
const (
	// ByOwner is a thread that the lock's memory or the kernel names.
	ByOwner Evidence = "owner"
	// ByWaker is a thread that went on to end the wait.
	ByWaker Evidence = "waker"
	// ByPeer is the process at the other end of a pipe or a socket.
	ByPeer Evidence = "peer"
)

// Holder is the thread or process that a thread waits for. Its zero value is nobody.
type Holder struct {
	ID       int
	Name     string
	Evidence Evidence
}

// HolderOf returns who is in the way of a sample. The peer of a thread that waits for work is not.
func (c *Classifier) HolderOf(s *stacks.Sample) Holder {
	switch wait := s.Wait; {
	case wait == nil:
	case wait.Owner != 0:
		return Holder{wait.Owner, wait.OwnerName, ByOwner}
	case wait.Waker != 0:
		return Holder{wait.Waker, wait.WakerName, ByWaker}
	case wait.Peer != 0 && c.Class(s) == Blocked:
		return Holder{wait.Peer, wait.PeerName, ByPeer}
	}
	return Holder{}
}

// HeldUp says whether a sample is time lost to another thread or process, known or not.
func (c *Classifier) HeldUp(s *stacks.Sample) bool {
	switch {
	case s.State() == stacks.Running:
		return false
	case s.Wait != nil && s.Wait.Standing:
		return false
	}
	return c.HolderOf(s).ID != 0 || c.Class(s) == Locked
}

// The rules for databases capture under this name whether a session has a transaction open.
const (
	transaction                         = "transaction"
	openTransaction, unknownTransaction = "1", "-1"
)

// Holders has a copy of the sample of each thread that is waited for in a round.
type Holders struct {
	classifier *Classifier
	byID       map[int]*heldBy
}

type heldBy struct {
	stacks.Sample
	// alone says that the round has no other thread of its process.
	alone bool
	// end is where the chain from this thread ends, once that has been followed.
	end     Chain
	visited bool
}

// HoldersOf finds the holders among the samples. earlier, which may be the zero value, has the holders of
// the same round before some of its samples were dropped.
func (c *Classifier) HoldersOf(samples []stacks.Sample, earlier Holders) Holders {
	var byID map[int]*heldBy
	for i := range samples {
		if id := c.HolderOf(&samples[i]).ID; id != 0 {
			if byID == nil {
				byID = map[int]*heldBy{}
			}
			byID[id] = nil
		}
	}
	if byID == nil {
		return Holders{classifier: c}
	}
	for id, before := range earlier.byID {
		byID[id] = &heldBy{Sample: before.Sample, alone: before.alone}
	}
	for i := range samples {
		tid := samples[i].Thread.TID
		if before, wanted := byID[tid]; wanted {
			byID[tid] = &heldBy{Sample: samples[i], alone: before == nil || before.alone}
		}
	}
	for i := range samples {
		if thread := samples[i].Thread; thread.TID != thread.PID && byID[thread.PID] != nil {
			byID[thread.PID].alone = false
		}
	}
	maps.DeleteFunc(byID, func(_ int, h *heldBy) bool { return h == nil })
	return Holders{c, byID}
}

// All yields the samples of the holders, in no order.
func (h Holders) All() iter.Seq[*stacks.Sample] {
	return func(yield func(*stacks.Sample) bool) {
		for _, holder := range h.byID {
			if !yield(&holder.Sample) {
				return
			}
		}
	}
}

// Of returns the sample of the thread that a sample waits for, or nil. When a whole process is waited
// for, as for a child, a peer or a file lock, its thread is known only if it has no other.
func (h Holders) Of(s *stacks.Sample) *stacks.Sample {
	if holder := h.of(s); holder != nil {
		return &holder.Sample
	}
	return nil
}

func (h Holders) of(s *stacks.Sample) *heldBy {
	if len(h.byID) == 0 {
		return nil
	}
	named := h.classifier.HolderOf(s)
	holder := h.byID[named.ID]
	if holder == nil {
		return nil
	}
	isProcess := named.Evidence == ByPeer || named.Evidence == ByOwner && ownedByProcess(s.Wait)
	if isProcess && !holder.alone {
		return nil
	}
	// The lock changed hands during the round, and the sample shows its holder before it got it.
	if !s.Wait.Deadlocked && sameLock(s, &holder.Sample) {
		return nil
	}
	return holder
}

func ownedByProcess(wait *stacks.Wait) bool {
	return wait.Kind == stacks.WaitChild || wait.Call == "flock" || wait.Call == "fcntl"
}

func sameLock(a, b *stacks.Sample) bool {
	return b.Wait != nil && b.Wait.Kind == stacks.WaitLock && a.Wait.Object == b.Wait.Object && a.Thread.PID == b.Thread.PID &&
		(a.Wait.Owner != 0 || a.Wait.Object != "")
}

// Chain is where the holders lead from one sample.
type Chain struct {
	// Last is a thread that is deadlocked, or that waits for nobody who was sampled.
	Last *stacks.Sample
	// Steps is 0 if Last is the sample itself. Otherwise Evidence is how Last is known to hold up the thread before it.
	Steps    int
	Evidence Evidence
}

// Follow follows the holders from a sample. In a cycle that is no deadlock, it stays at the sample.
func (h Holders) Follow(s *stacks.Sample) Chain {
	if chain := h.follow(s); chain.Last != nil {
		return chain
	}
	return Chain{Last: s}
}

// follow visits each holder once, since the queue for a row is one long chain. It gives no Last for a cycle.
func (h Holders) follow(s *stacks.Sample) Chain {
	next := h.of(s)
	if next == nil || s.Wait.Deadlocked {
		return Chain{Last: s}
	}
	if !next.visited {
		next.visited = true
		next.end = h.follow(&next.Sample)
	}
	chain := next.end
	if chain.Steps == 0 {
		chain.Evidence = h.classifier.HolderOf(s).Evidence
	}
	chain.Steps++
	return chain
}

// Deadlock returns a number for the cycle that a deadlocked sample is in: the lowest id of its threads.
func (h Holders) Deadlock(s *stacks.Sample) int {
	lowest := s.Thread.TID
	for range len(h.byID) {
		s = h.Of(s)
		if s == nil || s.Thread.TID == lowest {
			break
		}
		lowest = min(lowest, s.Thread.TID)
	}
	return lowest
}

// Marker is the stage that sets Wait.Standing, Sample.Holding and Sample.InTransaction. Its zero value is ready.
type Marker struct {
	classifier Classifier
	// firstJoins has the thread or child that each thread was first seen to wait for, at the start of the run.
	firstJoins map[int]int
	start      time.Duration
	waits      stacks.Cache[stacks.Wait, *stacks.Wait]
}

// startUp is the time that a program may take to reach the join in which it spends the run, as Java's launcher does.
const startUp = time.Second

// Apply marks a round.
func (m *Marker) Apply(round *stacks.Round) {
	if m.firstJoins == nil {
		m.firstJoins, m.start = map[int]int{}, round.Time
	}
	for i := range round.Samples {
		s := &round.Samples[i]
		s.InTransaction = s.Vars[transaction] == openTransaction
		if m.isStanding(s, round.Time) {
			wait := *s.Wait
			wait.Standing = true
			s.Wait = m.waits.Load(wait, func(w stacks.Wait) *stacks.Wait { return &w }, maxRemembered)
		}
	}
	holders := m.classifier.HoldersOf(round.Samples, Holders{})
	if len(holders.byID) == 0 {
		return
	}
	holding := map[int]bool{}
	for i := range round.Samples {
		if s := &round.Samples[i]; m.classifier.HeldUp(s) {
			for next := holders.Of(s); next != nil && !holding[next.Thread.TID]; next = holders.Of(next) {
				holding[next.Thread.TID] = true
			}
		}
	}
	for i := range round.Samples {
		round.Samples[i].Holding = holding[round.Samples[i].Thread.TID]
	}
}

func (m *Marker) isStanding(s *stacks.Sample, now time.Duration) bool {
	wait := s.Wait
	if wait == nil || wait.Owner == 0 || wait.Kind != stacks.WaitJoin && wait.Kind != stacks.WaitChild {
		return false
	}
	if m.firstJoins[s.Thread.TID] == 0 && now-m.start < startUp {
		m.firstJoins[s.Thread.TID] = wait.Owner
	}
	return m.firstJoins[s.Thread.TID] == wait.Owner && m.classifier.Class(s) == Idle
}
