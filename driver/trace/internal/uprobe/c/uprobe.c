// The programs that run at the uprobes of trace and cover. They run in the thread that has hit the probe, and may
// sleep, so that a condition or a capture can read a page which the process has not touched yet.

#define read_planned bpf_copy_from_user

#include "../../../../internal/bpf/c/copy.h"
#include "condition.h"

#define BPF_F_NO_PREALLOC 1
#define MAX_PROBES (1 << 20)
// WINDOW is how much is copied of a stack whose end is not known, such as a goroutine's.
#define WINDOW (32 << 10)
// A function is hot at its HOT_CALLS-th call. cover then removes its probe.
#define HOT_CALLS 256

#define BPF_MAP_TYPE_LRU_HASH 9
#define TASK_TRACED 0x8
#define SIGCHLD 17
#define SIGSTOP 19

struct task_struct___traced {
	unsigned int ptrace;
	struct {
		unsigned long sig[1];
	} __attribute__((preserve_access_index)) blocked;
} __attribute__((preserve_access_index));

// probe says what to do at a hit. Its key in the map probes is the uprobe's cookie.
struct probe {
	u32 pid;
	// plan is a key of the map plans, and the next two are keys of codes. 0 stands for none.
	u32 plan, condition;
	// The thread is held unless known_returns has the address that this code gives.
	u32 return_address;
	u8 result;
	bool stack, hold;
};

// known_return is a return address that pmprof has put a probe at, for a kind of result.
struct known_return {
	u64 address;
	u32 pid, result;
};

enum outcome { PASSED, CONDITION_FALSE, CONDITION_FAILED, FIRST_CALL, HOT };

struct hit {
	struct copy copy;
	u64 cookie;
	// resumed is when the thread got a CPU again after its last hold, if that came after its last hit.
	u64 resumed;
	enum outcome outcome;
	u32 held;
};

// The entries of the map flags. The follower clears ENABLED, so that must be the first.
enum flag { ENABLED, OVERFLOWED };

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__type(key, enum flag);
	__type(value, u64);
	__uint(max_entries, 2);
} flags SEC(".maps");

#define HASH(name, key_type, value_type) \
	struct { \
		__uint(type, BPF_MAP_TYPE_HASH); \
		__uint(map_flags, BPF_F_NO_PREALLOC); \
		__type(key, key_type); \
		__type(value, value_type); \
		__uint(max_entries, MAX_PROBES); \
	} name SEC(".maps")

HASH(probes, u64, struct probe);
HASH(codes, u32, struct code);
HASH(known_returns, struct known_return, u8);
// calls counts the hits of cover's probes, by their cookies.
HASH(calls, u64, u64);

// hold_times is the course of a hold.
struct hold_times {
	u64 stopped, resumed;
};

// holds is keyed by the ids of threads on the host.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__type(key, u32);
	__type(value, struct hold_times);
	__uint(max_entries, 4096);
} holds SEC(".maps");

// reports_false has a hit reported even if its condition is false, so that pmprof can add up what hits cost.
const volatile bool reports_false;
// view is learnt at the probe with the cookie 0, which is in pmprof itself.
struct pid_view view;

// Naming this type here has bpf2go declare it in Go.
const struct hit *const hit_type;

static __always_inline bool get_flag(enum flag key)
{
	u64 *flag = bpf_map_lookup_elem(&flags, &key);
	return flag && *flag;
}

static __always_inline void set_flag(enum flag key, bool value)
{
	u64 *flag = bpf_map_lookup_elem(&flags, &key);
	if (flag)
		*flag = value;
}

// overflow ends the trace at the first hit that is lost, so that all hits up to then are counted.
static __always_inline void overflow(void)
{
	set_flag(ENABLED, false);
	set_flag(OVERFLOWED, true);
}

// begin_hit returns the scratch memory of the current thread. A uprobe's program can be preempted, so that cannot
// belong to a CPU. Slot 0 stays blank, as the model for the others.
static __always_inline struct scratch *begin_hit(void *registers, u32 slot)
{
	struct header header = {.kind = FIRST_RECORD, .slot = slot, .time = bpf_ktime_get_ns()};
	struct scratch *s = scratch_in(0);
	s = s && !bpf_map_update_elem(&scratches, &slot, s, BPF_ANY) ? scratch_in(slot) : 0;
	if (!s) {
		overflow();
		return 0;
	}
	begin_copy(s, header, &view, current_task(), registers);
	((struct hit *)&s->copy)->cookie = bpf_get_attach_cookie(registers);
	return s;
}

static __always_inline void send_hit(struct scratch *s)
{
	if (s->copy.dropped || bpf_ringbuf_output(&ring, &s->copy, sizeof(struct hit), BPF_RB_NO_WAKEUP))
		overflow();
}

// hold has the current thread stop for the follower, once it has run the probed instruction. SIGCHLD is the
// first choice, because it does no harm if the follower is killed just then.
static __always_inline bool hold(void)
{
	struct task_struct___traced *task = (void *)current_task();
	if (!BPF_CORE_READ(task, ptrace) || !get_flag(ENABLED))
		return false;
	bool blocked = BPF_CORE_READ(task, blocked.sig[0]) >> (SIGCHLD - 1) & 1;
	return !bpf_send_signal_thread(blocked ? SIGSTOP : SIGCHLD);
}

