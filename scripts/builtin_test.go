package scripts

import (
	"strings"
	"testing"
	"time"

	"pmprof/stacks"
)

func TestEveryBuiltinHasASummaryAndWorksAsAFile(t *testing.T) {
	var names []string
	for _, rule := range Builtins() {
		names = append(names, rule.Name)
		source, err := Source(rule.Name)
		if err != nil || !strings.HasPrefix(source, "-- "+rule.Summary+"\n") || len(rule.Summary) > 100 {
			t.Errorf("%s: summary %q: %v", rule.Name, rule.Summary, err)
		}
		const stack = "main;f<int>;f<int>;pthread_mutex_lock;futex_wait"
		expect(t, rule.Name, apply(t, load(t, source), roundOf(stack)), apply(t, load(t, rule.Name), roundOf(stack)))
	}
	expect(t, "names", strings.Join(names, " "), "blame busy locks modules mysql pools postgres squash stuck tidy")
}

func TestTidy(t *testing.T) {
	rules := load(t, "tidy")
	for name, want := range map[string]string{
		"std::map<int, std::vector<char> >::insert":                              "std::map::insert",
		"std::__cxx11::basic_string<char>::_M_append (basic_string.tcc:420)":     "std::basic_string::_M_append (basic_string.tcc:420)",
		"(anonymous namespace)::Box<int>::operator()":                            "Box::operator()",
		"Box<int>::operator()(int) const":                                        "Box::operator()",
		"std::operator<< <std::char_traits<char> >":                              "std::operator<<",
		"std::operator< <int, int>":                                              "std::operator<",
		"Key<int>::operator>=":                                                   "Key::operator>=",
		"Key<int>::operator<=>":                                                  "Key::operator<=>",
		"Ptr<Key<int> >::operator->":                                             "Ptr::operator->",
		"Map<int>::operator[](int)":                                              "Map::operator[]",
		"operator new":                                                           "operator new",
		"std::thread::_Invoker<std::tuple<main()::<lambda()> > >::_M_invoke<0>":  "std::thread::_Invoker::_M_invoke",
		"main()::<lambda(int)>::operator()":                                      "main::{lambda}::operator()",
		"run(int)::{lambda(int)#2}::operator()":                                  "run::{lambda#2}::operator()",
		"name[abi:cxx11](int) [clone .cold]":                                     "name",
		"parse.constprop.0.isra.0":                                               "parse",
		"std::sync::mpmc::list::{impl#3}::recv::{closure#1}<[u8; 4]>":            "std::sync::mpmc::list::recv::{closure#1}",
		"core::ops::function::FnOnce::call_once<fn() -> i32, ()>":                "core::ops::function::FnOnce::call_once",
		"<alloc::vec::Vec<T> as core::ops::drop::Drop>::drop::h0123456789abcdef": "alloc::vec::Vec::drop",
		"core::fmt::num::<impl core::fmt::Debug for u32>::fmt":                   "u32::fmt",
		"core::ptr::drop_in_place::<alloc::string::String>":                      "core::ptr::drop_in_place",
		"main.(*Server).Serve":                                                   "main.(*Server).Serve",
		"slices.Sort[go.shape.[]int,go.shape.int]":                               "slices.Sort",
		"__GI___libc_read":                                                       "read",
		"___pthread_mutex_lock":                                                  "pthread_mutex_lock",
		"clock_nanosleep@@GLIBC_2.17":                                            "clock_nanosleep",
		"avoid_lock":                                                             "avoid_lock",
		"[libstdc++.so.6]":                                                       "[libstdc++.so.6]",
		"broken<int":                                                             "broken<int",
		"<>":                                                                     "<>",
	} {
		round := roundOf("x")
		round.Samples[0].Stack = testTable.Stack(testTable.Frame(stacks.Frame{Label: name}))
		expect(t, name, apply(t, rules, round), want)
	}
}

