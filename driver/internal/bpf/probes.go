package bpf

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/walk"
)

// Probes is all that the sampler has in the kernel. One goroutine uses it. Its times are nanoseconds of the host's
// CLOCK_MONOTONIC, from which that of a time namespace can differ.
type Probes struct {
	loaded *ebpf.Collection
	hooks  []link.Link
	lister *link.Iter
	plans  Plans
	// These three are mapped from the kernel.
	shared  *samplerSharedData
	members []byte
	ticks   []samplerCpu

	// cpus has an entry for each possible CPU, which is nil while that is offline.
	cpus []*cpu
	// poller is an epoll descriptor for the buffers, and for the eventfd alarm.
	poller, alarm int
	reader        reader

	// It was anchorTime by the host's clock when it was anchor by Go's.
	anchor     time.Time
	anchorTime uint64
	memory     atomic.Int64
	// cleanups undo Load, last first.
	cleanups []func() error
}

// Load sets up the probes, with no members and no instants. With children set, each process that a member forks is
// a member from its birth on.
func Load(children bool) (*Probes, error) {
	if err := CheckPrivilege(); err != nil {
		return nil, err
	}
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		return nil, fmt.Errorf("count the CPUs: %w", err)
	}
	p := &Probes{cpus: make([]*cpu, cpus)}
	if p.loaded, err = loadPrograms(cpus, children); err != nil {
		return nil, err
	}
	p.plans.Map = p.loaded.Maps[samplerMapPlans]
	for _, step := range []func() error{p.mapMemory, p.openPoller, p.Attach, p.readHostClock} {
		if err := step(); err != nil {
			p.Close()
			return nil, err
		}
	}
	return p, nil
}

