// Puts together the report of the current thread, with its copy.
#pragma once

#include "threads.h"

#define DEFAULT_WINDOW (64 << 10)
#define MAX_TITLE 1024
#define MAX_PATH 1024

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

// note_for takes any number. The barrier keeps the check and the access on one register, as old verifiers need.
static __always_inline u8 note_for(u32 number)
{
	u64 call = number;
	barrier_var(call);
	return call < MAX_CALLS ? options.notes[call] : NOTE_NOTHING;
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
	u8 note = note_for(word_of(s->copy.registers, machine.call_word));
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
	if (settings->unselected && name[0] == settings->name[0] && name[1] == settings->name[1])
		r->copy.dropped = 1;
	if (!r->copy.dropped) {
		copy_kernel_frames(context, s);
		copy_memory(slot);
		if (r->state != TASK_RUNNING)
			note_call(slot);
	}
	send(r, sizeof *r, 0);
}
