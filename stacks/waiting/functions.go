package waiting

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"pmprof/stacks"
)

// role is what a function on a stack tells about the thread.
type role uint8

const (
	ordinary role = iota
	// A thread anywhere inside such a function is taking a lock.
	takesLock
	// Every wait inside such a function keeps a client waiting too.
	servesRequest
	// Every wait inside such a function is for a result: of the disk, a replica or another server.
	awaitsResult
	// The callers of such a function, such as a signal handler, say nothing about the waits inside it.
	hidesCallers
	// These three are waits for work when they are the innermost call.
	awaitsCondition
	awaitsEvent
	readsInput
	// Such a function only passes a call on to the kernel, and says nothing by itself.
	wrapper
)

// knownFunctions lists functions by their plainName. A * at either end stands for any text. The
// first role that has a match counts.
var knownFunctions = []struct {
	role  role
	names []string
}{
	{takesLock, strings.Fields(`
		pthread_mutex_lock* pthread_mutex_timedlock* pthread_mutex_clocklock* pthread_mutex_cond_lock* pthread_spin_lock
		pthread_rwlock_rdlock* pthread_rwlock_wrlock* pthread_rwlock_timed* pthread_rwlock_clock* mtx_lock mtx_timedlock
		lll_lock_wait* lll_mutex_lock* lll_timedlock_wait lll_clocklock_wait lll_robust_lock_wait L_lock_* L_mutex_lock_*
		flockfile flock lockf cxa_guard_acquire malloc_mutex_lock_slow

		*mutex::lock *mutex::lock_shared *mutex::try_lock_for *mutex::try_lock_until *Mutex::Lock *Mutex::LockSlow*
		*Mutex::ReaderLock *SpinLock::SlowLock

		*Mutex::lock *::lock_contended *RwLock::read *RwLock::write *::read_contended *::write_contended
		*::lock_slow *::lock_shared_slow *::lock_exclusive_slow *::lock_upgradable_slow *ReentrantLock::lock

		runtime.lock runtime.lock2 runtime.lockWithRank *sync.Mutex.Lock *sync.Mutex.lockSlow sync.RWMutex.Lock sync.RWMutex.RLock

		safe_mutex_lock inline_mysql_mutex_lock inline_mysql_rwlock_rdlock inline_mysql_rwlock_wrlock thr_lock wait_for_lock
		MDL_wait::timed_wait mutex_spin_wait mutex_enter_func mutex_enter_inline PolicyMutex::enter sync_array_wait_event
		rw_lock_s_lock_spin rw_lock_x_lock_func rw_lock_sx_lock_func rw_lock_x_lock_wait* lock_wait lock_wait_suspend_thread
		srv_suspend_mysql_thread srv_conc_enter_innodb* *::wait_and_lock ssux_lock_impl::rd_wait ssux_lock_impl::wr_wait

		LWLockAcquire LWLockAcquireOrWait LWLockWaitForVar s_lock perform_spin_delay WaitOnLock ProcSleep
		XactLockTableWait LockBufferForCleanup

		take_gil PyThread_acquire_lock PyThread_acquire_lock_timed* PyMutex_Lock*
		ObjectMonitor::enter ObjectMonitor::EnterI ObjectMonitor::ReenterI`)},
	{servesRequest, strings.Fields(`
		dispatch_command mysql_parse mysql_execute_command mysqld_stmt_execute dispatch_sql_command
		exec_simple_query exec_execute_message PortalRun standard_ExecutorRun standard_ProcessUtility
		processCommand ngx_http_process_request ngx_http_core_run_phases ap_process_request ap_run_handler php_execute_script
		*handle_request *process_request *serve_request *handleRequest *HandleRequest *processRequest *ProcessRequest *.ServeHTTP`)},
	{awaitsResult, strings.Fields(`
		log_write_up_to log_wait_for_* buf_wait_for_read buf_flush_wait* MYSQL_BIN_LOG::ordered_commit Item_func_sleep::val_int
		XLogFlush WaitIO SyncRepWaitForLSN
		getaddrinfo gethostbyname* PQexec* PQgetResult mysql_real_query redisGetReply curl_easy_perform`)},
	// A replica's connection stays within one request, in which it waits for new transactions.
	{hidesCallers, strings.Fields(`mysql_binlog_send`)},
	{awaitsCondition, strings.Fields(`
		pthread_cond_wait* pthread_cond_timedwait* pthread_cond_clockwait pthread_barrier_wait cnd_wait cnd_timedwait
		sem_wait* sem_timedwait sem_clockwait semop semtimedop
		*::__platform_wait* *::_M_futex_wait_until* *Parker::park* *hread::park* *Condvar::wait*
		gomp_barrier_wait* gomp_team_barrier_wait*
		runtime.futexsleep runtime.notesleep runtime.notetsleep* runtime.sigNoteSleep`)},
	{awaitsEvent, strings.Fields(`
		pthread_join pthread_clockjoin* pthread_timedjoin* thrd_join wait waitpid waitid wait3 wait4
		thrd_sleep sleep usleep nanosleep* clock_nanosleep* runtime.usleep
		pause sigwait sigwaitinfo sigtimedwait sigsuspend do_sigwait do_sigtimedwait
		poll ppoll select pselect pselect32 epoll_wait epoll_pwait epoll_pwait2 runtime.netpoll runtime.epollwait *.EpollWait
		io_getevents io_pgetevents io_uring_wait* io_uring_get_cqe io_uring_enter* aio_uring::thread_routine`)},
	{readsInput, strings.Fields(`
		read readv read_nocancel recv recvfrom recvmsg recvmmsg accept accept4 msgrcv mq_receive mq_timedreceive
		syscall.read syscall.recvfrom syscall.accept4`)},
	{wrapper, strings.Fields(`
		syscall syscall_cp* syscall_cancel* internal_syscall_cancel cp_begin cp_end sccp kernel_vsyscall futex4_cp
		futex_wait* futex_abstimed_wait* futex_reltimed_wait* do_futex_wait timedwait timedwait_cp *::futex_wait
		syscall0 syscall1 syscall2 syscall3 syscall4 syscall5 syscall6
		runtime.futex *.Syscall *.Syscall6 *.RawSyscall *.RawSyscall6`)},
}

