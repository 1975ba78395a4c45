// The sampler: at every instant of a schedule, each thread of a member process gets one report.
//
//   on a CPU      tick copies it, from that CPU's clock
//   off the CPUs  resume copies it when it next gets a CPU, for all the instants that have passed meanwhile
//   and stays so  pmprof asks inspect for its registers, and reads its stack by itself
//
// The clocks of different CPUs tick a few microseconds apart. So for a thread, an instant has passed once the clock of
// the CPU that it is on has ticked for it. Then no gap opens between an instant and its copy, in which the thread
// could go to sleep.

#include "sampler.h"

// An instant counts as passed after this long even without a tick, as on a CPU that has just come online.
#define OVERDUE 1000000
#define DEFAULT_WINDOW (64 << 10)
#define MAX_TITLE 1024
#define MAX_PATH 1024

// A tick can interrupt a copy that resume is making, so each CPU has two slots of scratch memory.
#define TICK_SLOT (2 * bpf_get_smp_processor_id())
#define SWITCH_SLOT (TICK_SLOT + 1)

static __always_inline u64 max(u64 a, u64 b) { return a > b ? a : b; }

static __always_inline u8 *membership(u32 host_pid)
{
	u32 key = host_pid / 8;
	u8 *eight = bpf_map_lookup_elem(&members, &key);
	return eight ? eight + host_pid % 8 : 0;
}

static __always_inline bool is_member(u32 host_pid)
{
	u8 *member = membership(host_pid);
	return member && *member;
}

static __always_inline struct schedule *current_schedule(void) { return &shared.schedules[*(volatile u32 *)&shared.current & 1]; }

// instant_at returns the last instant up to a time.
static __always_inline u64 instant_at(u64 time)
{
	struct schedule *s = current_schedule();
	if (time > s->end)
		time = s->end;
	if (!s->period || time < s->start + s->period)
		return s->earlier;
	return time - (time - s->start) % s->period;
}

static __always_inline struct cpu *this_cpu(void)
{
	u32 key = bpf_get_smp_processor_id();
	return bpf_map_lookup_elem(&cpus, &key);
}

// passed_instant returns the last instant that has passed on this CPU.
static __always_inline u64 passed_instant(u64 now)
{
	struct cpu *cpu = this_cpu();
	return max(cpu ? cpu->instant : 0, instant_at(now - OVERDUE));
}

static __always_inline u64 reported(const struct thread *t) { return max(t->ticked, t->switched); }

// send puts a record into the ring. pmprof looks there a few times a second, and is woken only if that is not enough.
static __always_inline void send(void *record, u64 size, u32 urgent)
{
	u64 wake = urgent ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;
	if (!shared.alerted && ring_used() > ring_size / 4) {
		shared.alerted = 1;
		wake = BPF_RB_FORCE_WAKEUP;
	}
	if (bpf_ringbuf_output(&ring, record, size, wake))
		__sync_fetch_and_add(&shared.lost, 1);
}

__noinline int send_change(u32 kind, u64 task, u64 reported, u32 urgent)
{
	struct change change = {.header = {.kind = kind, .time = bpf_ktime_get_ns()}, .reported = reported};
	identify(&change.who, &shared.view, (void *)task);
	send(&change, sizeof change, urgent);
	return 0;
}

static __always_inline struct thread *find_thread(u64 task) { return bpf_map_lookup_elem(&threads, &task); }

// add_thread returns 0 if the map threads had no entry for the task yet, and has one now.
static __always_inline int add_thread(u64 task, struct thread *t, u64 how)
{
	const int exists = -17;
	t->host_pid = BPF_CORE_READ((struct task_struct *)task, tgid);
	t->switched = passed_instant(bpf_ktime_get_ns());
	int error = bpf_map_update_elem(&threads, &task, t, how); // Old kernels leave the upper half of the result undefined.
	if (error && error != exists)
		__sync_fetch_and_add(&shared.untracked, 1);
	return error;
}

