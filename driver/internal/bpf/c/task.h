// Reads what pmprof needs to know of a task. Any task pointer will do, since every read is checked.
#pragma once

#include "kernel.h"

#define MAX_REGISTERS 36
// The kernel stack is this large on both machines, unless the kernel is built for debugging.
#define KERNEL_STACK 16384

// register_layout is that of the kernel's pt_regs, in words. The loader fills it in from package arch.
struct register_layout {
	u32 words;
	u32 stack_word, call_word;
	u32 argument_words[3];
	u32 red_zone;
};
const volatile struct register_layout machine;

// pid_view says in which pid namespace ids are reported: pmprof's own.
struct pid_view {
	u64 level;
	u64 namespace;
};

// identity says who a thread is.
struct identity {
	// task is the address of its task_struct. Unlike an id, no other thread gets that before this one is gone.
	u64 task;
	// pid and tid are 0 for a thread outside pmprof's pid namespace, and can be at the very end of its exit.
	u32 pid, tid;
	u32 host_pid;
	u32 flags;
	u8 name[16], process_name[16];
};

static __always_inline struct task_struct *current_task(void) { return (struct task_struct *)bpf_get_current_task(); }

// as_number hides from the verifier that a value is a pointer, so that it may be calculated with and passed on.
static __always_inline u64 as_number(const void *pointer)
{
	u64 number = 0;
	bpf_probe_read_kernel(&number, sizeof number, &pointer);
	return number;
}

static __always_inline struct upid *upid_at(struct pid *pid, u64 level)
{
	return (void *)pid + bpf_core_field_offset(pid->numbers) + level * bpf_core_type_size(struct upid);
}

// view_of returns the view of a task's own pid namespace.
static __always_inline struct pid_view view_of(struct task_struct *task)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	u64 level = BPF_CORE_READ(pid, level);
	struct upid *own = upid_at(pid, level);
	return (struct pid_view){level, (u64)BPF_CORE_READ(own, ns)};
}

static __always_inline u32 id_in(const struct pid_view *view, struct task_struct *task)
{
	if (view->level == 0)
		return BPF_CORE_READ(task, pid);
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	struct upid *seen = upid_at(pid, view->level);
	if (BPF_CORE_READ(pid, level) < view->level || (u64)BPF_CORE_READ(seen, ns) != view->namespace)
		return 0;
	return BPF_CORE_READ(seen, nr);
}

static __always_inline void identify(struct identity *into, const struct pid_view *view, struct task_struct *task)
{
	struct task_struct *leader = BPF_CORE_READ(task, group_leader);
	into->task = (u64)task;
	into->pid = id_in(view, leader);
	into->tid = id_in(view, task);
	into->host_pid = BPF_CORE_READ(task, tgid);
	into->flags = BPF_CORE_READ(task, flags);
	bpf_core_read(into->name, sizeof into->name, &task->comm);
	bpf_core_read(into->process_name, sizeof into->process_name, &leader->comm);
}

static __always_inline u32 state_of(struct task_struct *task)
{
	if (bpf_core_field_exists(task->__state))
		return BPF_CORE_READ(task, __state);
	return BPF_CORE_READ((struct task_struct___old *)task, state);
}

static __always_inline u64 thread_pointer_of(struct task_struct *task)
{
	if (bpf_core_field_exists(task->thread.fsbase))
		return BPF_CORE_READ(task, thread.fsbase);
	return BPF_CORE_READ(task, thread.uw.tp_value);
}

// word_of returns one of the saved registers.
static __always_inline u64 word_of(const u64 registers[MAX_REGISTERS], u32 word)
{
	return word < MAX_REGISTERS ? registers[word] : 0;
}
