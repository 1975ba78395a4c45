package stacks

import "time"

// Wait is what a thread waits for. A Wait never changes: a wait whose owner changes is a new one.
type Wait struct {
	Kind WaitKind
	// Call is the name of the system call, or "" for a wait outside any, such as a page fault.
	Call string
	// Object is the lock's symbol or address, the path, or the peer as 127.0.0.1:5432. It is "" when
	// there is none, or it is not known.
	Object string
	// Owner is the id of the thread or process that is waited for, as pmprof sees it. It is 0
	// unless it is proven.
	Owner int
	// OwnerName is the owner's short name, which tells who that is even if it is not sampled.
	OwnerName string
	// Deadlocked says that the thread is in a cycle of owners, and that a second look confirmed it.
	Deadlocked bool
	// Peer is the process at the other end of a pipe or a local socket, and PeerName its short name. It is 0
	// unless it is proven.
	Peer     int
	PeerName string
	// Awaits tells a wait for work on a pipe, on a socket or in a poll from one that holds the thread up.
	Awaits Awaits

	// The fields below are set by waiting.Resolver, from later rounds. Recordings do not store them.

	// Waker is the id of the thread that ended the wait. Where several threads wait for one lock, it is the
	// first to wake any of them. It is 0 if none is known.
	Waker     int
	WakerName string
	// Unended says that the wait still went on in the last round that could be looked at, so it has no waker yet.
	Unended bool
	// Handover says that the lock was changing hands, so that the thread which ended the wait is not given as its Waker.
	Handover bool
	// Standing says that the thread has done nothing since the run began but wait for a thread or a child to end.
	Standing bool
}

// Awaits is what a thread wants of the descriptors that it waits for.
type Awaits uint8

// Recordings store these numbers.
const (
	// AwaitsInput is input that the thread has not asked for, as far as is known. All other kinds of wait have it too.
	AwaitsInput Awaits = iota
	// AwaitsUnknown is input that may or may not be an answer.
	AwaitsUnknown
	// AwaitsAnswer is input on a connection that the process opened, and on which it sent last.
	AwaitsAnswer
	// AwaitsRoom is the room to write.
	AwaitsRoom
)

// IsBlocked says that the thread is known to be held up by whoever is at the other end.
func (a Awaits) IsBlocked() bool { return a == AwaitsAnswer || a == AwaitsRoom }

// WaitKind is the sort of thing that a thread waits for.
type WaitKind string

// The kinds of wait.
const (
	WaitLock      WaitKind = "lock"
	WaitCondition WaitKind = "condition"
	WaitJoin      WaitKind = "join"
	WaitChild     WaitKind = "child"
	WaitFile      WaitKind = "file"
	WaitPipe      WaitKind = "pipe"
	WaitSocket    WaitKind = "socket"
	WaitPoll      WaitKind = "poll"
	WaitTimer     WaitKind = "timer"
	WaitSignal    WaitKind = "signal"
	WaitFault     WaitKind = "fault"
	WaitFrozen    WaitKind = "frozen"
	WaitOther     WaitKind = "other"
)

// Wakeup is the end of a sleep that a round has shown. Shorter sleeps between two rounds have none,
// but for one in the same place that follows such a sleep's timeout.
type Wakeup struct {
	// Time counts from Info.Start.
	Time time.Duration
	// TID is the thread that slept.
	TID int
	// Waker is the thread that ended the sleep, whether it is sampled or not. It has no Title. It is nil if an
	// interrupt, a timer or a timeout ended the sleep, or a thread that pmprof cannot see.
	Waker *Thread
	// WakerAge is how long the waker had existed by then, or 0 if that is not known.
	WakerAge time.Duration
	// WakerAwake is how long ago a thread of the waker's own process had last woken it from a futex, or 0 if none had.
	WakerAwake time.Duration
	// Signal is the number of the signal that the waker was sending, or 0 if it sent none.
	Signal int
	// Bystander is the thread that was on the CPU if a software interrupt ended the sleep, and nil otherwise.
	// On the loopback network it is usually the sender, but by itself it proves nothing.
	Bystander *Thread
}
