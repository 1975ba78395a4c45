// Package bpf is the kernel's side of the kernel engine. A clock on each CPU copies the thread that runs
// there, an iterator reports all other threads, and the clocks' buffers tell of new processes and new code.
// The programs are assembled here, for the running kernel's own structures, so no compiler is needed.
// Everything hangs on file descriptors, and so is gone when pmprof is, however it ends.
package bpf

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/proc"
)

// Probes is all that pmprof has in the kernel. One goroutine uses it.
type Probes struct {
	layout *layout
	maps   maps
	// iterate is the iterator's program.
	iterate *ebpf.Program
	shared  *shared

	clocks  []*clock
	samples *sampleRing
	// buffer and task are the room for what an iterator reports.
	buffer []byte
	task   Task
	// Memory is how many bytes of the kernel's memory the buffers take.
	Memory int64

	// cleanups undo Load, last first.
	cleanups []func()
}

// maps are the programs' data.
type maps struct {
	// members holds the processes that are sampled, by their ids on the host, and plans holds how much of
	// a thread's stack to copy.
	members, plans *ebpf.Map
	// scratch has the room in which a record is put together, for each CPU and for the iterator.
	scratch *ebpf.Map
	// reported holds for each thread how often it had run when its kernel frames were last reported.
	reported *ebpf.Map
	ring     *ebpf.Map
	shared   *ebpf.Map
}

// Load sets up the probes, with the clocks off. With descendants set, the clocks also sample each process
// that descends from a member, from its birth on.
func Load(descendants bool) (*Probes, error) {
	if err := checkPrivilege(); err != nil {
		return nil, err
	}
	p := &Probes{buffer: make([]byte, 16*arch.PageSize)}
	if err := p.load(descendants); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// checkPrivilege spares an ordinary user the time that it takes to be refused by the kernel.
func checkPrivilege() error {
	self, _ := proc.ReadStatus(os.Getpid())
	has := func(capability int) bool { return self.Capabilities&(1<<capability|1<<unix.CAP_SYS_ADMIN) != 0 }
	if !has(unix.CAP_BPF) || !has(unix.CAP_PERFMON) {
		return errors.New("it needs root, or the capabilities CAP_BPF and CAP_PERFMON; use sudo")
	}
	return nil
}

func (p *Probes) load(descendants bool) error {
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		return fmt.Errorf("count the CPUs: %w", err)
	}
	if err := p.createMaps(cpus); err != nil {
		return explain("create a BPF map", err)
	}
	if err := p.openClocks(cpus); err != nil {
		return explain("open a perf event", err)
	}
	if p.layout, err = loadLayout(); err != nil {
		return err
	}
	if p.iterate, err = p.loadProgram(p.iteratorProgram()); err != nil {
		return explain("load the BPF iterator", err)
	}
	self, err := p.describeSelf()
	if err != nil {
		return err
	}
	// pmprof may itself descend from a member. This keeps it and its gdb out.
	if err := p.maps.members.Put(self.HostPID, uint32(notSampled)); err != nil {
		return explain("fill a BPF map", err)
	}
	sample, err := p.loadProgram(p.clockProgram(int32(self.Level), descendants))
	if err != nil {
		return explain("load the BPF program of the clocks", err)
	}
	for _, c := range p.clocks {
		if err := unix.IoctlSetInt(c.fd, unix.PERF_EVENT_IOC_SET_BPF, sample.FD()); err != nil {
			return explain("attach BPF to a perf event", err)
		}
	}
	return nil
}

// describeSelf tries the iterator on pmprof's own process.
func (p *Probes) describeSelf() (self Task, err error) {
	iterator, err := p.ProcessIterator(os.Getpid())
	if err != nil {
		return self, fmt.Errorf("BPF cannot iterate over the threads of one process (%w); that takes Linux 6.1 or newer", err)
	}
	defer iterator.Close()
	err = p.Iterate(iterator, func(task *Task) { self = *task })
	if err == nil && int(self.PID) != os.Getpid() {
		err = errors.New("it does not report pmprof's own threads")
	}
	if err != nil {
		return self, fmt.Errorf("try the BPF iterator: %w", err)
	}
	return self, nil
}

