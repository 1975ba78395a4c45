// The parts of the kernel's types that pmprof reads. The loader fits each access to the running kernel (CO-RE), so
// only the names matter here, and one object serves x86-64 and arm64. A suffix such as ___old marks another
// kernel's form of a type.
#pragma once

typedef unsigned char __u8, u8;
typedef unsigned short __u16, u16, __be16;
typedef unsigned int __u32, u32, __be32, __wsum;
typedef unsigned long long __u64, u64;
typedef int __s32, s32;
typedef long long __s64, s64;
typedef _Bool bool;

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#define BPF_MAP_TYPE_HASH 1
#define BPF_MAP_TYPE_ARRAY 2
#define BPF_MAP_TYPE_RINGBUF 27
#define BPF_ANY 0
#define BPF_NOEXIST 1
#define BPF_F_MMAPABLE 0x400
#define BPF_RB_NO_WAKEUP 1
#define BPF_RB_FORCE_WAKEUP 2
#define BPF_RB_AVAIL_DATA 0

#define CLONE_THREAD 0x10000
#define PF_EXITING 0x4
#define PF_FROZEN 0x10000 // before Linux 6.1; later kernels mark kcompactd with this bit
#define PF_KTHREAD 0x200000
#define TASK_RUNNING 0
#define TASK_INTERRUPTIBLE 0x1
#define TASK_DEAD 0x80
#define TASK_WAKING 0x200
#define TASK_FROZEN 0x8000

enum bpf_func_id { BPF_FUNC_task_pt_regs = 175 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct upid {
	int nr;
	void *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct mm_struct {
	unsigned long start_stack, arg_start, arg_end;
};

struct super_block {
	u32 s_dev;
};

struct inode {
	u16 i_mode;
	unsigned long i_ino;
	struct super_block *i_sb;
};

struct dentry {
	struct {
		const unsigned char *name;
	} d_name;
};

struct file {
	struct {
		struct dentry *dentry;
	} f_path;
	struct inode *f_inode;
};

struct fdtable {
	unsigned int max_fds;
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
};

struct return_instance {
	unsigned long stack, orig_ret_vaddr;
	struct return_instance *next;
};

struct uprobe_task {
	unsigned long vaddr;
	void *active_uprobe;
	struct return_instance *return_instances;
};

struct thread_struct {
	unsigned long fsbase; // x86-64
	struct {
		unsigned long tp_value;
	} uw; // arm64
};

struct thread_info {
	struct {
		u32 count;
	} preempt; // arm64
};

struct signal_struct {
	struct {
		int counter;
	} live;
};

struct task_struct {
	struct thread_info thread_info;
	unsigned int __state, flags;
	int on_cpu, pid, tgid;
	unsigned int frozen : 1;
	void *stack;
	u64 start_time;
	char comm[16];
	struct mm_struct *mm;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct files_struct *files;
	struct signal_struct *signal;
	struct uprobe_task *utask;
	struct thread_struct thread;
};

// Before Linux 5.14.
struct task_struct___old {
	long state;
};

struct hrtimer {
	struct {
		s64 expires;
	} node;
};

struct perf_event {
	struct {
		struct hrtimer hrtimer;
	} hw;
};

struct bpf_perf_event_data_kern {
	struct perf_event *event;
};

struct bpf_iter_meta {
	struct seq_file *seq;
};

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};

#pragma clang attribute pop
