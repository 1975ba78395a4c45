package report

import (
	"strings"
	"testing"

	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
)

// trouble is a round with every kind of trouble. Its threads are t1, t2 and so on.
func trouble() stacks.Round {
	lock := func(object string, owner int, deadlocked bool) *stacks.Wait {
		return &stacks.Wait{Kind: stacks.WaitLock, Call: "futex", Object: object, Owner: owner, OwnerName: "o", Deadlocked: deadlocked}
	}
	read := func(peer string) *stacks.Wait {
		return &stacks.Wait{Kind: stacks.WaitSocket, Call: "read", Object: peer}
	}
	round := stacktest.Lines("read", "read", "sum", "pay", "pay", "audit", "move", "move", "rust", "far", "queued", "sync")
	for i, wait := range []*stacks.Wait{
		read("a:1"), read("\x1b:2"), nil, lock("ledger", 6, false), lock("ledger", 6, false), {Kind: stacks.WaitTimer},
		lock("x", 8, true), lock("y", 7, true), lock("0x10", 0, false), lock("z", 99, false), nil, nil,
	} {
		round.Samples[i].Activity, round.Samples[i].Wait = stacks.WaitingActivity, wait
	}
	round.Samples[2].Activity = stacks.RunningActivity
	round.Samples[10].Activity = stacks.Runnable
	round.Samples[11].Activity = stacks.Uninterruptible
	return round
}

func TestADumpLeadsWithTheTrouble(t *testing.T) {
	expect(t, stacktest.Output(t, new(Text), trouble()), `
== A deadlock holds up 2 threads
In cycle t7 (7): in move; waits for lock x, held by o (8)
         t8 (8): in move; waits for lock y, held by o (7)

== t6 (6) holds up 2 threads
Holder   It is the owner: the lock or the kernel names it.
         in audit; waits for a timer
Held up  2 threads: in pay; waits for lock ledger, held by o (6)

== o (99) holds up 1 thread
Holder   It is the owner: the lock or the kernel names it.
         No sample shows what it was doing. For another process, add it with -p or --children.
Held up  1 thread: in far; waits for lock z, held by o (99)

And 1 smaller cause.

1 thread, deadlocked: t7 (7)
  waits for lock x, held by o (8)
    move

1 thread, deadlocked: t8 (8)
  waits for lock y, held by o (7)
    move

1 thread, waiting: t6 (6)
  holds up 2 threads
  waits for a timer
    audit

2 threads, blocked: t4 (4), t5 (5)
  waits for lock ledger, held by o (6)
    pay

1 thread, blocked: t10 (10)
  waits for lock z, held by o (99)
    far

1 thread, blocked: t9 (9)
  waits for lock 0x10
    rust

1 thread, blocked (disk): t12 (12)
    sync

1 thread, runnable: t11 (11)
    queued

1 thread, running: t3 (3)
    sum

2 threads, idle: t1 (1), t2 (2)
  waits for socket ?:2, in read: 1 thread
  waits for socket a:1, in read: 1 thread
    read
`)
}

func TestBlockers(t *testing.T) {
	expect(t, stacktest.Output(t, new(Blockers), trouble()), `
== A deadlock holds up 2 threads (33.3% of the waiting)
In cycle t7 (7): in move; waits for lock x, held by o (8)
         t8 (8): in move; waits for lock y, held by o (7)

In the cycle, deadlocked: t7 (7), t8 (8)
  waits for lock x, held by o (8): 1 thread
  waits for lock y, held by o (7): 1 thread
    move

== t6 (6) holds up 2 threads (33.3% of the waiting)
Holder   It is the owner: the lock or the kernel names it.
         in audit; waits for a timer
Held up  2 threads: in pay; waits for lock ledger, held by o (6)

The holder, waiting: t6 (6)
  waits for a timer
    audit

Held up, blocked: t4 (4), t5 (5)
  waits for lock ledger, held by o (6)
    pay

== o (99) holds up 1 thread (16.7% of the waiting)
Holder   It is the owner: the lock or the kernel names it.
         No sample shows what it was doing. For another process, add it with -p or --children.
Held up  1 thread: in far; waits for lock z, held by o (99)

Held up, blocked: t10 (10)
  waits for lock z, held by o (99)
    far

== A lock with no known holder holds up 1 thread (16.7% of the waiting)
Holder   No owner is known, and only the kernel engine sees who ends a wait.
Held up  1 thread: in rust; waits for lock 0x10

Held up, blocked: t9 (9)
  waits for lock 0x10
    rust

== Other waits, which are not known to be idle and may have a holder too: 1 thread

Waiting, blocked (disk): t12 (12)
    sync
`)
	const twice = "== t6 (6) holds up 2.0 threads on average, in 4 samples (33.3% of the waiting)\n" +
		"Holder   It is the owner: the lock or the kernel names it.\n         100.0%: in audit; waits for a timer\n"
	if got := stacktest.Output(t, new(Blockers), trouble(), trouble()); !strings.Contains(got, twice) {
		t.Error(got)
	}
	if got := stacktest.Output(t, new(Blockers), stacktest.Lines("main")); !strings.HasPrefix(got, "No thread") {
		t.Error(got)
	}
}