// adopt starts to track a thread that was there before its process became a member.
__noinline int adopt(u64 task, u64 left, u32 state)
{
	struct thread t = {.left = left, .state = state};
	return BPF_CORE_READ((struct task_struct *)task, flags) & PF_EXITING || add_thread(task, &t, BPF_NOEXIST);
}

static __always_inline u64 *saved_registers(struct task_struct *task) { return BPF_CORE_READ(task, stack) + shared.registers_offset; }

static __always_inline void copy_stacks(u32 slot, const struct copy *copy, const struct settings *settings)
{
	u64 start = stack_start(copy);
	u64 size = settings->top - start;
	if (size > settings->reach)
		size = settings->wanders ? 0 : own_stack_size(copy);
	copy_span(slot, CHUNK_STACK, start, size ? size : max(settings->window, DEFAULT_WINDOW));
	for (int i = 0; i < MAX_OTHER_STACKS && settings->others[i].size; i++)
		copy_span(slot, CHUNK_STACK, settings->others[i].address, settings->others[i].size);
}

// copy_title copies the command line. A process that has overwritten the null at its end has let it run on
// into the environment, up to the first null.
static __always_inline void copy_title(u32 slot, struct scratch *s)
{
	struct mm_struct *mm = BPF_CORE_READ(current_task(), mm);
	u64 start = BPF_CORE_READ(mm, arg_start), end = BPF_CORE_READ(mm, arg_end);
	if (!(u8)user_word(end - 1)) {
		copy_group(slot, CHUNK_TITLE, start, end - start > MAX_TITLE ? start + MAX_TITLE : end);
		return;
	}
	long size = bpf_probe_read_user_str(s->chunk.data, MAX_TITLE, (void *)start);
	if (size > 0)
		send_chunk(s, CHUNK_TITLE, start, size);
}

// note_file identifies the file behind a descriptor, and sends its name.
static __always_inline void note_file(struct scratch *s, u32 descriptor)
{
	struct fdtable *table = BPF_CORE_READ(current_task(), files, fdt);
	if (descriptor >= BPF_CORE_READ(table, max_fds))
		return;
	struct file *file = 0;
	bpf_probe_read_kernel(&file, sizeof file, BPF_CORE_READ(table, fd) + descriptor);
	struct inode *inode = BPF_CORE_READ(file, f_inode);
	((struct report *)&s->copy)->file = (struct file_id){BPF_CORE_READ(inode, i_ino), BPF_CORE_READ(inode, i_sb, s_dev), BPF_CORE_READ(inode, i_mode)};
	long size = bpf_probe_read_kernel_str(s->chunk.data, MAX_PATH, BPF_CORE_READ(file, f_path.dentry, d_name.name));
	if (size > 1)
		send_chunk(s, CHUNK_PATH, 0, size - 1);
}

// note_call copies what the current thread's system call refers to, since that can change once the call returns.
__noinline int note_call(u32 slot)
{
	struct scratch *s = scratch_in(slot);
	if (!s)
		return 0;
	u64 call = (u32)word_of(s->copy.registers, machine.call_word);
	barrier_var(call);
	if (call >= MAX_CALLS)
		return 0;
	u8 note = options.notes[call];
	u64 argument = word_of(s->copy.registers, note == NOTE_PATH_1 ? machine.argument_words[1] : machine.argument_words[0]);
	if (note == NOTE_MEMORY || note == NOTE_POLL)
		copy_group(slot, CHUNK_ARGUMENT, argument - options.noted_before, argument + options.noted_after);
	if (note == NOTE_FILE || note == NOTE_POLL)
		note_file(s, note == NOTE_POLL ? user_word(argument) : argument);
	if (note == NOTE_PATH_0 || note == NOTE_PATH_1) {
		long size = bpf_probe_read_user_str(s->chunk.data, MAX_PATH, (void *)argument);
		if (size > 1)
			send_chunk(s, CHUNK_PATH, 0, size - 1);
	}
	return 0;
}

