-- Functions are known by their plain names: see plain below. A * at either end stands for any text.

-- A thread anywhere inside one of these is taking a lock.
local LOCKS = [[
  pthread_mutex_lock* pthread_mutex_timedlock pthread_mutex_clocklock* pthread_mutex_cond_lock* pthread_spin_lock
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

  take_gil
]]

-- musl's own locks are known by their exact names, since the plain ones are too common.
local BARE_LOCKS = { __lock = true, __lockfile = true }

-- A thread whose innermost call is one of these has nothing to do.
local IDLE = [[
  pthread_cond_wait* pthread_cond_timedwait* pthread_cond_clockwait pthread_join pthread_clockjoin* pthread_timedjoin*
  pthread_barrier_wait cnd_wait cnd_timedwait thrd_join thrd_sleep sem_wait* sem_timedwait sem_clockwait semop semtimedop
  sleep usleep nanosleep* clock_nanosleep* pause sigwait sigwaitinfo sigtimedwait sigsuspend do_sigwait do_sigtimedwait
  poll ppoll select pselect pselect32 epoll_wait epoll_pwait epoll_pwait2 accept accept4 wait waitpid waitid wait3 wait4
  msgrcv mq_receive mq_timedreceive io_getevents io_pgetevents io_uring_wait* io_uring_get_cqe
  futex_wait* futex_abstimed_wait* futex_reltimed_wait* do_futex_wait timedwait timedwait_cp *::futex_wait
  *::__platform_wait* *::_M_futex_wait_until* *Parker::park* *Condvar::wait* gomp_barrier_wait* gomp_team_barrier_wait*
  runtime.futexsleep runtime.notesleep runtime.notetsleep* runtime.usleep runtime.netpoll runtime.epollwait
  *.EpollWait runtime.sigNoteSleep
]]

-- So has one in these, unless it is on a CPU.
local INPUT = [[
  read readv read_nocancel recv recvfrom recvmsg recvmmsg syscall.read syscall.recvfrom syscall.accept4
]]

-- Under one of these, a wait is for the disk or a replica, and so part of the work.
local WORK = [[
  log_write_up_to log_wait_for_* buf_wait_for_read buf_flush_wait* MYSQL_BIN_LOG::ordered_commit
  XLogFlush WaitIO SyncRepWaitForLSN
]]

-- These stand between a call and the kernel, and say nothing by themselves.
local PLUMBING = [[
  syscall syscall_cp* syscall_cancel* internal_syscall_cancel cp_begin cp_end sccp kernel_vsyscall futex4_cp
  syscall0 syscall1 syscall2 syscall3 syscall4 syscall5 syscall6 runtime.futex *.Syscall *.Syscall6 *.RawSyscall *.RawSyscall6
]]

-- plain turns __GI___libc_read into read, ___pthread_cond_timedwait64 into pthread_cond_timedwait,
-- Mutex<T>::lock(int) into Mutex::lock, and sync.(*Mutex).Lock into sync.Mutex.Lock.
local function plain(name)
  return (name
    :gsub("%.%(%*([%w_]+)%)", ".%1"):gsub("^<([^<> ]+).->::", "%1::"):gsub("%b<>", ""):gsub("%b()", "")
    :gsub(" const$", ""):gsub(" ?%[clone .*", ""):gsub("^.* ", ""):gsub("@.*", ""):gsub("::h%x+$", "")
    :gsub("%.%l+%.%d+.*", ""):gsub("%.cold$", ""):gsub("%.abi0$", "")
    :gsub("^__GI_", ""):gsub("^__new_", ""):gsub("^_+libc_", ""):gsub("^_+", ""):gsub("_time64$", ""):gsub("64$", ""))
end

local exact, partial = {}, {}
for kind, words in pairs { lock = LOCKS, idle = IDLE, input = INPUT, work = WORK, plumbing = PLUMBING } do
  for word in words:gmatch("%S+") do
    local before, text, after = word:match("^(%*?)(.-)(%*?)$")
    if before == "" and after == "" then
      exact[text] = kind
    else
      local pattern = (before == "" and "^" or "") .. text:gsub("%p", "%%%0") .. (after == "" and "$" or "")
      table.insert(partial, { text = text, pattern = pattern, kind = kind })
    end
  end
end

local function lookUp(name)
  if exact[name] then return exact[name] end
  for _, entry in ipairs(partial) do
    if name:find(entry.text, 1, true) and name:find(entry.pattern) then return entry.kind end
  end
  return "other"
end

local function isLibc(module)
  return module:find("^libc[.-]") or module:find("^libpthread") or module:find("^ld%-musl")
end

local kinds = {}
local function kindOf(f)
  local name = f.name ~= "" and f.name or f.label
  if not kinds[name] then
    local module = name:match("^%[(.*)%]$") or name:match("^(.*)%+0x%x+$")
    kinds[name] = module and isLibc(module) and "plumbing" or name == "[signal handler]" and "signal"
      or BARE_LOCKS[name] and "lock" or lookUp(plain(name))
  end
  return kinds[name]
end

-- activity returns "lock" and the index of the call that takes it, "idle", or "work".
local function activity(s)
  local frames, lock, work = s.frames, nil, false
  for i, f in ipairs(frames) do
    local kind = kindOf(f)
    if kind == "signal" then lock, work = nil, false end
    if kind == "lock" then lock = lock or i end
    if kind == "work" then work = true end
  end
  if lock then return "lock", lock end
  if work then return "work" end

  local i = #frames
  while i > 0 and kindOf(frames[i]) == "plumbing" do i = i - 1 end
  local kind = i > 0 and kindOf(frames[i])
  if kind == "idle" or kind == "input" and not s.running then return "idle" end
  -- Without libc's debug symbols, sem_wait and pthread_join have no name at all. A sleep in a bare
  -- syscall() is a hand-made wait.
  local bare = i < #frames and kind == "other" and not isLibc(frames[i].module) and not frames[i].name:find("^syscall%.")
  return bare and s.running == false and "idle" or "work"
end
