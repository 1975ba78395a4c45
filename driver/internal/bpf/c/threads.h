// What all programs of the sampler need: who is a member, which instant has passed, and the entry of each thread.
#pragma once

#include "sampler.h"

// An instant counts as passed after this long even without a tick, as on a CPU that has just come online.
#define OVERDUE 1000000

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

// passed_on_leaving is passed_instant for a thread that leaves its CPU. If the clock has ticked for the instant before,
// it is only late, and the instant will pass while the thread is off the CPU.
static __always_inline u64 passed_on_leaving(u64 now)
{
	struct cpu *cpu = this_cpu();
	u64 overdue = instant_at(now - OVERDUE);
	return cpu && (cpu->instant >= overdue || cpu->instant >= instant_at(overdue - 1)) ? cpu->instant : overdue;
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

// When pmprof falls behind, brief sleeps give way: first their stacks, then their records. One copy of a long sleep
// counts for many instants, so that loses the fewest samples.
static __always_inline bool is_brief(u64 after, u64 until) { return until - after <= 4 * current_schedule()->period; }

static __always_inline bool sheds_stacks(void) { return ring_used() > ring_size / 8 * 5; }

// shed_record counts a record as lost, and returns 1, if there is no room for those of brief sleeps.
static __always_inline bool shed_record(void)
{
	if (ring_used() <= ring_size / 16 * 13)
		return 0;
	__sync_fetch_and_add(&shared.lost, 1);
	return 1;
}

__noinline int send_change(u32 kind, u64 task, u64 reported, u32 urgent)
{
	struct change change = {.header = {.kind = kind, .time = bpf_ktime_get_ns()}, .reported = reported};
	change.who.task = task;
	if (kind == RECORD_STARTED)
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

// is_frozen knows both freezers of control groups. The kernel also sets the task's bit frozen during vfork, which is an
// uninterruptible sleep.
static __always_inline bool is_frozen(u32 state, u32 flags, bool frozen)
{
	return state & TASK_FROZEN || (flags & (PF_FROZEN | PF_KTHREAD)) == PF_FROZEN || (frozen && state == TASK_INTERRUPTIBLE);
}