func (p *Probes) mapMemory() (err error) {
	memoryOf := func(name string) (memory []byte) {
		m := p.loaded.Maps[name]
		if err == nil {
			memory, err = unix.Mmap(m.FD(), 0, int(m.ValueSize()*m.MaxEntries()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		}
		if err == nil {
			p.memory.Add(int64(len(memory)))
			p.onClose(func() error { return unix.Munmap(memory) })
		}
		return memory
	}
	shared := memoryOf(".bss") // The variable shared is all that is there.
	ticks := memoryOf(samplerMapCpus)
	p.members = memoryOf(samplerMapMembers)
	if err == nil {
		p.reader.ring, err = ringbuf.NewReader(p.loaded.Maps[samplerMapRing])
	}
	if err != nil {
		return Explain("map BPF's memory", err)
	}
	p.shared = view[samplerSharedData](shared)
	p.reader.quotas.shared = p.shared.Limited[:]
	p.ticks = unsafe.Slice(view[samplerCpu](ticks), len(p.cpus))
	p.reader.ring.SetDeadline(time.Unix(1, 0))
	p.memory.Add(int64(p.reader.ring.BufferSize()))
	p.onClose(p.reader.ring.Close)
	return nil
}

// readHostClock sets the anchor from the quickest of a few questions to a program.
func (p *Probes) readHostClock() error {
	quickest := time.Hour
	for range 5 {
		before := time.Now()
		if err := p.ask(0, false); err != nil {
			return Explain("run a BPF program", err)
		}
		if took := time.Since(before); took < quickest {
			quickest = took
			p.anchor = before.Add(took / 2)
			p.anchorTime = p.shared.Request.Report.Copy.Header.Time
		}
	}
	return nil
}

// Now returns the present time.
func (p *Probes) Now() uint64 { return p.anchorTime + uint64(time.Since(p.anchor)) }

// Time converts a time of the probes.
func (p *Probes) Time(t uint64) time.Time { return p.anchor.Add(time.Duration(t - p.anchorTime)) }

// Memory returns how many bytes of the kernel's memory the buffers take. Any goroutine may ask.
func (p *Probes) Memory() int64 { return p.memory.Load() }

func (p *Probes) onClose(cleanup func() error) { p.cleanups = append(p.cleanups, cleanup) }

// Close takes everything out of the kernel.
func (p *Probes) Close() {
	if p.shared != nil {
		p.Detach()
	}
	for _, cleanup := range slices.Backward(p.cleanups) {
		_ = cleanup()
	}
	p.cleanups = nil
	p.loaded.Close()
}

// Admit makes processes members. It returns the threads that all members have, new or not.
func (p *Probes) Admit(pids []int) ([]Identity, error) {
	wanted := p.loaded.Maps[samplerMapWanted]
	for some := range slices.Chunk(pids, int(wanted.MaxEntries())) {
		var err error
		for _, pid := range some {
			err = errors.Join(err, wanted.Put(uint32(pid), uint8(1)))
		}
		p.shared.Admitting = 1
		_, listErr := p.list()
		p.shared.Admitting = 0
		for _, pid := range some {
			_ = wanted.Delete(uint32(pid))
		}
		if err = errors.Join(err, listErr); err != nil {
			return nil, err
		}
	}
	return p.list()
}

func (p *Probes) list() (threads []Identity, err error) {
	file, err := p.lister.Open()
	if err != nil {
		return nil, Explain("list the threads", err)
	}
	defer file.Close()
	records, err := io.ReadAll(file)
	if err != nil {
		return nil, Explain("list the threads", err)
	}
	for record := range slices.Chunk(records, int(unsafe.Sizeof(samplerChange{}))) {
		threads = append(threads, identityOf(&view[samplerChange](record).Who))
	}
	return threads, nil
}

// Dismiss ends the membership of a process that still lives. That of one which has ended needs no ending.
func (p *Probes) Dismiss(hostPID uint32) { p.members[hostPID] = 0 }

// ask runs the program inspect.
func (p *Probes) ask(task Task, configure bool) error {
	request := &p.shared.Request
	request.Task = uint64(task)
	request.Found = 0
	request.Configure = 0
	if configure {
		request.Configure = 1
	}
	_, err := p.loaded.Programs[samplerProgInspect].Run(&ebpf.RunOptions{})
	return err
}

// Inspect reports a thread as it is now, without its memory. It returns false for one that has ended.
func (p *Probes) Inspect(task Task) (Report, bool) {
	if p.ask(task, false) != nil || p.shared.Request.Found == 0 {
		return Report{}, false
	}
	record := &p.shared.Request.Report
	c := &Copy{Time: record.Copy.Header.Time, SteppingAt: p.shared.Request.SteppingAt}
	c.ProbedReturns = slices.Clone(p.shared.Request.ProbedReturns[:2*p.shared.Request.ProbedCount])
	c.finish(&record.Copy)
	return reportOf(record, c, &p.reader.quotas), true
}

// StillOff says whether a thread has been off the CPUs ever since a time at which it left one.
func (p *Probes) StillOff(task Task, left uint64) bool {
	return p.ask(task, false) == nil && p.shared.Request.Found != 0 && p.shared.Request.Report.Left == left
}

// Settings says what to copy of a thread.
type Settings struct {
	Extent *walk.Extent
	// Wanders says that the thread runs on stacks other than its own, such as those of coroutines.
	Wanders bool
	Plan    readplan.Plan
	// Unselected leaves out all memory, for as long as the thread has the name.
	Unselected bool
	Name       string
}

// Configured is what was last stored for a thread.
type Configured struct{ settings samplerSettings }

// Configure stores a thread's settings, unless they are the same as the last.
func (p *Probes) Configure(task Task, settings Settings, last *Configured) {
	// A thread that wanders may be far below the top of its last stack, but on another one.
	const wanderersReach = 256 << 10
	window := uint32(min(settings.Extent.Window(), MaxStack))
	encoded := samplerSettings{Top: settings.Extent.Top, Reach: MaxStack, Window: window, Plan: p.plans.Key(settings.Plan)}
	if settings.Wanders {
		encoded.Wanders = 1
		encoded.Reach = max(window, wanderersReach)
	}
	for i, span := range settings.Extent.Others {
		encoded.Others[i].Address = span.Address
		encoded.Others[i].Size = uint64(min(span.Size, MaxStack))
	}
	if settings.Unselected {
		encoded.Unselected = 1
		copy((*[16]byte)(unsafe.Pointer(&encoded.Name))[:], settings.Name)
	}
	if encoded != last.settings {
		last.settings = encoded
		p.shared.Request.Settings = encoded
		_ = p.ask(task, true) // The thread may have ended.
	}
}

// Losses returns how many records so far did not fit into the ring, and how often a thread did not fit into its map.
func (p *Probes) Losses() (records, threads uint64) {
	return atomic.LoadUint64(&p.shared.Lost), atomic.LoadUint64(&p.shared.Untracked)
}
