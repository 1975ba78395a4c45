package waiting

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
)

func resolveAll(r *Resolver, rounds []stacks.Round) (resolved []stacks.Round) {
	keep := func(round stacks.Round) error {
		round.Samples = slices.Clone(round.Samples)
		resolved = append(resolved, round)
		return nil
	}
	for _, round := range rounds {
		_ = r.Add(round, keep) // keep never fails
	}
	_ = r.Flush(keep)
	return resolved
}

// holdersIn writes "a>b" for a thread whose chain ends at b, "a>?" for one that is held up by nobody known,
// "a>..." if that is because its wait has not ended, and "a>~" if because the lock changed hands. Bars part the rounds.
func holdersIn(rounds []stacks.Round) string {
	var classifier Classifier
	var lines []string
	for _, round := range rounds {
		holders := classifier.HoldersOf(round.Samples, Holders{})
		var words []string
		for i := range round.Samples {
			s := &round.Samples[i]
			if !classifier.HeldUp(s) {
				continue
			}
			chain, end := holders.Follow(s), "?"
			switch unsampled := classifier.HolderOf(chain.Last); {
			case unsampled.ID != 0:
				end = "(" + unsampled.Name + ")"
			case chain.Steps > 0:
				end = chain.Last.Thread.Name
			case s.Wait.Handover:
				end = "~"
			case s.Wait.Unended:
				end = "..."
			}
			words = append(words, s.Thread.Name+">"+end)
		}
		lines = append(lines, strings.Join(words, " "))
	}
	return strings.TrimRight(strings.Join(lines, " | "), " |")
}