func TestSquash(t *testing.T) {
	rules := load(t, "squash")
	for stack, want := range map[string]string{
		"main;fib;fib;fib;add":                          "main;fib;add",
		"main;expr;term;atom;expr;term;atom;expr;lex":   "main;expr;term;atom;expr;lex",
		"main;a;a;b;a;b;b;c":                            "main;a;b;c",
		"main;call;a;call;b":                            "main;call;a;call;b",
		"main;" + strings.Repeat("a;b;", 2000) + "leaf": "main;a;b;leaf",
	} {
		expect(t, want, apply(t, rules, roundOf(stack)), want)
	}
}

func TestPools(t *testing.T) {
	rules := load(t, "pools")
	for name, want := range map[string]string{
		"worker-3": "worker", "worker 12": "worker", "worker7": "worker", "ib_io_rd-1": "ib_io_rd", "pool-2-thread-1": "pool-thread",
		"pool-2-thread-": "pool-thread", "GC Thread#0": "GC Thread", "io[3]": "io", "io_thd_1_2": "io_thd", "rocksdb:low0": "rocksdb:low",
		"s3": "s3", "cc1": "cc1", "bzip2": "bzip2", "http2-server": "http2-server", "mysqld": "mysqld", "42": "42", "": "[unnamed]",
	} {
		round := roundOf("main")
		round.Samples[0].Thread = &stacks.Thread{Name: name, Process: "bzip2"}
		expect(t, name, apply(t, rules, round), want+";main")
	}
}

func TestModules(t *testing.T) {
	round := roundOf("[libc.so.6];main;run;[libz.so.1];[libz.so.1];callback", "x")
	round.Samples[1].Stack = testTable.Stack(
		testTable.Frame(stacks.Frame{Label: stacks.Truncated, Name: stacks.Truncated}), testTable.Frame(stacks.Frame{Label: "f"}))
	expect(t, "modules", apply(t, load(t, "modules"), round), "libc.so.6;app;libz.so.1;app | [truncated];[unknown]")
}

// Each of these waits for a lock, and is cut at the "|".
var lockStacks = []string{
	"run;___pthread_mutex_lock|lll_mutex_lock_optimized;__GI___lll_lock_wait;futex_wait",
	"run;___pthread_mutex_timedlock64|__futex_clocklock64;__GI___futex_abstimed_wait64;__futex_abstimed_wait_common",
	"run;___pthread_rwlock_wrlock|__pthread_rwlock_wrlock_full64;__GI___futex_abstimed_wait64",
	"run;malloc;__GI___lll_lock_wait_private|futex_wait",
	"run;___pthread_cond_wait;__pthread_mutex_cond_lock|__GI___lll_lock_wait;futex_wait",
	"run;pthread_mutex_lock@@GLIBC_2.2.5|[libc.so.6]",
	"run;__pthread_mutex_timedlock|__timedwait;__timedwait_cp;__futex4_cp;__syscall_cp_c",
	"run;fputs;__lockfile|__futexwait",
	"run;std::lock_guard<std::mutex>::lock_guard;std::mutex::lock|__gthread_mutex_lock;___pthread_mutex_lock",
	"run;std::shared_mutex::lock_shared()|std::__glibcxx_rwlock_rdlock;pthread_rwlock_rdlock;[libc.so.6]",
	"run;std::sync::poison::mutex::Mutex<i32>::lock<i32>|std::sys::sync::mutex::futex::Mutex::lock_contended;syscall",
	"run;std::sys::sync::rwlock::futex::RwLock::read_contended::h0123456789abcdef|std::sys::pal::unix::futex::futex_wait;syscall",
	"run;<parking_lot::raw_mutex::RawMutex>::lock_slow|syscall",
	"runtime.mallocgc;runtime.lock|runtime.lock2;runtime.futexsleep;runtime.futex",
	"main.run;sync.(*Mutex).Lock|internal/sync.(*Mutex).lockSlow;runtime.procyield",
	"open_table;safe_mutex_lock|pthread_mutex_lock;_L_mutex_lock_1133;__lll_mutex_lock_wait",
	"btr_cur_search;rw_lock_s_lock_spin|sync_array_wait_event;os_event_wait_low;pthread_cond_wait",
	"row_search_mvcc;lock_wait_suspend_thread|os_event::wait_low;___pthread_cond_wait;__futex_abstimed_wait_common64",
	"MDL_context::acquire_lock;MDL_wait::timed_wait|pthread_cond_timedwait;[libc.so.6]",
	"main;acquire_timed;PyThread_acquire_lock_timed|__new_sem_wait_slow64;do_futex_wait",
	"run;ObjectMonitor::enter(JavaThread*)|os::PlatformEvent::park();pthread_cond_wait;[libc.so.6]",
	"XLogInsert;LWLockAcquire|PGSemaphoreLock;[libc.so.6];[libc.so.6]",
	"LockAcquireExtended;ProcSleep|WaitLatch;WaitEventSetWait;epoll_wait",
}

