package bpf

import (
	"fmt"
	"strings"

	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
)

// field is where a member lies in one of the kernel's structures.
type field struct {
	offset int16
	size   asm.Size
}

// layout is what the programs need to know of the running kernel's structures.
type layout struct {
	// These are members of task_struct.
	hostTID, hostPID, flags, state, exitState, onCPU, cpu, name field
	leader, parent, threadPID                                   field
	nanoseconds, delay, times, queued, arrived, voluntary       field
	// level is the depth of the pid namespace in which a struct pid was made. numbers starts its ids in each
	// namespace from the host's down, which lie numberSize bytes apart.
	level, numbers field
	numberSize     int32
}

func loadLayout() (*layout, error) {
	spec, err := btf.LoadKernelSpec()
	if err != nil {
		return nil, fmt.Errorf("read the kernel's types: %w; it takes a kernel with CONFIG_DEBUG_INFO_BTF, and /sys mounted", err)
	}
	var task, pid, number *btf.Struct
	for name, into := range map[string]**btf.Struct{"task_struct": &task, "pid": &pid, "upid": &number} {
		if err := spec.TypeByName(name, into); err != nil {
			return nil, fmt.Errorf("read the kernel's types: %w", err)
		}
	}
	find := func(in *btf.Struct, path string) field {
		found, ok := findField(in, strings.Split(path, "."))
		if !ok {
			err = fmt.Errorf("this kernel's %s has no %s; it takes Linux 6.1 or newer, with CONFIG_SCHED_INFO", in.Name, path)
		}
		return found
	}
	l := &layout{
		hostTID: find(task, "pid"), hostPID: find(task, "tgid"), flags: find(task, "flags"),
		state: find(task, "__state"), exitState: find(task, "exit_state"),
		onCPU: find(task, "on_cpu"), cpu: find(task, "thread_info.cpu"), name: find(task, "comm"),
		leader: find(task, "group_leader"), parent: find(task, "real_parent"), threadPID: find(task, "thread_pid"),
		nanoseconds: find(task, "se.sum_exec_runtime"), voluntary: find(task, "nvcsw"),
		delay: find(task, "sched_info.run_delay"), times: find(task, "sched_info.pcount"),
		queued: find(task, "sched_info.last_queued"), arrived: find(task, "sched_info.last_arrival"),
		level: find(pid, "level"), numbers: find(pid, "numbers"), numberSize: int32(number.Size),
	}
	return l, err
}

// findField follows a path of members, and looks into those that have no name.
func findField(in btf.Type, path []string) (field, bool) {
	var members []btf.Member
	switch composite := btf.UnderlyingType(in).(type) {
	case *btf.Struct:
		members = composite.Members
	case *btf.Union:
		members = composite.Members
	}
	if len(path) == 0 {
		size, _ := btf.Sizeof(in)
		return field{size: sizeOf(uintptr(size))}, true
	}
	for _, member := range members {
		rest := path
		if member.Name == path[0] {
			rest = path[1:]
		} else if member.Name != "" {
			continue
		}
		if found, ok := findField(member.Type, rest); ok {
			found.offset += int16(member.Offset.Bytes())
			return found, true
		}
	}
	return field{}, false
}

func sizeOf(bytes uintptr) asm.Size {
	switch bytes {
	case 1:
		return asm.Byte
	case 2:
		return asm.Half
	case 4:
		return asm.Word
	}
	return asm.DWord
}