// copy_memory sends all chunks of the current thread's copy, but for the kernel's frames.
__noinline int copy_memory(u32 slot)
{
	struct scratch *s = scratch_in(slot);
	struct thread *t = find_thread(bpf_get_current_task());
	if (!s || !t)
		return 0;
	copy_stacks(slot, &s->copy, &t->settings);
	copy_plan(slot, t->settings.plan);
	copy_probed_returns(slot);
	copy_title(slot, s);
	return 0;
}

// begin_report fills in a report of the current thread, for the instants after one and up to another.
__noinline int begin_report(u32 slot, u32 kind, u64 after, u64 until)
{
	struct scratch *s = scratch_in(slot);
	if (!s)
		return 0;
	struct task_struct *task = current_task();
	struct report *r = (struct report *)&s->copy;
	__builtin_memset(s->rest, 0, sizeof s->rest);
	begin_copy(s, (struct header){kind, slot, bpf_ktime_get_ns()}, &shared.view, task, saved_registers(task));
	r->after = after;
	r->until = until;
	r->quota = limited_group((u64)task);
	return 0;
}

static __always_inline void copy_and_send(void *context, u32 slot, struct scratch *s, const struct settings *settings)
{
	struct report *r = (struct report *)&s->copy;
	u64 *name = (u64 *)r->copy.who.name;
	if (settings->unselected && name[0] == settings->name[0] && name[1] == settings->name[1]) {
		r->copy.dropped = 1;
	} else {
		copy_kernel_frames(context, s);
		copy_memory(slot);
		if (r->state != TASK_RUNNING)
			note_call(slot);
	}
	send(r, sizeof *r, 0);
}

__noinline int check_limit(u64 group, u64 instant)
{
	if (!is_throttled(group))
		return 0;
	struct change change = {.header = {.kind = RECORD_THROTTLED, .time = bpf_ktime_get_ns()}, .reported = instant, .group = group};
	send(&change, sizeof change, 0);
	return 0;
}

// check_limits tells which of the watched groups are throttled at an instant. The first clock that ticks does that.
__noinline int check_limits(u64 instant)
{
	if (instant <= shared.limits_checked)
		return 0;
	shared.limits_checked = instant;
#pragma nounroll
	for (int i = 0; i < MAX_LIMITED && shared.limited[i]; i++)
		check_limit(shared.limited[i], instant);
	return 0;
}

// tick returns 0 in every case, so the clock records nothing itself, and nothing of any other process leaves the kernel.
SEC("perf_event")
int tick(void *context)
{
	// The thread has made no progress since the timer was due, even if a hypervisor has delayed the interrupt.
	struct perf_event *event = 0;
	bpf_probe_read_kernel(&event, sizeof event, context + bpf_core_field_offset(((struct bpf_perf_event_data_kern *)0)->event));
	u64 due = instant_at(BPF_CORE_READ(event, hw.hrtimer.node.expires) + current_schedule()->period / 2);
	u64 until = max(due, instant_at(bpf_ktime_get_ns()));
	struct cpu *cpu = this_cpu();
	if (cpu && until > cpu->instant)
		cpu->instant = until;
	if (shared.limited[0])
		check_limits(until);
	if (!is_member(bpf_get_current_pid_tgid() >> 32))
		return 0;

	u32 slot = TICK_SLOT;
	struct scratch *s = scratch_in(slot);
	struct thread *t = find_thread(bpf_get_current_task());
	if (!s || !t || until <= reported(t))
		return 0;
	// A tick can come just before resume has run. The instants before this one are then still resume's to report.
	bool resuming = t->left;
	begin_report(slot, RECORD_ON_CPU, resuming ? max(reported(t), due - 1) : reported(t), until);
	((struct report *)&s->copy)->exact_from = due;
	t->ticked = until;
	copy_and_send(context, slot, s, &t->settings);
	return 0;
}

