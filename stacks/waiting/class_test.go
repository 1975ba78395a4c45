package waiting

import (
	"strings"
	"testing"

	"pmprof/stacks"
)

// sleeper reads a stack as "main;poll" and a wait as "KIND CALL OBJECT".
func sleeper(stack, wait string) stacks.Sample {
	var table stacks.Table
	s := stacks.Sample{Thread: &stacks.Thread{}, Activity: stacks.WaitingActivity}
	for label := range strings.SplitSeq(stack, ";") {
		s.Stack = table.Push(s.Stack, &stacks.Frame{Label: label})
	}
	if wait != "" {
		words := append(strings.Fields(wait), "")
		s.Wait = &stacks.Wait{Kind: stacks.WaitKind(words[0]), Call: words[1], Object: words[2]}
	}
	return s
}

func TestClass(t *testing.T) {
	var classifier Classifier
	for _, c := range []struct {
		stack, wait string
		want        Class
	}{
		{"[app];[libc.so.6]", "lock futex 0x10", Locked},
		{"[app];[libc.so.6]", "condition futex 0x10", Idle},
		{"[app];[libc.so.6]", "", Waiting},
		{"[app];syscall", "other futex 0x10", Waiting},
		{"std::thread::park;syscall", "other futex 0x10", Idle},
		{"mysql_parse;[mariadbd];[libc.so.6]", "condition futex 0x10", Locked},
		{"mysql_parse;[mariadbd];poll", "poll poll", Blocked},
		{"mysql_parse;log_write_up_to;pthread_cond_wait", "condition futex 0x10", Blocked},
		{"[mariadbd];[liburing.so.2]", "poll io_uring_enter", Idle},
		{"main;read", "socket read 127.0.0.1:80", Idle},
		{"main;PQexec;poll", "poll poll", Blocked},
		{"main;write", "pipe write pipe:[7]", Blocked},
		{"main;read", "file read /mnt/slow", Blocked},
		{"main;read", "file read /dev/pts/1", Idle},
		{"main;ioctl", "other ioctl", Waiting},
		{"main;poll (poll.c:29);do_poll_[k];[poll]", "", Idle},
	} {
		s := sleeper(c.stack, c.wait)
		if got := classifier.Class(&s); got != c.want {
			t.Errorf("%s with %q is %v, want %v", c.stack, c.wait, got, c.want)
		}
	}
}

func TestNamesCorrectTheKindOfAFutex(t *testing.T) {
	round := stacks.Round{Samples: []stacks.Sample{
		sleeper("Mutex<i32>::lock;syscall", "other futex 0x10"),
		sleeper("Condvar::wait;syscall", "other futex 0x20"),
		sleeper("PyThread_acquire_lock_timed;sem_wait", "condition futex 0x30"),
		sleeper("ProcSleep;epoll_wait", "poll epoll_wait"),
		sleeper("mine;syscall", "other futex 0x40"),
	}}
	new(Classifier).Apply(&round)
	var got string
	for i := range round.Samples {
		got += Label(&round.Samples[i])
	}
	if want := "[lock 0x10][condition 0x20][lock 0x30][poll][other 0x40]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAProcessWithSeveralThreadsIsNoHolder(t *testing.T) {
	samples := []stacks.Sample{sleeper("flock", "lock flock /f"), sleeper("main", ""), sleeper("worker", "")}
	samples[0].Wait.Owner = 20
	samples[1].Thread, samples[2].Thread = &stacks.Thread{PID: 20, TID: 20}, &stacks.Thread{PID: 20, TID: 21}
	if new(Classifier).HoldersOf(samples[:2], Holders{}).Of(&samples[0]) == nil {
		t.Error("the only thread of the owner is not the holder")
	}
	if new(Classifier).HoldersOf(samples, Holders{}).Of(&samples[0]) != nil {
		t.Error("one of two threads was taken for the holder")
	}
}

func TestIdleNeedsEvidence(t *testing.T) {
	java := func(module string, frames ...stacks.Frame) func(*stacks.Sample) {
		return func(s *stacks.Sample) {
			var table stacks.Table
			s.Stack = table.Push(nil, &stacks.Frame{Module: module})
			for _, f := range append(frames, stacks.Frame{Name: "pthread_cond_wait"}) {
				s.Stack = table.Push(s.Stack, &f)
			}
		}
	}
	const jvm = "/usr/lib/jvm/lib/server/libjvm.so"
	for name, c := range map[string]struct {
		wait   string
		change func(*stacks.Sample)
		want   Class
	}{
		"holds others up":     {"timer nanosleep", func(s *stacks.Sample) { s.Holding = true }, Waiting},
		"waits to write":      {"poll poll", func(s *stacks.Sample) { s.Wait.Awaits = stacks.AwaitsRoom }, Blocked},
		"has asked":           {"socket read", func(s *stacks.Sample) { s.Wait.Awaits = stacks.AwaitsAnswer }, Blocked},
		"may have asked":      {"socket read", func(s *stacks.Sample) { s.Wait.Awaits = stacks.AwaitsUnknown }, Waiting},
		"frozen":              {"frozen epoll_wait", func(*stacks.Sample) {}, Blocked},
		"parked":              {"condition futex", java("[jit]", stacks.Frame{Name: "Unsafe_Park"}, stacks.Frame{Name: "Parker::park"}), Waiting},
		"parked, stripped":    {"condition futex", java("[jit]", stacks.Frame{Module: jvm}), Waiting},
		"Thread.sleep":        {"condition futex", java("[jit]", stacks.Frame{Module: jvm, Name: "JVM_Sleep"}, stacks.Frame{Module: jvm}), Idle},
		"a garbage collector": {"condition futex", java("/lib/libc.so.6", stacks.Frame{Module: jvm}), Idle},
	} {
		s := sleeper("main", c.wait)
		c.change(&s)
		if got := new(Classifier).Class(&s); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