// run runs the code that has a key in the map codes. It returns the machine with the result, or 0 if the code fails.
static __always_inline struct machine_state *run(struct scratch *s, u32 key)
{
	_Static_assert(sizeof(struct machine_state) <= CHUNK_SIZE, "the machine must fit into a chunk");
	struct machine_state *m = (void *)s->chunk.data;
	const struct code *code = bpf_map_lookup_elem(&codes, &key);
	return code && evaluate(m, code, &s->copy) ? m : 0;
}

__noinline int check_condition(u32 slot, u32 key)
{
	struct scratch *s = scratch_in(slot);
	struct machine_state *m = s ? run(s, key) : 0;
	if (!m)
		return CONDITION_FAILED;
	return m->result ? PASSED : CONDITION_FALSE;
}

__noinline int is_known_return(u32 slot, u32 key, u32 result)
{
	struct scratch *s = scratch_in(slot);
	struct machine_state *m = s ? run(s, key) : 0;
	if (!m)
		return false;
	struct known_return known = {m->result, s->copy.who.pid, result};
	return bpf_map_lookup_elem(&known_returns, &known) != 0;
}

static __always_inline void take_hit(struct scratch *s, u32 slot, const struct probe *probe)
{
	struct hit *hit = (struct hit *)&s->copy;
	hit->outcome = probe->condition ? check_condition(slot, probe->condition) : PASSED;
	if (hit->outcome == CONDITION_FALSE && !reports_false)
		return;
	struct hold_times *last_hold = bpf_map_lookup_elem(&holds, &slot);
	if (last_hold && last_hold->resumed) {
		hit->resumed = last_hold->resumed;
		bpf_map_delete_elem(&holds, &slot);
	}
	if (hit->outcome == PASSED) {
		if (probe->stack)
			copy_span(slot, CHUNK_STACK, stack_start(&s->copy), own_stack_size(&s->copy) ?: WINDOW);
		copy_plan(slot, probe->plan);
		if (probe->hold || (probe->return_address && !is_known_return(slot, probe->return_address, probe->result)))
			hit->held = hold();
	}
	if (hit->held)
		bpf_map_update_elem(&holds, &slot, &(struct hold_times){}, BPF_ANY);
	send_hit(s);
}

// on_hit serves trace, and the probe in the loader that holds a process when its libraries change.
SEC("uprobe.s")
int on_hit(void *registers)
{
	u64 cookie = bpf_get_attach_cookie(registers);
	if (cookie == 0)
		view = view_of(current_task());
	const struct probe *probe = bpf_map_lookup_elem(&probes, &cookie);
	if (!probe || !get_flag(ENABLED))
		return 0;
	u32 slot = bpf_get_current_pid_tgid();
	struct scratch *s = begin_hit(registers, slot);
	// Some kernels also run the probes of a process for the child of its vfork, which has probes of its own.
	if (s && s->copy.who.pid == probe->pid)
		take_hit(s, slot, probe);
	bpf_map_delete_elem(&scratches, &slot);
	return 0;
}

// on_call serves cover. It reports the first call of a function, and the one with which it becomes hot.
SEC("uprobe.s")
int on_call(void *registers)
{
	u64 cookie = bpf_get_attach_cookie(registers);
	u64 one = 1;
	enum outcome outcome = FIRST_CALL;
	u64 *count = bpf_map_lookup_elem(&calls, &cookie);
	if (count && ++*count % HOT_CALLS != 0)
		return 0;
	if (!get_flag(ENABLED))
		return 0;
	if (count)
		outcome = HOT;
	else
		bpf_map_update_elem(&calls, &cookie, &one, BPF_NOEXIST); // If that fails, the next call is reported again.
	u32 slot = bpf_get_current_pid_tgid();
	struct scratch *s = begin_hit(registers, slot);
	if (s) {
		((struct hit *)&s->copy)->outcome = outcome;
		send_hit(s);
	}
	bpf_map_delete_elem(&scratches, &slot);
	return 0;
}

// on_switch notes when a thread that was held runs again. On a crowded host that is long after its release, and the
// wait must not count as the time of its call.
SEC("raw_tp/sched_switch")
int on_switch(u64 *arguments)
{
	struct task_struct *previous = (void *)arguments[1], *next = (void *)arguments[2];
	u32 tid = BPF_CORE_READ(previous, pid);
	struct hold_times *hold = bpf_map_lookup_elem(&holds, &tid);
	if (hold && state_of(previous) & TASK_TRACED)
		hold->stopped = bpf_ktime_get_ns();
	tid = BPF_CORE_READ(next, pid);
	hold = bpf_map_lookup_elem(&holds, &tid);
	if (hold && hold->stopped && !hold->resumed)
		hold->resumed = bpf_ktime_get_ns();
	return 0;
}
