// The sampler: at every instant of a schedule, each thread of a member process gets one report.
//
//   on a CPU      tick copies it, from that CPU's clock
//   off the CPUs  resume copies it when it next gets a CPU, for all the instants that have passed meanwhile
//   and stays so  pmprof asks inspect for its registers, and reads its stack by itself
//
// The clocks of different CPUs tick a few microseconds apart. So for a thread, an instant has passed once the clock of
// the CPU that it is on has ticked for it. Then no gap opens between an instant and its copy, in which the thread
// could go to sleep.

#include "report.h"
#include "requests.h"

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
	bool brief = is_brief(after, until);
	if (brief && shed_record())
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
	r->copy.dropped = brief && sheds_stacks();
	copy_and_send(context, slot, s, &t->settings);
	return 0;
}

// The loader picks one of these two. The tracepoint is there from Linux 6.16 on.
SEC("tp_btf/sched_exit_tp")
int resume_at_tracepoint(void *context) { return resume(context); }

SEC("kprobe/finish_task_switch")
int resume_at_kprobe(void *context) { return resume(context); }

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

	u64 after = reported(t), until = passed_on_leaving(now);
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
	return note_for(call) == NOTE_MEMORY; // No other call has that note.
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
	if (is_brief(t->left, now) && shed_record())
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