// resume runs in a thread that has just got a CPU, before it returns to its own code.
static __always_inline int resume(void *context)
{
	if (!is_member(bpf_get_current_pid_tgid() >> 32))
		return 0;
	u64 task = bpf_get_current_task();
	struct thread *t = find_thread(task);
	if (!t && !adopt(task, 0, TASK_RUNNING))
		send_change(RECORD_STARTED, task, 0, 0);
	if (!t || !t->left)
		return 0;

	u64 left = t->left, after = t->switched;
	u64 until = passed_instant(bpf_ktime_get_ns());
	t->switched = max(after, until);
	asm volatile("" ::: "memory"); // A tick that finds left cleared must find switched up to date.
	t->left = 0;
	if (until <= after)
		return 0;

	u32 slot = SWITCH_SLOT;
	struct scratch *s = scratch_in(slot);
	if (!s)
		return 0;
	struct report *r = (struct report *)&s->copy;
	begin_report(slot, RECORD_RESUMED, after, until);
	r->left = left;
	r->state = t->state;
	r->woken = max(t->woken, left);
	copy_and_send(context, slot, s, &t->settings);
	return 0;
}

// The loader picks one of these two. The tracepoint is there from Linux 6.16 on.
SEC("tp_btf/sched_exit_tp")
int resume_at_tracepoint(void *context) { return resume(context); }

SEC("kprobe/finish_task_switch")
int resume_at_kprobe(void *context) { return resume(context); }

// is_frozen knows both freezers of control groups. The kernel also sets the task's bit frozen during vfork, which is an
// uninterruptible sleep.
static __always_inline bool is_frozen(u32 state, u32 flags, bool frozen)
{
	return state & TASK_FROZEN || flags & PF_FROZEN || (frozen && state == TASK_INTERRUPTIBLE);
}

SEC("tp_btf/sched_switch")
int leave(u64 *arguments)
{
	bool preempted = arguments[0];
	struct task_struct *previous = (void *)arguments[1];
	u8 *member = membership(previous->tgid);
	if (!member || !*member)
		return 0;
	u64 task = bpf_get_current_task();
	u64 now = bpf_ktime_get_ns();
	u32 state = bpf_core_field_exists(previous->__state) ? previous->__state : ((struct task_struct___old *)previous)->state;
	if (preempted || state == TASK_WAKING)
		state = TASK_RUNNING;
	else if (is_frozen(state, previous->flags, BPF_CORE_READ_BITFIELD(previous, frozen)))
		state |= TASK_FROZEN;
	struct thread *t = find_thread(task);
	if (!t) {
		if (!adopt(task, now, state))
			send_change(RECORD_STARTED, task, 0, 0);
		return 0;
	}

	u64 after = reported(t), until = passed_instant(now);
	if (until > after) {
		u32 slot = SWITCH_SLOT;
		struct scratch *s = scratch_in(slot);
		begin_report(slot, RECORD_MISSED, after, until);
		if (s)
			send(&s->copy, sizeof(struct report), 0);
	}
	t->switched = max(after, until);
	t->state = state;
	asm volatile("" ::: "memory"); // inspect takes left as the sign that the rest is up to date.
	t->left = now;
	if (state & TASK_DEAD) {
		// A run should end as soon as its process does.
		bool urgent = *member == ADMITTED_MEMBER && !BPF_CORE_READ((struct task_struct *)task, signal, live.counter);
		send_change(RECORD_EXITED, task, t->switched, urgent);
		bpf_map_delete_elem(&threads, &task);
	}
	return 0;
}

// in_interrupt says whether an interrupt is being served, given an address on the present stack.
static __always_inline bool in_interrupt(struct task_struct *task, u64 stack_address, s32 call)
{
	const u32 serving_softirq = 0x100, hardirq_or_nmi = 0xff0000;
	if (bpf_core_field_exists(task->thread_info.preempt.count))
		return BPF_CORE_READ(task, thread_info.preempt.count) & (serving_softirq | hardirq_or_nmi);
	// On x86-64 that count is out of reach. An interrupt of the kernel runs on a stack of its own. One of user code
	// does not, but then the task is in no system call.
	return call < 0 || stack_address - (u64)BPF_CORE_READ(task, stack) > shared.registers_offset;
}

static __always_inline u64 saved_word(const u64 *registers, u32 word)
{
	u64 value = 0;
	bpf_probe_read_kernel(&value, sizeof value, registers + word);
	return value;
}

