package bpf

import (
	"errors"
	"fmt"
	"math/bits"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/rlimit"
	"golang.org/x/sys/unix"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/waits"
)

// PrepareCopies fits what c/copy.h declares to this machine. ringSize is a power of two, and slots is the number of
// copies that may be under way at once.
func PrepareCopies(spec *ebpf.CollectionSpec, ringSize, slots int) error {
	_ = rlimit.RemoveMemlock() // Before Linux 5.11, maps count against that limit. If they do not fit, Explain says so.
	host := &arch.Host
	layout := samplerRegisterLayout{
		Words: uint32(host.KernelWords), StackWord: uint32(host.StackWord), CallWord: uint32(host.CallWord), RedZone: uint32(host.RedZone),
	}
	for i, word := range host.ArgumentWords {
		layout.ArgumentWords[i] = uint32(word)
	}
	spec.Maps[samplerMapRing].MaxEntries = uint32(ringSize)
	spec.Maps[samplerMapScratches].MaxEntries = uint32(slots)
	spec.Maps[samplerMapPlans].MaxEntries = 512
	return errors.Join(spec.Variables[samplerVarMachine].Set(layout), spec.Variables[samplerVarRingSize].Set(uint64(ringSize)))
}

// ringSizeFor returns a power of two from 16 to 32 MiB. All CPUs share the ring, and most of them run other processes.
func ringSizeFor(cpus int) int {
	const perCPU = 128 << 10
	return min(max(perCPU<<bits.Len(uint(cpus-1)), 4*MaxStack), 32<<20)
}

// loadPrograms loads the sampler, with the one hook for a resuming thread that this kernel has.
func loadPrograms(cpus int, children bool) (*ebpf.Collection, error) {
	spec, err := loadSampler()
	if err != nil {
		return nil, err
	}
	types := btf.NewCache()
	kernel, err := types.Kernel()
	if err != nil {
		return nil, fmt.Errorf("read the kernel's types: %w; it takes a kernel with CONFIG_DEBUG_INFO_BTF, and /sys mounted", err)
	}
	if _, err := kernel.AnyTypeByName("btf_trace_sched_exit_tp"); err == nil {
		delete(spec.Programs, samplerProgResumeAtKprobe)
	} else {
		delete(spec.Programs, samplerProgResumeAtTracepoint)
	}
	err = errors.Join(PrepareCopies(spec, ringSizeFor(cpus), 2*cpus), spec.Variables[samplerVarOptions].Set(loadOptions(children)))
	if err != nil {
		return nil, err
	}
	spec.Maps[samplerMapCpus].MaxEntries = uint32(cpus)
	sizeHashes(spec)
	loaded, err := ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{Cache: types})
	if err != nil {
		return nil, Explain("load the BPF programs", err)
	}
	for slot := range uint32(2 * cpus) {
		if err := loaded.Maps[samplerMapScratches].Put(slot, unsafe.Pointer(&samplerScratch{})); err != nil {
			loaded.Close()
			return nil, Explain("fill a BPF map", err)
		}
	}
	return loaded, nil
}

func loadOptions(children bool) samplerLoadOptions {
	options := samplerLoadOptions{NotedBefore: proc.NotedBefore, NotedAfter: proc.NotedAfter}
	if children {
		options.Children = 1
	}
	for call := range options.Notes {
		options.Notes[call] = uint8(waits.NoteFor(int64(call)))
	}
	return options
}

// sizeHashes lets the hashes grow as they fill, where the kernel allows that. Elsewhere they take all their memory
// at once, and so are smaller.
func sizeHashes(spec *ebpf.CollectionSpec) {
	spec.Maps[samplerMapThreads].MaxEntries = 1 << 16
	if !hashesMayGrow() {
		return
	}
	spec.Maps[samplerMapThreads].MaxEntries = 1 << 17
	spec.Maps[samplerMapPlans].MaxEntries = 1 << 12
	for _, m := range spec.Maps {
		if m.Type == ebpf.Hash {
			m.Flags |= unix.BPF_F_NO_PREALLOC
		}
	}
}

// hashesMayGrow asks with a program for a perf event, which a kernel before 6.1 quietly refuses such a hash. For a
// tracepoint it would log a warning instead, and a host may be set to panic on one.
func hashesMayGrow() bool {
	hash, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Hash, KeySize: 4, ValueSize: 4, MaxEntries: 1, Flags: unix.BPF_F_NO_PREALLOC})
	if err != nil {
		return false
	}
	defer hash.Close()
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.PerfEvent, License: "MIT",
		Instructions: asm.Instructions{asm.LoadMapPtr(asm.R1, hash.FD()), asm.Mov.Imm(asm.R0, 0), asm.Return()},
	})
	if err == nil {
		_ = program.Close()
	}
	return err == nil
}