// roleOf looks a frame up by its name, or by its label if it has nothing else.
func roleOf(f *stacks.Frame) role {
	name := cmp.Or(f.Name, f.Label, f.ModuleName())
	switch {
	case f.Language == stacks.Python: // Such a function may have any name, and python.go knows which count.
		return pythonRequestRole(name)
	case f.Kernel || f.Interpreter || strings.HasSuffix(name, "_[k]") || isWaitLabel(name):
		return wrapper
	case name == stacks.SignalHandler:
		return hidesCallers
	case name == "__lock" || name == "__lockfile": // musl's own locks, whose plain names are too common
		return takesLock
	case f.Name == "" && IsLibc(strings.TrimPrefix(name, "[")):
		return wrapper
	}
	return roleOfName(plainName(name))
}

// parksJavaThread recognises Unsafe_Park. In a stripped JVM that is a nameless function which generated code has
// called; Thread.sleep and Object.wait keep their names there. caller is nil for the root.
func parksJavaThread(caller, f *stacks.Frame) bool {
	fromJava := caller != nil && caller.Module == "[jit]"
	return strings.HasPrefix(f.Name, "Unsafe_Park") || fromJava && f.Name == "" && f.ModuleName() == "libjvm.so"
}

func roleOfName(name string) role {
	for _, known := range knownFunctions {
		if slices.ContainsFunc(known.names, func(pattern string) bool { return matches(pattern, name) }) {
			return known.role
		}
	}
	return ordinary
}

func matches(pattern, name string) bool {
	text, anyStart := strings.CutPrefix(pattern, "*")
	text, anyEnd := strings.CutSuffix(text, "*")
	switch {
	case anyStart && anyEnd:
		return strings.Contains(name, text)
	case anyStart:
		return strings.HasSuffix(name, text)
	case anyEnd:
		return strings.HasPrefix(name, text)
	}
	return name == text
}

var libcName = regexp.MustCompile(`^(libc[.-]|libpthread[.-]|ld-musl-)`)

// IsLibc says whether a module, named without its folder, is the C library or its thread library.
func IsLibc(module string) bool { return libcName.MatchString(module) }

var (
	sourcePlace       = regexp.MustCompile(` \([^()]*\)$`)
	goReceiver        = regexp.MustCompile(`\.\(\*(\w+)\)`)
	rustSelfType      = regexp.MustCompile(`^<([^<> ]+).*?>::`)
	templateArguments = regexp.MustCompile(`<[^<>]*>`)
	libcDecoration    = regexp.MustCompile(`^(__GI_)?(__new_|_+libc_)?_*|(_time64|64|\.abi0)$`)
)

// plainName turns __GI___libc_read into read, ___pthread_cond_timedwait64 into pthread_cond_timedwait,
// Mutex<T>::lock(int) into Mutex::lock, and sync.(*Mutex).Lock into sync.Mutex.Lock.
func plainName(name string) string {
	name = sourcePlace.ReplaceAllString(name, "")
	name = (&stacks.Frame{Name: name}).ShortName()
	name = goReceiver.ReplaceAllString(name, ".$1")
	name = rustSelfType.ReplaceAllString(name, "$1::")
	const deepestTemplate = 32
	for range deepestTemplate {
		if !strings.Contains(name, "<") {
			break
		}
		name = templateArguments.ReplaceAllString(name, "")
	}
	return libcDecoration.ReplaceAllString(name, "")
}
