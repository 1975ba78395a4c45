// The data that the sampler's programs share with each other and with pmprof.
#pragma once

#include "copy.h"
#include "groups.h"

#define MAX_PIDS (4 << 20)
#define MAX_OTHER_STACKS 3
#define MAX_CALLS 512

// schedule says when the instants are: at start plus each multiple of period, from the first on and up to end.
// All times are nanoseconds of the host's CLOCK_MONOTONIC, and an instant is known by its time.
struct schedule {
	u64 start, period, end;
	// earlier is the last instant before this schedule's.
	u64 earlier;
};

struct span {
	u64 address, size;
};

// settings is how pmprof wants a thread to be copied.
struct settings {
	// The stack is copied up to top if that lies within reach. Otherwise the thread's own stack is copied, and if it is
	// not on that, or wanders among stacks, window bytes are.
	u64 top;
	u32 reach, window;
	struct span others[MAX_OTHER_STACKS];
	u32 plan;
	u8 wanders;
	// A thread that is not selected is reported without its memory, for as long as it has that name.
	u8 unselected;
	u64 name[2];
};

// thread is what the programs know of a thread of a member.
struct thread {
	// Every instant up to the later of these two has been reported. The clock writes the first, and the
	// scheduler's hooks the second, so that neither can undo the other's work when it interrupts that.
	u64 ticked, switched;
	// left is when it left its CPU, or 0 while it has one. state is the kernel's task state at that time.
	u64 left;
	// woken is when it was last woken, and handed when a thread of its own process last did that through a futex.
	u64 woken, handed;
	// timed_out is the stack pointer of its last sleep, if that was reported and an interrupt ended it. Otherwise it is 0.
	u64 timed_out;
	u32 state;
	u32 host_pid;
	struct settings settings;
};

enum record_kind {
	// These four are a struct report.
	RECORD_ON_CPU = FIRST_RECORD,
	RECORD_RESUMED,
	// The thread was on a CPU, but no clock ticked there.
	RECORD_MISSED,
	// pmprof has asked about the thread. This one is never in the ring.
	RECORD_INSPECTED,
	// These five are a struct change.
	RECORD_STARTED,
	RECORD_RENAMED,
	RECORD_EXITED,
	RECORD_MOVED,
	RECORD_THROTTLED,
	RECORD_WAKEUP,
};

// file_id identifies the file behind a descriptor.
struct file_id {
	u64 inode;
	u32 device, mode;
};

// report says that a thread was as it is copied here at all instants after one, and up to another.
struct report {
	struct copy copy;
	u64 after, until;
	// For a thread on a CPU, the copy is only of the instants from exact_from on. Its clock left out any before.
	u64 exact_from;
	// These three are those of struct thread. woken is 0 if the thread still sleeps.
	u64 left, woken;
	u32 state;
	struct file_id file;
	// quota is the thread's limited_group.
	u64 quota;
};
_Static_assert(sizeof(struct report) <= sizeof(struct copy) + sizeof(((struct scratch *)0)->rest), "a report must fit into scratch");

// change is the start, the renaming or the end of a thread. reported is its last instant that needs no report.
struct change {
	struct header header;
	struct identity who;
	u64 reported;
	// A process has moved into the control group with this id. Or this limited_group was throttled at the instant reported.
	u64 group;
	u64 hierarchy;
};

// wakeup is the end of a sleep that has covered an instant, or that goes on in the same place after such a sleep has timed out.
struct wakeup {
	struct header header;
	u64 task;
	// waker was on the CPU, in the system call number call or in -1. It did the waking unless interrupted is set.
	struct identity waker;
	u64 waker_started, waker_handed;
	s32 call;
	u32 arguments[2];
	u32 interrupted;
};

// note says what to copy of a system call that a thread has slept in. It is a waits.Note.
enum note { NOTE_NOTHING, NOTE_MEMORY, NOTE_FILE, NOTE_POLL, NOTE_PATH_0, NOTE_PATH_1 };

// load_options never change once the programs are loaded.
struct load_options {
	// NOTE_MEMORY copies so many bytes before an address, and so many from it on.
	u32 noted_before, noted_after;
	u8 children;
	u8 notes[MAX_CALLS];
};
const volatile struct load_options options;

// request is a question about one thread, and the answer.
struct request {
	u64 task;
	// configure asks to store settings, rather than to fill in the report.
	u32 configure;
	u32 found;
	struct settings settings;
	struct report report;
	// These are the results of read_probed_returns.
	u64 probed_count, stepping_at;
	u64 probed_returns[2 * MAX_PROBED_RETURNS];
};

// shared_data is the memory that pmprof maps.
struct shared_data {
	// pmprof writes the schedule that is not the current one, and then switches.
	struct schedule schedules[2];
	u32 current;
	// alerted says that pmprof has been woken to empty the ring, and has not begun yet.
	u32 alerted;
	// lost counts the records for which the ring had no room, and untracked the times that the map threads had none.
	u64 lost, untracked;
	struct pid_view view;
	// registers_offset is where a task's saved registers lie in its kernel stack.
	u64 registers_offset;
	// admitting says which of its two passes the iterator makes.
	u64 admitting;
	u64 follows_moves;
	// limited lists the limited_groups to watch, up to the first 0. They were last checked for the instant limits_checked.
	u64 limited[MAX_LIMITED];
	u64 limits_checked;
	struct request request;
} shared;

// cpu fills a cache line. instant is the last one for which the CPU's clock has ticked.
struct cpu {
	u64 instant;
	u64 padding[7];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__type(key, u32);
	__type(value, struct cpu);
	__uint(max_entries, 1);
} cpus SEC(".maps");

enum membership { NO_MEMBER, FORKED_MEMBER, ADMITTED_MEMBER };

// members has a byte for each pid of the host, with its membership. Every switch and every wakeup
// on the host looks here, so this is no hash.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__type(key, u32);
	__type(value, u8[8]);
	__uint(max_entries, MAX_PIDS / 8);
} members SEC(".maps");

// wanted holds the processes that the iterator is to make members, by their pids in pmprof's namespace.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, u32);
	__type(value, u8);
	__uint(max_entries, 1 << 15);
} wanted SEC(".maps");

// threads is keyed by the address of the task.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, u64);
	__type(value, struct thread);
	__uint(max_entries, 1);
} threads SEC(".maps");

// Naming these types here has bpf2go declare them in Go.
const volatile enum record_kind record_kinds;
const struct change *const change_type;
const struct wakeup *const wakeup_type;