func explain(activity string, err error) error {
	var refusal *ebpf.VerifierError
	switch {
	case errors.As(err, &refusal):
		return fmt.Errorf("%s: %w; it takes Linux 6.1 or newer, and no lockdown", activity, err)
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES):
		return fmt.Errorf("%s: not permitted; a container's seccomp filter or user namespace, or a security module, forbids it", activity)
	case errors.Is(err, unix.EMFILE):
		return fmt.Errorf("%s: %w; raise the limit with ulimit -n", activity, err)
	}
	return fmt.Errorf("%s: %w; it takes Linux 6.1 or newer, with perf events and BPF", activity, err)
}

func (p *Probes) createMaps(cpus int) (err error) {
	const maxMembers, maxPlans = 1 << 15, 1 << 16
	create := func(spec ebpf.MapSpec) (m *ebpf.Map) {
		if err == nil {
			if m, err = ebpf.NewMap(&spec); err == nil {
				p.onClose(func() { _ = m.Close() })
			}
		}
		return m
	}
	hash := func(name string, valueSize uintptr, entries int) *ebpf.Map {
		return create(ebpf.MapSpec{
			Name: name, Type: ebpf.Hash, KeySize: 4, ValueSize: uint32(valueSize), MaxEntries: uint32(entries), Flags: unix.BPF_F_NO_PREALLOC,
		})
	}
	ringSize := sampleRingSize(cpus)
	p.maps = maps{
		members: hash("pmprof_members", 4, maxMembers),
		plans:   hash("pmprof_plans", unsafe.Sizeof(plan{}), maxPlans),
		// The values of such a hash come from kmalloc. Some kernels from 5.19 to 6.3 can deadlock when an
		// interrupt copies a process's memory into any that comes from vmalloc, as that of an array or a ring does.
		scratch: hash("pmprof_scratch", unsafe.Sizeof(scratch{}), cpus+1),
		reported: create(ebpf.MapSpec{
			Name: "pmprof_reported", Type: ebpf.TaskStorage, KeySize: 4, ValueSize: 8, Flags: unix.BPF_F_NO_PREALLOC,
			Key: &btf.Int{Size: 4, Encoding: btf.Signed}, Value: &btf.Int{Size: 8},
		}),
		ring: create(ebpf.MapSpec{Name: "pmprof_samples", Type: ebpf.RingBuf, MaxEntries: uint32(ringSize)}),
		shared: create(ebpf.MapSpec{
			Name: "pmprof_shared", Type: ebpf.Array, KeySize: 4, ValueSize: uint32(unsafe.Sizeof(shared{})), MaxEntries: 1, Flags: unix.BPF_F_MMAPABLE,
		}),
	}
	for key := int32(iteratorScratch); key < int32(cpus) && err == nil; key++ {
		err = p.maps.scratch.Put(key, make([]byte, unsafe.Sizeof(scratch{})))
	}
	if err != nil {
		return err
	}
	memory, err := p.mmap(p.maps.shared.FD(), 0, int(unsafe.Sizeof(shared{})), unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return err
	}
	p.shared = (*shared)(unsafe.Pointer(&memory[0]))
	p.Memory += int64(ringSize + len(memory))
	p.samples, err = p.openSampleRing(ringSize, cpus)
	return err
}

func (p *Probes) loadProgram(spec *ebpf.ProgramSpec) (*ebpf.Program, error) {
	spec.License = "Dual MIT/GPL" // The kernel keeps the helpers that read memory to programs that the GPL allows.
	program, err := ebpf.NewProgram(spec)
	if err == nil {
		p.onClose(func() { _ = program.Close() })
	}
	return program, err
}

func (p *Probes) mmap(fd int, offset int64, size, protection int) ([]byte, error) {
	memory, err := unix.Mmap(fd, offset, size, protection, unix.MAP_SHARED)
	if err == nil {
		p.onClose(func() { _ = unix.Munmap(memory) })
	}
	return memory, err
}

func (p *Probes) onClose(cleanup func()) { p.cleanups = append(p.cleanups, cleanup) }

// Close takes everything out of the kernel.
func (p *Probes) Close() {
	for i := len(p.cleanups) - 1; i >= 0; i-- {
		p.cleanups[i]()
	}
	p.cleanups = nil
}

// AddMember has the clocks sample a process.
func (p *Probes) AddMember(hostPID uint32) error { return p.maps.members.Put(hostPID, uint32(sampled)) }

// RemoveMember undoes AddMember.
func (p *Probes) RemoveMember(hostPID uint32) { _ = p.maps.members.Delete(hostPID) }
