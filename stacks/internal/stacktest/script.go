package stacktest

import (
	"strings"
	"time"

	"pmprof/stacks"
)

// Tick is the time between two rounds of a Script.
const Tick = 100 * time.Millisecond

// Script returns a round for each line. A thread is a letter, whose code is its id, and the words of a line are:
//
//	a:work       a runs in the function work
//	a:lock@0x10  a waits for the mutex at 0x10, which stores no owner
//	a:row        a waits for a row, on a condition of its own; a:latch is the same in poll, as in PostgreSQL
//	a:monitor    a waits for a Java monitor, on a condition of its own
//	a:pool       a waits for work, on a condition that it shares
//	a:client     a is a session that waits for its client, with no transaction open; a:open has one open
//	a:nap        a sleeps
//	a:join       a waits for z to end
//	a:ask        a waits for an answer from the process z
//	a<b          before this round, b woke a; in a<, it was a timer
//
// Capital letters are threads of the process z, and all others are of the process 1.
func Script(lines ...string) []stacks.Round {
	var m Maker
	threads := map[byte]*stacks.Thread{}
	thread := func(letter byte) *stacks.Thread {
		if threads[letter] == nil {
			threads[letter] = &stacks.Thread{PID: 1, TID: int(letter), Name: string(letter), Process: "db"}
			if letter == 'z' || letter < 'a' {
				threads[letter].PID = 'z'
			}
		}
		return threads[letter]
	}
	var rounds []stacks.Round
	for n, line := range lines {
		round := stacks.Round{Time: time.Duration(n) * Tick}
		for word := range strings.FieldsSeq(line) {
			if word[1] == ':' {
				round.Samples = append(round.Samples, m.scripted(thread(word[0]), word[2:]))
				continue
			}
			wakeup := stacks.Wakeup{Time: round.Time - Tick/2, TID: int(word[0])}
			if len(word) > 2 {
				wakeup.Waker = thread(word[2])
			}
			round.Wakeups = append(round.Wakeups, wakeup)
		}
		rounds = append(rounds, round)
	}
	return rounds
}

func (m *Maker) scripted(thread *stacks.Thread, doing string) stacks.Sample {
	s := stacks.Sample{Thread: thread, Activity: stacks.Sleeping, Count: 1}
	var stack string
	switch kind, object, _ := strings.Cut(doing, "@"); kind {
	case "lock":
		stack, s.Wait = "pay;Mutex::lock", &stacks.Wait{Kind: stacks.WaitLock, Call: "futex", Object: object}
	case "row":
		stack, s.Wait = "mysql_parse;lock_wait", &stacks.Wait{Kind: stacks.WaitCondition, Call: "futex", Object: "0x" + thread.Name}
		s.Vars = map[string]string{"sql": "update stock", "transaction": "1"}
	case "latch":
		stack, s.Wait = "PortalRun;ProcSleep", &stacks.Wait{Kind: stacks.WaitPoll, Call: "epoll_wait"}
		s.Vars = map[string]string{"sql": "update stock", "transaction": "1"}
	case "monitor":
		stack, s.Wait = "pay;ObjectMonitor::enter;park", &stacks.Wait{Kind: stacks.WaitCondition, Call: "futex", Object: "0x" + thread.Name}
	case "pool":
		stack, s.Wait = "worker;pthread_cond_wait", &stacks.Wait{Kind: stacks.WaitCondition, Call: "futex", Object: "jobs"}
	case "client", "open":
		stack, s.Wait = "read_command;poll", &stacks.Wait{Kind: stacks.WaitPoll, Call: "poll"}
		s.Vars = map[string]string{"transaction": map[string]string{"client": "0", "open": "1"}[kind], "last_sql": "select " + thread.Name}
	case "nap":
		stack, s.Wait = "audit;nanosleep", &stacks.Wait{Kind: stacks.WaitTimer, Call: "nanosleep"}
	case "join":
		stack, s.Wait = "main;pthread_join", &stacks.Wait{Kind: stacks.WaitJoin, Call: "futex", Owner: 'z', OwnerName: "z"}
	case "ask":
		stack, s.Wait = "handle_request;recv", &stacks.Wait{Kind: stacks.WaitSocket, Call: "recvfrom", Object: "127.0.0.1:80", Peer: 'z', PeerName: "z"}
	default:
		stack, s.Activity = doing, stacks.OnCPU
	}
	s.Stack = m.Parse(stack)
	return s
}