func TestWhoIsTheHolder(t *testing.T) {
	last := func(rounds []stacks.Round) *stacks.Wakeup { return &rounds[len(rounds)-1].Wakeups[0] }
	signal := func(number int) func([]stacks.Round) {
		return func(rounds []stacks.Round) { last(rounds).Signal = number }
	}
	for _, c := range []struct {
		name, script, want string
		change             func([]stacks.Round)
	}{
		{name: "the first wakeup counts for all waiters of a lock",
			script: "a:lock@m b:lock@m h:nap x:think | a<h b<x a:pay b:pay h:think x:think", want: "a>h b>h"},
		{name: "a wakeup just after the last round counts for it",
			script: "a<h a:lock@m b:lock@m h:nap", want: "a>h b>h", change: func(rounds []stacks.Round) { last(rounds).Time = stacktest.Tick / 2 }},
		{name: "the next hold has the next waker",
			script: "a:lock@m b:lock@m h:nap | a<h a:pay b:lock@m | b<a b:pay", want: "a>h b>h | b>a"},
		{name: "two locks have two holders",
			script: "a:lock@m b:lock@n h:nap x:nap | a<h b<x", want: "a>h b>x"},
		{name: "a queue for a row leads to its head",
			script: "a:row b:row c:row h:open x:open | a<h b<a c<b", want: "a>h b>h c>h"},
		{name: "two rows have two holders",
			script: "a:row b:row h:open x:open | a<h b:row x:open | b<x", want: "a>h b>x | b>x"},
		{name: "a timeout in the same place is one wait",
			script: "a:latch h:open | a:latch h:open | a< a:latch h:open | a<h", want: "a>h | a>h | a>h"},
		{name: "also if a round finds it running in between",
			script: "a:latch h:open | a:latch h:open | a< a:PortalRun;ProcSleep;CheckDeadLock | a:latch h:open | a<h", want: "a>h | a>h |  | a>h"},
		{name: "a timeout names nobody",
			script: "a:row h:open | a:row h:open | a< a:client h:open | a:row h:open | a<h", want: "a>? | a>? |  | a>h"},
		{name: "nor does a later wait of another statement",
			script: "a:row h:open | a:row h:open | a< a:row h:open | a<h", want: "a>? | a>? | a>h",
			change: func(r []stacks.Round) { r[2].Samples[0].Vars = map[string]string{"sql": "delete"} }},
		{name: "sleeps that are shorter than a round hide their wakeups",
			script: "a:row h:open | a< a:row h:open | a<h", want: "a>? | a>h"},
		{name: "a waiter that gave up still waited for the lock's holder",
			script: "a:lock@m b:lock@m h:nap | a< a:retry b:lock@m h:nap | b<h", want: "a>h b>h | b>h"},
		{name: "a missing wakeup may have been the first",
			script: "a:lock@m b:lock@m h:nap x:think | a:pay b:lock@m x:pay | b<x", want: "a>? b>? | b>x"},
		{name: "while a woken thread waits for a CPU, others take a mutex without waking anybody",
			script: "a:lock@m w:pay;Mutex::lock x:think | a:lock@m w:lock@m x:pay | a<x", want: "a>~ | a>x w>x"},
		{name: "a mutex that was seen at rest stays so until the next wakeup",
			script: "a:lock@m h:nap | a:lock@m w:pay;Mutex::lock h:nap | a<h", want: "a>h | a>h"},
		{name: "a row is never overtaken", script: "a:row w:mysql_parse;lock_wait h:open | a<h", want: "a>h"},
		{name: "a monitor's waiters lead to one holder", script: "a:monitor b:monitor h:nap | b<h a<b", want: "a>h b>h"},
		{name: "a newcomer overtook a monitor's waiter", script: "a:monitor b:monitor h:nap x:think | b<h a<x", want: "a>~ b>h"},
		{name: "a thread spins for the monitor", script: "a:monitor h:pay x:pay;ObjectMonitor::enter;TrySpin | a<x", want: "a>~"},
		{name: "the waker had to wait for the monitor itself", script: "a:monitor h:pay x:think | a<x", want: "a>~",
			change: func(r []stacks.Round) { last(r).WakerAwake = time.Millisecond }},
		{name: "a long hold loses only the instant before that", script: "a:monitor h:pay | a:monitor h:pay | a<h", want: "a>h | a>~",
			change: func(r []stacks.Round) { last(r).WakerAwake = time.Millisecond }},
		{name: "a holder lets go just after a timeout", script: "a:row h:open | a:row h:open | a< a<h", want: "a>h | a>h"},
		{name: "a pool is handed work", script: "a:pool b:pool h:accept | a<h b<h", want: ""},
		{name: "a wait that has not ended", script: "a:row h:open | a:row h:open", want: "a>... | a>..."},
		{name: "a goroutine has no waker to wait for", script: "a:lock@m | a:lock@m", want: "a>? | a>?",
			change: func(r []stacks.Round) { r[0].Samples[0].Thread.TID = 0 }},
		{name: "a waker that was not sampled", script: "a:latch | a<H", want: "a>(H)"},
		{name: "a waker that did not exist yet", script: "a:row | a:row x:open | a<x", want: "a>? | a>x",
			change: func(r []stacks.Round) { last(r).WakerAge = stacktest.Tick }},
		{name: "KILL QUERY from an idle session", script: "a:row h:open x:client | a:row h:open x:client | a<x", want: "a>? | a>?"},
		{name: "the thread of a pool that gets the COMMIT",
			script: "a:row x:other | a:row x:pool | a:row x:commit | a<x", want: "a>? | a>? | a>x"},
		{name: "MySQL's thread for timeouts", script: "a:row x:scan | a<x", want: "a>?",
			change: func(r []stacks.Round) { last(r).Waker.Name = "ib_srv_lock_to" }},
		{name: "a latch, also outside a transaction", script: "a:latch h:client | a<h", want: "a>h", change: signal(sigurg)},
		{name: "pg_cancel_backend", script: "a:latch h:open x:open | a<x", want: "a>?", change: signal(2)},
		{name: "a signal that interrupts a futex", script: "a:lock@m x:nap | a<x", want: "a>?", change: signal(sigurg)},
		{name: "an older PostgreSQL's latch", script: "a:latch h:open | a<h a:client", want: "a>h", change: signal(sigusr1)},
		{name: "and its other news", script: "a:latch x:open | a:latch x:open | a<x a:latch", want: "a>... | a>... | a>...", change: signal(sigusr1)},
		{name: "an owner that was read after a handover", script: "a:lock@m h:pay x:think | a<h", want: "a>h",
			change: func(r []stacks.Round) { r[0].Samples[0].Wait.Owner = 'x' }},
		{name: "a cycle of wakers is no deadlock, and leads nowhere", script: "a:row b:row | a<b b<a", want: "a>(b) b>(a)"},
		{name: "a peer with one thread", script: "a:ask z:nap", want: "a>z"},
		{name: "a peer with several", script: "a:ask z:pool Y:nap", want: "a>(z)"},
		{name: "the peer's thread that answers", script: "a:ask z:pool Y:nap | a<Y", want: "a>Y"},
		{name: "also over the loopback network", script: "a:ask z:pool Y:nap | a<Y", want: "a>Y",
			change: func(r []stacks.Round) { last(r).Bystander, last(r).Waker = last(r).Waker, nil }},
		{name: "but no thread of another process", script: "a:ask z:pool Y:nap x:send | a<x", want: "a>(z)"},
		{name: "a bystander names nobody at a lock", script: "a:latch x:open | a<x", want: "a>?",
			change: func(r []stacks.Round) { last(r).Bystander, last(r).Waker = last(r).Waker, nil }},
		{name: "a chain goes on into the peer", script: "a:lock@m h:ask z:nap | a<h", want: "a>z h>z"},
		{name: "the next file of one run", script: "h:open | a:row h:open | a<h", want: " | a>h",
			change: func(r []stacks.Round) { r[2].Source = 1 }},
		{name: "a file after a gap", script: "h:open | a:row h:open | a<h", want: " | a>...",
			change: func(r []stacks.Round) { r[2].Source, r[2].Time = 1, time.Minute }},
	} {
		rounds := stacktest.Script(strings.Split(c.script, "|")...)
		if c.change != nil {
			c.change(rounds)
		}
		if got := holdersIn(resolveAll(&Resolver{Patience: FullPatience}, rounds)); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestRoundsAreHeldOnlyWhileAWaitLastsAndNoLongerThanThePatience(t *testing.T) {
	r := Resolver{Patience: 3 * stacktest.Tick}
	var handed []int
	var resolved []stacks.Round
	waits := slices.Repeat([]string{"a:row h:open"}, 5)
	for _, round := range stacktest.Script(slices.Concat([]string{"a:pool h:open"}, waits, []string{"a<h a:pool", "a:pool"})...) {
		_ = r.Add(round, func(round stacks.Round) error {
			resolved = append(resolved, stacks.Round{Samples: slices.Clone(round.Samples)})
			return nil
		})
		handed = append(handed, len(resolved))
	}
	if got := fmt.Sprint(handed, holdersIn(resolved)); got != "[1 1 1 1 2 3 7 8] | a>... | a>... | a>h | a>h | a>h" {
		t.Error(got)
	}
}

func TestHeldRoundsAreBoundedAndSleepersTakeNoRoom(t *testing.T) {
	round := stacktest.Script(strings.Repeat("p:pool ", 1000) + "a:row h:work")[0]
	r, handed := Resolver{Patience: FullPatience}, 0
	add := func() {
		round.Time += time.Millisecond
		_ = r.Add(round, func(stacks.Round) error { handed++; return nil })
	}
	for range 500 {
		add()
	}
	if r.bytes > 200<<10 || handed > 0 {
		t.Errorf("500 equal rounds take %d bytes, and %d were handed on", r.bytes, handed)
	}
	long := strings.Repeat("x", 1<<20)
	for i := range 100 {
		round.Samples[1001].Vars = map[string]string{"sql": long[i:]}
		if add(); r.bytes > maxHeldBytes {
			t.Fatalf("%d bytes are held", r.bytes)
		}
	}
	if handed < 500 {
		t.Errorf("only %d rounds were handed on", handed)
	}
}

func TestTheResolverChangesNothingButTheWaits(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		doings := []string{"lock@m", "lock@n", "row", "latch", "pool", "open", "work"}
		var lines []string
		for range 40 {
			line := ""
			for letter := 'a'; letter < 'f'; letter++ {
				if random.IntN(4) == 0 {
					line += fmt.Sprintf(" %c<%c", letter, 'a'+random.IntN(6))
				}
				if random.IntN(10) > 0 {
					line += fmt.Sprintf(" %c:%s", letter, doings[(int(letter)+random.IntN(5)/4)%len(doings)])
				}
			}
			lines = append(lines, line)
		}
		rounds := stacktest.Script(lines...)
		resolved := resolveAll(&Resolver{Patience: time.Duration(seed%8) * stacktest.Tick}, rounds)
		if !slices.EqualFunc(rounds, resolved, func(a, b stacks.Round) bool {
			return a.Time == b.Time && slices.EqualFunc(a.Samples, b.Samples, func(before, after stacks.Sample) bool {
				if after.Wait != nil {
					after.Wait = new(*after.Wait)
					after.Wait.Waker, after.Wait.WakerName, after.Wait.Unended, after.Wait.Handover = 0, "", false, false
				}
				return before.Equal(&after)
			})
		}) {
			t.Errorf("seed %d changes the rounds", seed)
		}
	}
}

func TestAHolderIsNeverIdleAndAStandingJoinIsNoVictim(t *testing.T) {
	rounds := resolveAll(&Resolver{Patience: FullPatience}, stacktest.Script("a:row h:open x:open m:join z:pool", "a<h n:join z:pool"))
	rounds[1].Time = startUp
	var (
		marker     Marker
		classifier Classifier
		idle       string
	)
	for i := range rounds {
		marker.Apply(&rounds[i])
		for _, s := range rounds[i].Samples {
			if classifier.Class(&s) == Idle {
				idle += s.Thread.Name
			}
		}
		idle += " "
	}
	if got := idle + holdersIn(rounds); got != "xmz n a>h | n>z" {
		t.Error(got)
	}
}

// BenchmarkALongQueue shows that the time grows with the length of a row's queue, and not with its square.
func BenchmarkALongQueue(b *testing.B) {
	for _, length := range []int{100, 10_000} {
		samples := slices.Repeat(stacktest.Script("a:row")[0].Samples, length)
		for i := range samples {
			samples[i].Thread, samples[i].Wait = &stacks.Thread{TID: i + 1}, &stacks.Wait{Waker: i}
		}
		b.Run(fmt.Sprint(length), func(b *testing.B) {
			var classifier Classifier
			for b.Loop() {
				holders := classifier.HoldersOf(samples, Holders{})
				for i := range samples {
					holders.Follow(&samples[i])
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*length), "ns/waiter")
		})
	}
}
