// Copies the current thread's memory into the ring buffer: its stack, and whatever a read plan asks for.
//
// A copy is a run of chunks, and then one record that starts with a struct copy. The chunks of several copies may be
// interleaved, so each names the slot of scratch memory in which it was put together. Nothing here waits for a page.
//
// The functions that are not static are verified once each, rather than at every call. That keeps loading quick in
// spite of the nested loops. They can take only numbers, so each looks the scratch memory up again.
#pragma once

#include "task.h"

// CHUNK_SIZE divides every page size, and leaves a struct scratch small enough for kmalloc.
#define CHUNK_SIZE 2048
// A span is copied in up to GROUPS groups of GROUP chunks, which makes 4 MiB.
#define GROUP 32
#define GROUPS 64
#define MAX_SPAN (GROUPS * GROUP * CHUNK_SIZE)

// These are the limits of package readplan.
#define MAX_CHAINS 12
#define MAX_HOPS 6
#define MAX_READ 4096
#define MAX_READS 1024
#define MAX_PLANNED_BYTES (64 << 10)
#define MAX_PLANNED_STACK (1 << 20)

#define MAX_KERNEL_FRAMES 64
#define MAX_PROBED_RETURNS 16

// The kinds of chunk. The records of a program take their kinds from FIRST_RECORD on.
enum chunk_kind {
	CHUNK_STACK = 1,
	CHUNK_PLANNED,
	// The command line, the memory around the first argument of the thread's system call, and that call's path.
	CHUNK_TITLE,
	CHUNK_ARGUMENT,
	CHUNK_PATH,
	// These hold words rather than memory: the kernel's frames, and pairs for the returns that uprobes have diverted.
	CHUNK_KERNEL,
	CHUNK_PROBED,
	FIRST_RECORD = 16,
};

// header starts everything in the ring.
struct header {
	u32 kind;
	u32 slot;
	// time tells a copy's chunks from those of an earlier copy in the same slot.
	u64 time;
};

struct chunk {
	struct header header;
	u64 address;
	u8 data[CHUNK_SIZE];
};

struct copy {
	struct header header;
	struct identity who;
	u64 thread_pointer;
	// dropped is set if the ring had no room for some chunk.
	u64 dropped;
	u64 registers[MAX_REGISTERS];
};

// read copies size bytes at offset from a pointer.
struct read {
	s64 offset;
	u32 size;
	// In a hop this is where the next pointer lies. In a branch it is where its own pointer lies.
	u32 pointer;
};

struct hop {
	struct read read;
	struct read branch[2];
};

enum origin { FROM_ZERO, FROM_REGISTER, FROM_THREAD_POINTER };

struct chain {
	u8 origin;
	// word is the register's place in pt_regs.
	u8 word;
	u8 hop_count;
	u8 stack;
	u32 repeat;
	struct hop hops[MAX_HOPS];
};

// plan is a readplan.Plan. A chain without hops ends it.
struct plan {
	struct chain chains[MAX_CHAINS];
};

// cursor is how far a plan has been carried out.
struct cursor {
	u32 plan, chain, hop;
	u32 reads, bytes;
	u64 pointer;
};

struct scratch {
	struct chunk chunk;
	struct cursor cursor;
	// The record that ends the copy starts with copy, and may go on into rest.
	struct copy copy;
	u64 rest[16];
};

// Some kernels from 5.19 to 6.4 can deadlock when an interrupt copies a process's memory into memory from vmalloc, as
// that of an array or a ring is. So a copy passes through the value of a hash, which comes from kmalloc.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, u32);
	__type(value, struct scratch);
	__uint(max_entries, 1);
} scratches SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, u32);
	__type(value, struct plan);
	__uint(max_entries, 1);
} plans SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4096);
} ring SEC(".maps");

const volatile u64 ring_size;

// A sleepable program may define this as bpf_copy_from_user, to wait for the pages that a plan reads.
#ifndef read_planned
#define read_planned bpf_probe_read_user
#endif

// Naming these types here has bpf2go declare them in Go.
const volatile enum chunk_kind chunk_kinds;
const volatile enum origin origins;

static __always_inline struct scratch *scratch_in(u32 slot) { return bpf_map_lookup_elem(&scratches, &slot); }

static __always_inline u64 ring_used(void) { return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA); }

// send_chunk leaves the last eighth of the ring to the records, which tell a thread's state even without its stack.
static __always_inline void send_chunk(struct scratch *s, u32 kind, u64 address, u64 size)
{
	s->chunk.header.kind = kind;
	s->chunk.address = address;
	if (size > CHUNK_SIZE)
		return;
	if (ring_used() > ring_size / 8 * 7 || bpf_ringbuf_output(&ring, &s->chunk, __builtin_offsetof(struct chunk, data) + size, BPF_RB_NO_WAKEUP))
		s->copy.dropped = 1;
}