var idleStacks = []string{
	"run;___pthread_cond_timedwait64;__pthread_cond_wait_common;__GI___futex_abstimed_wait_cancelable64;__futex_abstimed_wait_common64",
	"run;__new_sem_wait;__new_sem_wait_slow64;do_futex_wait",
	"run;__sleep;__GI___nanosleep;__GI___clock_nanosleep",
	"run;__GI___sigwait;__GI___sigtimedwait",
	"run;__libc_pause", "run;__GI___poll", "run;epoll_wait", "run;__libc_accept", "run;__GI___wait4",
	"run;__GI___libc_read;__GI___libc_read",
	"run;pthread_cond_wait;[libc.so.6]",
	"run;__GI___poll;__syscall_cancel;__internal_syscall_cancel;__syscall_cancel_arch",
	"run;__pthread_cond_timedwait;__timedwait_cp;__futex4_cp;__syscall_cp_c;__cp_end",
	"run;std::future<int>::get;std::__atomic_futex_unsigned_base::_M_futex_wait_until(unsigned int*, bool);syscall",
	"run;std::__detail::__platform_wait<int>;syscall",
	"run;std::thread::thread::Thread::park;std::sys::pal::unix::futex::futex_wait;syscall",
	"runtime.schedule;runtime.stopm;runtime.mPark;runtime.notesleep;runtime.futexsleep;runtime.futex",
	"runtime.findRunnable;runtime.netpoll;internal/runtime/syscall/linux.EpollWait;internal/runtime/syscall/linux.Syscall6",
	"main.run;syscall.read;syscall.Syscall;syscall.RawSyscall6;internal/runtime/syscall/linux.Syscall6",
	"io_handler_thread;LinuxAIOHandler::collect;io_getevents;syscall",
	"dispatch_command;mysql_binlog_send;pthread_cond_timedwait",
	"do_command;my_net_read;vio_read;read",
	"PostgresMain;secure_read;WaitEventSetWait;epoll_wait",
	"run;pthread_mutex_lock;[signal handler];on_signal;pause",
}

var workStacks = []string{
	"main;[libc.so.6];[libc.so.6]", "run;futex_wait;syscall",
	"run;compute", "run;pread64", "run;__GI_fsync", "run;__GI___libc_write",
	"run;___pthread_mutex_unlock;__GI___lll_lock_wake", "run;std::mutex::unlock", "run;avoid_lock", "run;Cache::read", "run;block",
	"run;poll;on_event;parse", "run;select;[libz.so.1]",
	"main.run;syscall.fsync;syscall.Syscall;internal/runtime/syscall/linux.Syscall6",
	"trx_commit;log_write_up_to;os_event::wait_low;pthread_cond_wait",
	"CommitTransaction;SyncRepWaitForLSN;WaitLatch;epoll_wait",
}

