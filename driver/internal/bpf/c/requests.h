// The programs that run at pmprof's request, in its own thread.
#pragma once

#include "report.h"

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