static __always_inline bool is_futex(u32 call)
{
	return call < MAX_CALLS && options.notes[call] == NOTE_MEMORY; // No other call has that note.
}

// wake runs in the thread that wakes another, or in the interrupt that does.
SEC("tp_btf/sched_waking")
int wake(u64 *arguments)
{
	struct task_struct *woken = (void *)arguments[0];
	if (!is_member(woken->tgid))
		return 0;
	struct thread *t = find_thread((u64)woken);
	if (!t)
		return 0;
	u64 now = bpf_ktime_get_ns();
	t->woken = now;
	if (!t->left || t->state == TASK_RUNNING)
		return 0;
	struct task_struct *waker = current_task();
	if (bpf_get_current_pid_tgid() >> 32 == woken->tgid) {
		s32 call = saved_word(saved_registers(waker), machine.call_word);
		if (is_futex(call) && !in_interrupt(waker, as_number(arguments), call))
			t->handed = now;
	}
	bool covered = instant_at(now) > t->switched;
	if (!covered && !t->timed_out)
		return 0;
	// MariaDB wakes from a wait for a metadata lock each second. The holder may let go before the next instant.
	u64 place = saved_word(saved_registers(woken), machine.stack_word);
	bool goes_on = place == t->timed_out;
	t->timed_out = 0;
	if (!covered && !goes_on)
		return 0;

	struct thread *waking = find_thread((u64)waker);
	u64 *registers = saved_registers(waker);
	struct wakeup wakeup = {
		.header = {.kind = RECORD_WAKEUP, .time = now},
		.task = (u64)woken,
		.waker_started = BPF_CORE_READ(waker, start_time),
		.waker_handed = waking ? waking->handed : 0,
		.call = saved_word(registers, machine.call_word),
		.arguments = {saved_word(registers, machine.argument_words[1]), saved_word(registers, machine.argument_words[2])},
	};
	wakeup.interrupted = in_interrupt(waker, as_number(arguments), wakeup.call);
	if (covered && wakeup.interrupted)
		t->timed_out = place;
	identify(&wakeup.waker, &shared.view, waker);
	send(&wakeup, sizeof wakeup, 0);
	return 0;
}

__noinline int send_move(u64 task, u64 destination)
{
	struct cgroup *group = (void *)destination;
	struct change change = {
		.header = {.kind = RECORD_MOVED, .time = bpf_ktime_get_ns()},
		.group = BPF_CORE_READ(group, kn, id),
		.hierarchy = BPF_CORE_READ(group, root, hierarchy_id),
	};
	identify(&change.who, &shared.view, (void *)task);
	send(&change, sizeof change, 1);
	return 0;
}

// move tells of every process that goes into another control group. A process is where its main thread is.
SEC("tp_btf/cgroup_attach_task")
int move(u64 *arguments)
{
	struct task_struct *moved = (void *)arguments[2];
	if (shared.follows_moves && moved->pid == moved->tgid)
		send_move(as_number(moved), as_number((void *)arguments[0]));
	return 0;
}

// start runs in the thread that creates another, before the new one can run. That inherits the read plan.
SEC("tp_btf/task_newtask")
int start(u64 *arguments)
{
	struct task_struct *created = (void *)arguments[0];
	bool is_thread = arguments[1] & CLONE_THREAD;
	bool joins = is_member(bpf_get_current_pid_tgid() >> 32) && (is_thread || options.children);
	// The pid of a new process may be that of a member which has ended.
	u8 *member = membership(created->tgid);
	if (member && !is_thread)
		*member = joins ? FORKED_MEMBER : NO_MEMBER;
	if (shared.follows_moves && !is_thread && arguments[1] & CLONE_INTO_CGROUP)
		send_move(as_number(created), (u64)BPF_CORE_READ((struct task_struct___grouped *)as_number(created), cgroups, dfl_cgrp));
	if (!joins)
		return 0;
	struct thread *creator = find_thread(bpf_get_current_task());
	struct thread t = {.left = bpf_ktime_get_ns(), .settings.plan = creator ? creator->settings.plan : 0};
	u64 task = as_number(created);
	if (!add_thread(task, &t, BPF_ANY))
		send_change(RECORD_STARTED, task, t.switched, 0);
	return 0;
}

