// Control groups: which processes move between them, and which groups are out of their CPU quota.
#pragma once

#include "task.h"

#define CLONE_INTO_CGROUP 0x200000000
#define MAX_GROUP_DEPTH 8
// MAX_LIMITED is how many groups with a quota are watched.
#define MAX_LIMITED 256
// A priority below this is one of real time, to which no quota applies.
#define MAX_RT_PRIO 100
#define NO_QUOTA (~0ULL)

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct list_head {
	struct list_head *next;
};

struct cfs_bandwidth {
	u64 quota;
	// throttled_cfs_rq lists the group's run queues that wait for the next period.
	struct list_head throttled_cfs_rq;
};

struct task_group {
	struct task_group *parent;
	struct cfs_bandwidth cfs_bandwidth;
};

struct kernfs_node {
	u64 id;
};

struct cgroup_root {
	int hierarchy_id;
};

struct cgroup {
	struct kernfs_node *kn;
	struct cgroup_root *root;
};

struct css_set {
	struct cgroup *dfl_cgrp;
};

struct task_struct___grouped {
	int prio;
	struct task_group *sched_task_group;
	struct css_set *cgroups;
};

#pragma clang attribute pop

// limited_group returns the address of the nearest group above a task that has a CPU quota, or 0.
__noinline u64 limited_group(u64 address)
{
	struct task_struct___grouped *task = (void *)address;
	struct task_group *group = 0;
	if (!bpf_core_field_exists(group->cfs_bandwidth.quota) || BPF_CORE_READ(task, prio) < MAX_RT_PRIO)
		return 0;
	group = BPF_CORE_READ(task, sched_task_group);
	for (int i = 0; i < MAX_GROUP_DEPTH && group; i++, group = BPF_CORE_READ(group, parent))
		if (BPF_CORE_READ(group, cfs_bandwidth.quota) != NO_QUOTA)
			return (u64)group;
	return 0;
}

// is_throttled says whether a group, or one above it, has used up its quota.
__noinline int is_throttled(u64 address)
{
	struct task_group *group = (void *)address;
	if (!bpf_core_field_exists(group->cfs_bandwidth.quota))
		return 0;
	for (int i = 0; i < MAX_GROUP_DEPTH && group; i++, group = BPF_CORE_READ(group, parent)) {
		struct list_head *queues = &group->cfs_bandwidth.throttled_cfs_rq;
		struct list_head *first = BPF_CORE_READ(queues, next);
		if (first && first != queues)
			return 1;
	}
	return 0;
}