// copy_chunk copies from an address up to the next multiple of CHUNK_SIZE, but not beyond end. It passes over a page
// that is not in memory, and returns 0 if the copy should go on.
__noinline int copy_chunk(u32 slot, u32 kind, u64 address, u64 end)
{
	struct scratch *s = scratch_in(slot);
	if (!s || address >= end || s->copy.dropped)
		return 1;
	u64 size = CHUNK_SIZE - address % CHUNK_SIZE;
	if (size > end - address)
		size = end - address;
	barrier_var(size);
	if (size > CHUNK_SIZE)
		return 1;
	int error = kind == CHUNK_PLANNED ? read_planned(s->chunk.data, size, (void *)address) : bpf_probe_read_user(s->chunk.data, size, (void *)address);
	if (!error)
		send_chunk(s, kind, address, size);
	return 0;
}

__noinline int copy_group(u32 slot, u32 kind, u64 address, u64 end)
{
#pragma nounroll
	for (int i = 0; i < GROUP; i++) {
		if (copy_chunk(slot, kind, address, end))
			return 1;
		address = (address | (CHUNK_SIZE - 1)) + 1;
	}
	return address >= end;
}

// copy_span copies up to MAX_SPAN bytes of the current process.
__noinline int copy_span(u32 slot, u32 kind, u64 address, u64 size)
{
	u64 end = address + size;
#pragma nounroll
	for (int i = 0; i < GROUPS && !copy_group(slot, kind, address, end); i++)
		address = (address & ~(u64)(CHUNK_SIZE - 1)) + GROUP * CHUNK_SIZE;
	return 0;
}

// user_word returns 0 for a word that cannot be read.
static __always_inline u64 user_word(u64 address)
{
	u64 word = 0;
	bpf_probe_read_user(&word, sizeof word, (void *)address);
	return word;
}

// copy_planned returns 0 once the plan has used up its reads or its bytes.
__noinline int copy_planned(u32 slot, u64 address, u32 size)
{
	struct scratch *s = scratch_in(slot);
	if (!s || size > MAX_READ || s->cursor.reads >= MAX_READS || s->cursor.bytes + size > MAX_PLANNED_BYTES)
		return 0;
	s->cursor.reads++;
	s->cursor.bytes += size;
	copy_group(slot, CHUNK_PLANNED, address, address + size);
	return 1;
}

static __always_inline void follow_branch(u32 slot, const struct hop *hop, u64 address)
{
	for (int i = 0; i < 2 && hop->branch[i].size; i++) {
		u64 pointer = user_word(address + hop->branch[i].pointer);
		address = pointer + hop->branch[i].offset;
		if (!pointer || !copy_planned(slot, address, hop->branch[i].size))
			return;
	}
}

// copy_bounded_stack copies the stack whose low and high end are the two words at an address.
static __always_inline void copy_bounded_stack(u32 slot, u64 bounds)
{
	u64 low = user_word(bounds), high = user_word(bounds + 8);
	if (!low || low >= high)
		return;
	u64 size = high - low < MAX_PLANNED_STACK ? high - low : MAX_PLANNED_STACK;
	copy_span(slot, CHUNK_PLANNED, high - size, size);
}

static __always_inline u64 origin_of(const struct chain *chain, const struct copy *copy)
{
	if (chain->origin == FROM_REGISTER)
		return word_of(copy->registers, chain->word);
	return chain->origin == FROM_THREAD_POINTER ? copy->thread_pointer : 0;
}

// take_hop takes the next hop of the plan, and returns 0 unless that has ended.
__noinline int take_hop(u32 slot)
{
	struct scratch *s = scratch_in(slot);
	if (!s)
		return 1;
	struct cursor *at = &s->cursor;
	struct plan *plan = bpf_map_lookup_elem(&plans, &at->plan);
	u64 chain_index = at->chain;
	if (!plan || chain_index >= MAX_CHAINS)
		return 1;
	struct chain *chain = &plan->chains[chain_index];
	u64 last = (u64)chain->hop_count - 1;
	u64 hop_index = at->hop < last ? at->hop : last;
	barrier_var(hop_index);
	if (last >= MAX_HOPS || hop_index >= MAX_HOPS)
		return 1;
	struct hop *hop = &chain->hops[hop_index];

	u64 address = (at->hop == 0 ? origin_of(chain, &s->copy) : at->pointer) + hop->read.offset;
	at->pointer = 0;
	if (copy_planned(slot, address, hop->read.size)) {
		follow_branch(slot, hop, address);
		if (chain->stack && at->hop == last)
			copy_bounded_stack(slot, address);
		if (hop->read.pointer + 8 <= hop->read.size)
			at->pointer = user_word(address + hop->read.pointer);
	}
	at->hop++;
	if (!at->pointer || at->hop > last + chain->repeat) {
		at->chain++;
		at->hop = 0;
	}
	return 0;
}

