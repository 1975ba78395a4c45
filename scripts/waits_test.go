package scripts

import (
	"strings"
	"testing"
	"time"

	"pmprof/stacks"
)

// threadsOf is roundOf with a thread for each stack. Their ids count from 1.
func threadsOf(texts ...string) *stacks.Round {
	round := roundOf(texts...)
	for i := range round.Samples {
		round.Samples[i].Thread = &stacks.Thread{PID: 1, TID: 1 + i, Name: "t", Process: "db", Title: "db: writer"}
	}
	return round
}

func lockOf(object string, owner int) *stacks.Wait {
	return &stacks.Wait{Kind: stacks.WaitLock, Call: "futex", Object: object, Owner: owner, OwnerName: "keeper"}
}

func TestARuleSeesTheWaitAndTheRound(t *testing.T) {
	rules := load(t, `
		function frame(f) return f.kernel and "kernel" or f.label:upper() end
		function stack(s)
			if not s.wait then return s.process, s.title, tostring(s.state), tostring(s.holder), s.round .. "", s.clock .. "", s end
			return s.state, s.wait.kind, s.wait.call, s.wait.object, s.wait.owner .. "", s.holder.tid .. "", s.holder
		end`)
	rules.SetStart(time.Unix(1000, 0))
	for _, number := range []string{"1", "2"} {
		round := threadsOf("pay", "audit")
		round.Time = 500 * time.Millisecond
		round.Samples[0].Activity, round.Samples[0].Wait = stacks.Sleeping, lockOf("ledger", 2)
		round.Samples[1].Stack = testTable.Push(round.Samples[1].Stack, testTable.Frame(stacks.Frame{Label: "vfs_read_[k]", Kernel: true}))
		expect(t, "fields", apply(t, rules, round),
			"sleep;lock;futex;ledger;2;2;AUDIT;kernel | db;db: writer;nil;nil;"+number+";1000.5;AUDIT;kernel")
	}
}

func TestAReportSeesTheRateAndTheStart(t *testing.T) {
	reporter := load(t, `function report(_, run) print(run.rate, run.start) end`).Reporter()
	for want, info := range map[string]stacks.Info{"99\t1000.25\n": {Rate: 99, Start: time.UnixMilli(1000250)}, "nil\tnil\n": {}} {
		var out strings.Builder
		if err := reporter.Write(&out, info); err != nil {
			t.Fatal(err)
		}
		expect(t, "report", out.String(), want)
	}
}

func TestBlame(t *testing.T) {
	stall := func() *stacks.Round {
		round := threadsOf("a;lock", "b;lock", "keep;usleep", "c;lock", "d;lock", "e;lock", "f;pthread_mutex_lock", "idle;poll")
		deadlocked := lockOf("own", 5)
		deadlocked.Deadlocked = true
		for i, wait := range []*stacks.Wait{lockOf("x", 2), lockOf("y", 3), nil, lockOf("z", 99), deadlocked, lockOf("other", 5)} {
			round.Samples[i].Wait = wait
		}
		return round
	}
	const want = "keep;usleep | keep;usleep | [owner not seen];keeper | [deadlock];d;lock | [deadlock];d;lock | [owner unknown];f;pthread_mutex_lock"
	expect(t, "blame", apply(t, load(t, "blame"), stall()), want)
	expect(t, "after a rule that drops the holder", apply(t, load(t, "busy", "blame"), stall()), want)

	unconfirmed := threadsOf("a", "b")
	unconfirmed.Samples[0].Wait, unconfirmed.Samples[1].Wait = lockOf("x", 2), lockOf("y", 1)
	expect(t, "a passing cycle", apply(t, load(t, "blame"), unconfirmed), "[owner not seen];keeper | [owner not seen];keeper")
}

func TestBlameFollowsWakers(t *testing.T) {
	round := threadsOf("a;ProcSleep", "b;ProcSleep", "keep;recv", "c;ProcSleep", "d;ProcSleep", "e;ProcSleep", "f;Mutex::lock", "g;Mutex::lock", "main;pthread_join")
	for i, waker := range map[int]int{0: 3, 1: 1, 3: 99, 4: 6, 5: 0, 6: 8} {
		round.Samples[i].Wait = &stacks.Wait{Kind: stacks.WaitPoll, Waker: waker, WakerName: "far"}
	}
	round.Samples[7].Activity = stacks.Runnable
	round.Samples[8].Wait = &stacks.Wait{Kind: stacks.WaitJoin, Owner: 3, Standing: true}
	expect(t, "blame", apply(t, load(t, "blame"), round),
		"keep;recv | keep;recv | [owner not seen];far | [owner unknown];e;ProcSleep | [owner unknown];e;ProcSleep | [handover];g;Mutex::lock")
}

func TestBlameMarksAHandover(t *testing.T) {
	round := threadsOf("a;lock", "b;lock")
	round.Samples[0].Wait = &stacks.Wait{Kind: stacks.WaitLock, Handover: true}
	round.Samples[1].Wait = &stacks.Wait{Kind: stacks.WaitLock}
	expect(t, "blame", apply(t, load(t, "blame"), round), "[handover];a;lock | [owner unknown];b;lock")
}

func TestARuleSeesTheWaker(t *testing.T) {
	rules := load(t, `pure = true
		function stack(s) return s.wait and table.concat({tostring(s.wait.waker), tostring(s.wait.waker_name), s.holder and s.holder[1]}, " ") end`)
	round := threadsOf("pay", "pay", "audit")
	round.Samples[0].Wait = &stacks.Wait{Kind: stacks.WaitLock, Waker: 3, WakerName: "keeper"}
	round.Samples[1].Wait = &stacks.Wait{Kind: stacks.WaitLock}
	expect(t, "waker", apply(t, rules, round), "3 keeper audit | nil nil")
}

func TestOnlySomeRulesAskForHolders(t *testing.T) {
	for source, want := range map[string]bool{
		"blame": true, "busy": true, "tidy": false,
		"function stack(s) return s['wait']['waker_name'] end": true, "function stack(s) --[[ no holder ]] return s end": false,
	} {
		if got := load(t, source).AsksForHolders(); got != want {
			t.Errorf("%s: %v", source, got)
		}
	}
}

func TestLocksKeepsARequestThatWaitsOnACondition(t *testing.T) {
	const blocked = "do_command;mysql_parse;[libengine.so];pthread_cond_timedwait;[libc.so.6]"
	expect(t, "locks", apply(t, load(t, "locks"), roundOf(blocked, "worker;pthread_cond_timedwait;[libc.so.6]")), blocked)
}

func TestStuckKeepsAThreadWhoseTimedWaitWokeOnce(t *testing.T) {
	rounds := []*stacks.Round{threadsOf("wait;clock_gettime")}
	for range 299 {
		rounds = append(rounds, threadsOf("wait;pthread_mutex_timedlock"))
	}
	if got := reportOn(t, load(t, "stuck"), rounds...); !strings.Contains(got, "1 thread, waiting for a lock: t (1)") {
		t.Error(got)
	}
}

func TestARuleTellsThrottledFromRunnable(t *testing.T) {
	rules := load(t, `pure = true function stack(s) return s.state .. " " .. tostring(s.throttled) end`)
	round := threadsOf("spin", "spin")
	round.Samples[0].Activity = stacks.Throttled
	round.Samples[1].Activity = stacks.Runnable
	expect(t, "throttled", apply(t, rules, round), "runnable true | runnable false")
}