// rename makes pmprof look again at a thread that gets its name from another while it sleeps.
SEC("tp_btf/task_rename")
int rename(u64 *arguments)
{
	struct task_struct *renamed = (void *)arguments[0];
	struct thread *t = is_member(renamed->tgid) ? find_thread((u64)renamed) : 0;
	if (t && t->left)
		send_change(RECORD_RENAMED, as_number(renamed), 0, 0);
	return 0;
}

// list is run over every task in pmprof's pid namespace, in pmprof's own thread. The first pass makes the wanted
// processes members. The second reports their threads, and adopts those that the hooks have not met by then.
SEC("iter/task")
int list(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;
	if (!task)
		return 0;
	if (!shared.registers_offset) {
		shared.view = view_of(current_task());
		shared.registers_offset = KERNEL_STACK - 8 * machine.words;
		if (bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_task_pt_regs))
			shared.registers_offset = as_number((void *)bpf_task_pt_regs(bpf_get_current_task_btf())) - (u64)BPF_CORE_READ(current_task(), stack);
	}
	u8 *member = membership(task->tgid);
	if (!member)
		return 0;
	if (shared.admitting) {
		u32 pid = task->pid == task->tgid ? id_in(&shared.view, (void *)as_number(task)) : 0;
		if (pid && bpf_map_lookup_elem(&wanted, &pid))
			*member = ADMITTED_MEMBER;
		return 0;
	}
	if (!*member || task->flags & PF_EXITING)
		return 0;
	struct change listed = {.header = {.kind = RECORD_STARTED, .time = bpf_ktime_get_ns()}};
	identify(&listed.who, &shared.view, (void *)as_number(task));
	struct task_struct *checked = (void *)listed.who.task;
	bool on_cpu = BPF_CORE_READ_BITFIELD_PROBED(checked, on_cpu); // Its size differs between kernels.
	adopt(listed.who.task, on_cpu ? 0 : listed.header.time, state_of(checked));
	bpf_seq_write(context->meta->seq, &listed, sizeof listed);
	return 0;
}

// inspect answers shared.request. pmprof runs it by BPF_PROG_TEST_RUN. The registers are right if left is not 0, and
// is still the same afterwards.
SEC("raw_tp")
int inspect(void *context)
{
	struct request *request = &shared.request;
	struct report *r = &request->report;
	struct task_struct *task = (void *)request->task;
	struct thread *t = find_thread(request->task);
	r->copy.header = (struct header){.kind = RECORD_INSPECTED, .time = bpf_ktime_get_ns()};
	// The threads of a process that stops being a member leave their entries behind.
	if (t && (BPF_CORE_READ(task, tgid) != t->host_pid || !is_member(t->host_pid))) {
		bpf_map_delete_elem(&threads, &request->task);
		t = 0;
	}
	request->found = t != 0;
	if (!t)
		return 0;
	if (request->configure) {
		t->settings = request->settings;
		return 0;
	}
	r->left = *(volatile u64 *)&t->left;
	r->after = reported(t);
	r->quota = limited_group(request->task);
	u32 state_now = state_of(task);
	r->state = t->state;
	if (is_frozen(state_now, BPF_CORE_READ(task, flags), BPF_CORE_READ_BITFIELD_PROBED(task, frozen)))
		r->state |= TASK_FROZEN;
	r->woken = state_now == TASK_RUNNING || state_now == TASK_WAKING ? max(t->woken, r->left) : 0;
	request->probed_count = read_probed_returns(task, request->probed_returns, &request->stepping_at);
	r->copy.thread_pointer = thread_pointer_of(task);
	identify(&r->copy.who, &shared.view, task);
	u32 size = 8 * machine.words;
	if (size <= sizeof r->copy.registers)
		bpf_probe_read_kernel(r->copy.registers, size, saved_registers(task));
	return 0;
}