func TestLocksAndBusy(t *testing.T) {
	locks, busy := load(t, "locks"), load(t, "busy")
	for _, text := range lockStacks {
		cut, _, _ := strings.Cut(text, "|")
		whole := strings.Replace(text, "|", ";", 1)
		expect(t, "locks", apply(t, locks, roundOf(whole)), cut)
		expect(t, "busy", apply(t, busy, roundOf(whole)), whole)
	}
	expect(t, "locks of the idle", apply(t, locks, roundOf(idleStacks...)), "")
	expect(t, "busy of the idle", apply(t, busy, roundOf(idleStacks...)), "")
	expect(t, "locks of the working", apply(t, locks, roundOf(workStacks...)), "")
	for _, stack := range workStacks {
		expect(t, "busy", apply(t, busy, roundOf(stack)), stack)
	}
}

func TestLocksAndBusyHeedTheThreadsState(t *testing.T) {
	inState := func(state stacks.State) *stacks.Round {
		round := roundOf("f;read", "f;[libc.so.6]", "f;pthread_spin_lock", "f;nanosleep")
		for i := range round.Samples {
			round.Samples[i].Activity = state.Activity()
		}
		return round
	}
	expect(t, "running", apply(t, load(t, "busy"), inState(stacks.Running)), "f;read | f;[libc.so.6] | f;pthread_spin_lock | f;nanosleep")
	expect(t, "unknown", apply(t, load(t, "busy"), inState(stacks.Unknown)), "f;[libc.so.6] | f;pthread_spin_lock")
	writing := roundOf("f")
	writing.Samples[0].Stack = testTable.Stack(
		testTable.Frame(stacks.Frame{Label: "write", Name: "write", Module: "/lib/libc.so.6"}), stackOf("[libc.so.6]").Leaf())
	expect(t, "asleep in a named call", apply(t, load(t, "busy"), writing), "write;[libc.so.6]")
	expect(t, "spinning", apply(t, load(t, "locks"), inState(stacks.Running)), "f;pthread_spin_lock;[on cpu]")
}

func TestStuck(t *testing.T) {
	var rounds []*stacks.Round
	for i, moving := range []string{"a", "a", "b", "a"} {
		round := roundOf("main;pause", "pay;pthread_mutex_lock", "pay;pthread_mutex_lock", "spin", moving, "ended")
		for n := range round.Samples {
			round.Samples[n].Thread = &stacks.Thread{PID: 1, TID: 4000000 + n, Name: "t"}
		}
		round.Samples[3].Activity, round.Time = stacks.RunningActivity, time.Duration(i)*time.Second
		if i > 1 {
			round.Samples = round.Samples[:5]
		}
		rounds = append(rounds, round)
	}
	expect(t, "report", reportOn(t, load(t, "stuck"), rounds...), `4 of 6 threads kept the same stack in 4 rounds over 1.5 s.

2 threads, waiting for a lock: t (4000001), t (4000002)
    pay                 pay.c:1
    pthread_mutex_lock  pthread_mutex_lock.c:2

1 thread, on a CPU: t (4000003)
    spin  spin.c:1

1 thread, idle: t (4000000)
    main   main.c:1
    pause  pause.c:2
`)
	sums := roundOf("pay", "pay") // as from a pprof file
	for n := range sums.Samples {
		at := testTable.Frame(stacks.Frame{Label: "pay", File: "pay.c", Line: 10 + n})
		sums.Samples[n] = stacks.Sample{Thread: &stacks.Thread{TID: 1 + n}, Stack: testTable.Stack(at), Count: 9}
	}
	expect(t, "sums, on two lines of a function", reportOn(t, load(t, "stuck"), sums), `2 of 2 threads kept the same stack in 9 rounds over 1.5 s.

1 thread, blocked or busy: 1
    pay  pay.c:10

1 thread, blocked or busy: 2
    pay  pay.c:11
`)
	if got := reportOn(t, load(t, "stuck"), roundOf("a")); !strings.HasPrefix(got, "Cannot tell") {
		t.Errorf("one round: %s", got)
	}
}
