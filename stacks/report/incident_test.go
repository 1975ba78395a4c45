package report

import (
	"slices"
	"strings"
	"testing"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
	"pmprof/stacks/waiting"
)

type beginner interface {
	stacks.Writer
	Begin(stacks.Info)
}

// tell returns what a writer makes of scripted rounds, once their holders are resolved.
func tell(t *testing.T, w beginner, info stacks.Info, script ...string) string {
	t.Helper()
	w.Begin(info)
	resolver, marker := waiting.Resolver{Patience: waiting.FullPatience}, waiting.Marker{}
	add := func(round stacks.Round) error {
		marker.Apply(&round)
		w.Add(round)
		return nil
	}
	for _, round := range stacktest.Script(script...) {
		_ = resolver.Add(round, add) // add never fails
	}
	_ = resolver.Flush(add)
	return string(stacktest.Write(t, w, info))
}

func incidentAt(round int, result *stacks.ExecResult) stacks.Info {
	start := time.Date(2026, 1, 31, 3, 12, 0, 0, time.UTC)
	trigger := stacks.Incident{Time: start.Add(time.Duration(round) * stacktest.Tick), Reason: "locked >= 3", Exec: result}
	return stacks.Info{Engine: "kernel", Start: start, Incidents: []stacks.Incident{trigger}}
}

func times(n int, line string) []string { return slices.Repeat([]string{line}, n) }

func TestAnIncidentLeadsWithItsOwnStallThoughAnEarlierOneWasLarger(t *testing.T) {
	script := slices.Concat(
		times(40, "a:lock@m b:lock@m c:lock@m h:client x:nap"), []string{"a<x"}, times(9, "h:open x:open"),
		times(5, "a:row h:open x:open"), times(16, "a:row b:row c:row h:open x:open"), []string{"a<h b<a c<b"},
		times(10, "h:client"), times(3, "a:row h:open"), []string{"a<h"},
	)
	info := incidentAt(60, &stacks.ExecResult{Output: "pid\tblocked by\r\n97\t\x1b[2J104\n", Failure: "exit status 1"})
	const want = `Incident at 03:12:06.000: locked >= 3
The stall began at 03:12:05.000, and lasted 2.0 s.

== h (104) holds up 3 threads
Holder   It is the waker: it ended the waits.
         100.0%: [idle in transaction] select h
           in read_command > poll; waits in poll
Held up  3 threads: update stock
           in mysql_parse > lock_wait

== The output of --exec at 03:12:06.000: exit status 1
pid	blocked by
97	?[2J104
`
	lead, rest, _ := strings.Cut(tell(t, new(Blockers), info, script...), "\nIn the whole recording:\n\n")
	if lead != want || !strings.HasPrefix(rest, "== x (120) holds up 1.4 threads on average") {
		t.Errorf("got\n%s\nand then\n%s", lead, rest)
	}
	if got := tell(t, new(Text), info, script...); !strings.HasPrefix(got, want) {
		t.Errorf("the text starts with\n%s", got)
	}
	if got := tell(t, new(Blockers), info, script[:45]...); !strings.HasPrefix(got, "== x") {
		t.Errorf("rounds that end before the trigger give\n%s", got)
	}
}

func TestAStallThatHasNotEndedHasSuspectsAndNoHolder(t *testing.T) {
	got := tell(t, new(Blockers), incidentAt(1, nil), "a:row b:row c:row h:open i:client", "a:row b:row c:row e:open h:open i:client")
	got, _, _ = strings.Cut(got, "\nIn the whole")
	expect(t, got, `
Incident at 03:12:00.100: locked >= 3
The stall began before 03:12:00.000, and had not ended after 0.1 s.

== A lock with no known holder holds up 3 threads
Holder   No owner is known, and the waits have not ended, so there is no waker yet.
Held up  3 threads: update stock
           in mysql_parse > lock_wait
Suspects These sessions have a transaction open. That proves nothing.
         h (104): [idle in transaction] select h
         e (101): [idle in transaction] select e
`)
}

func TestAWakerThatGaveUpWaitingIsNoHolder(t *testing.T) {
	got := tell(t, new(Blockers), stacks.Info{Engine: "kernel"}, "a:latch b:latch h:open", "a< b<a")
	if !strings.HasPrefix(got, "== A lock with no known holder holds up 1.0 threads") || !strings.Contains(got, "no thread was seen to end") {
		t.Error(got)
	}
}

func TestADumpGroupsWaitersWithAddressesOfTheirOwn(t *testing.T) {
	got := tell(t, new(Text), stacks.Info{}, "a:row b:row c:row d:lock@0x10 e:lock@0x20")
	for _, want := range []string{
		"\n3 threads, blocked: a (97), b (98), c (99)\n  waits for a condition\n    mysql_parse\n",
		"\n2 threads, blocked: d (100), e (101)\n  waits for a lock\n    pay\n",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from\n%s", want, got)
		}
	}
}

func TestAPeerIsNamedAsSuchAndAStandingJoinIsLeftOut(t *testing.T) {
	got := tell(t, new(Blockers), stacks.Info{}, "m:join a:ask z:nap")
	got, _, _ = strings.Cut(got, "\nThe holder")
	expect(t, got, `
== z (122) holds up 1 thread (100.0% of the waiting)
Holder   It is the peer: the process at the other end.
         in audit > nanosleep; waits for a timer
Held up  1 thread: in handle_request > recv; waits for socket 127.0.0.1:80, in recvfrom, with z (122) at the other end
`)
}