__noinline int take_hops(u32 slot)
{
#pragma nounroll
	for (int i = 0; i < GROUP; i++)
		if (take_hop(slot))
			return 1;
	return 0;
}

// copy_plan carries out the plan that has a key in the map plans. The key 0 stands for none.
__noinline int copy_plan(u32 slot, u32 plan)
{
	struct scratch *s = scratch_in(slot);
	if (!s || !plan)
		return 0;
	s->cursor = (struct cursor){.plan = plan};
#pragma nounroll
	for (int i = 0; i <= MAX_READS / GROUP && !take_hops(slot); i++)
		;
	return 0;
}

// read_probed_returns stores a stack pointer and a return address for each return of a task that a uprobe has diverted,
// and returns their number. If the task is running the kernel's copy of a probed instruction, stepping_at gets the
// address of the original.
static __always_inline u64 read_probed_returns(struct task_struct *task, u64 *pairs, u64 *stepping_at)
{
	*stepping_at = 0;
	struct uprobe_task *probed = bpf_core_field_exists(task->utask) ? BPF_CORE_READ(task, utask) : 0;
	if (!probed)
		return 0;
	struct return_instance *instance = BPF_CORE_READ(probed, return_instances);
	u64 count = 0;
	for (; count < MAX_PROBED_RETURNS && instance; count++) {
		pairs[2 * count] = BPF_CORE_READ(instance, stack);
		pairs[2 * count + 1] = BPF_CORE_READ(instance, orig_ret_vaddr);
		instance = BPF_CORE_READ(instance, next);
	}
	if (BPF_CORE_READ(probed, active_uprobe))
		*stepping_at = BPF_CORE_READ(probed, vaddr);
	return count;
}

// copy_probed_returns sends those of the current thread.
__noinline int copy_probed_returns(u32 slot)
{
	struct scratch *s = scratch_in(slot);
	if (!s)
		return 0;
	u64 stepping_at;
	u64 count = read_probed_returns(current_task(), (u64 *)s->chunk.data, &stepping_at);
	if (count || stepping_at)
		send_chunk(s, CHUNK_PROBED, stepping_at, 16 * count);
	return 0;
}

static __always_inline void copy_kernel_frames(void *context, struct scratch *s)
{
	long size = bpf_get_stack(context, s->chunk.data, 8 * MAX_KERNEL_FRAMES, 0);
	if (size > 0)
		send_chunk(s, CHUNK_KERNEL, 0, size);
}

// begin_copy starts the copy of a task whose saved registers lie at an address. Its chunks may be sent from then on.
static __always_inline void begin_copy(struct scratch *s, struct header header, const struct pid_view *view, struct task_struct *task, const void *registers)
{
	s->copy.header = header;
	s->chunk.header = header;
	s->copy.dropped = 0;
	s->copy.thread_pointer = thread_pointer_of(task);
	identify(&s->copy.who, view, task);
	u32 size = 8 * machine.words;
	if (size <= sizeof s->copy.registers)
		bpf_probe_read_kernel(s->copy.registers, size, registers);
}

// stack_start returns the lowest address of a copy's stack that a walk may need.
static __always_inline u64 stack_start(const struct copy *copy) { return word_of(copy->registers, machine.stack_word) - machine.red_zone; }

// own_stack_size returns how much of the current thread's own stack is in use, or 0 if it runs on another or is too
// deep. The main thread's stack ends at start_stack. glibc and musl end every other just below the thread pointer.
static __always_inline u64 own_stack_size(const struct copy *copy)
{
	const u64 above_root = 256;
	u64 start = stack_start(copy);
	u64 main_top = BPF_CORE_READ(current_task(), mm, start_stack) + above_root;
	if (main_top - start <= MAX_SPAN)
		return main_top - start;
	return copy->thread_pointer - start <= MAX_SPAN ? copy->thread_pointer - start : 0;
}

// The kernel keeps the helpers that read memory to programs under a licence that the GPL allows.
char LICENSE[] SEC("license") = "Dual MIT/GPL";
