// Package uprobe is the kernel's side of trace and cover. It puts uprobes into single processes, and hands out a copy
// of the thread for each hit. Everything hangs on file descriptors, so the kernel removes it when pmprof ends,
// however that happens.
//
// The compiled programs are committed. After a change to the C files here or in package bpf, run go generate.
package uprobe

//go:generate ../../../internal/bpf/c/generate uprobe c/uprobe.c probe known_return outcome hit flag code

import (
	"errors"
	"fmt"
	"math"
	"os"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/bpf"
	"pmprof/driver/internal/proc"
)

const (
	// ringSize holds about a second of the hits of one thread, for when pmprof gets no CPU.
	ringSize = 64 << 20
	// slots is how many threads may be inside a probe at once.
	slots = 2048
	// Memory is about what the kernel holds for a Set.
	Memory = ringSize + slots*(4<<10) + 8<<20
)

// Set is the loaded programs, and all uprobes that run them.
type Set struct {
	// AttachesMany says that the kernel takes all probes of a module at once, and removes them at once.
	AttachesMany bool
	// Cost is about the time that a hit takes from its thread.
	Cost time.Duration

	loaded uprobeObjects
	flags  *os.File
	// switches is nil until TimeHolds.
	switches link.Link
	plans    bpf.Plans
	// codes leads from some code to its key in the map of that name.
	codes map[uprobeCode]uint32
	reader

	// mu guards the rest, and the links of every group.
	mu        sync.Mutex
	groups    map[GroupID]*Group
	lastGroup GroupID
	detached  bool
	closing   sync.WaitGroup
}

// Load loads the programs, or says what this host lacks for them. With reportFalse, a hit is handed out even if its
// condition is false.
func Load(reportFalse bool) (*Set, error) {
	if arch.Calls.Arguments == nil {
		return nil, fmt.Errorf("it does not know %s machines", arch.Host.Name)
	}
	if err := bpf.CheckPrivilege(); err != nil {
		return nil, err
	}
	if features.HaveProgramHelper(ebpf.Kprobe, asm.FnUserRingbufDrain) != nil { // That helper tells the version.
		return nil, errors.New("it takes Linux 6.1 or newer, with uprobes, where BPF is permitted")
	}
	s := &Set{AttachesMany: attachesMany(), codes: map[uprobeCode]uint32{}, groups: map[GroupID]*Group{}}
	if err := s.load(reportFalse); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// attachesMany says whether the kernel has links for many uprobes. Before Linux 6.10 and 6.6.35, such a link
// missed the hits of all threads but the main one. The fix also made the kernel refuse a negative pid.
func attachesMany() bool {
	if features.HaveBPFLinkUprobeMulti() != nil {
		return false
	}
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.Kprobe, AttachType: ebpf.AttachTraceUprobeMulti, License: "MIT",
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()},
	})
	if err != nil {
		return false
	}
	defer program.Close()
	folder, err := link.OpenExecutable("/") // No kernel attaches to that.
	if err == nil {
		_, err = folder.UprobeMulti(nil, program, &link.UprobeMultiOptions{Addresses: []uint64{1}, PID: math.MaxUint32})
	}
	return errors.Is(err, unix.EINVAL)
}

func (s *Set) load(reportFalse bool) error {
	spec, err := loadUprobe()
	if err != nil {
		return err
	}
	if err := errors.Join(bpf.PrepareCopies(spec, ringSize, slots), spec.Variables[uprobeVarReportsFalse].Set(reportFalse)); err != nil {
		return err
	}
	spec.Maps[uprobeMapPlans].MaxEntries = 1 << 16
	spec.Maps[uprobeMapPlans].Flags |= unix.BPF_F_NO_PREALLOC
	for _, program := range spec.Programs {
		if s.AttachesMany && program.Type == ebpf.Kprobe {
			program.AttachType = ebpf.AttachTraceUprobeMulti
		}
	}
	if err := spec.LoadAndAssign(&s.loaded, nil); err != nil {
		return bpf.Explain("load the BPF programs", err)
	}
	s.plans.Map = s.loaded.Plans
	blank := make([]byte, s.loaded.Scratches.ValueSize())
	if err := errors.Join(s.loaded.Scratches.Put(uint32(0), blank), s.loaded.Flags.Put(uprobeFlagENABLED, uint64(1))); err != nil {
		return bpf.Explain("fill a BPF map", err)
	}
	fd, err := unix.FcntlInt(uintptr(s.loaded.Flags.FD()), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return bpf.Explain("share a BPF map", err)
	}
	s.flags = os.NewFile(uintptr(fd), "flags")
	ring, err := ringbuf.NewReader(s.loaded.Ring)
	if err != nil {
		return bpf.Explain("map the ring buffer", err)
	}
	s.startReading(ring)
	if err := s.probeSelf(); err != nil {
		return bpf.Explain("try a uprobe", err)
	}
	return nil
}

//go:noinline
func probedBySelf(n int) int { return n + 1 }

// probeSelf shows that uprobes work here, and measures a hit. From those hits the programs learn our pid namespace.
func (s *Set) probeSelf() error {
	const batches, hits = 8, 16
	address := uint64(reflect.ValueOf(probedBySelf).Pointer())
	mappings, err := proc.ReadMaps(os.Getpid())
	code := slices.IndexFunc(mappings, func(m proc.Mapping) bool { return m.Start <= address && address < m.End })
	if code < 0 {
		return fmt.Errorf("find pmprof's own code: %w", err)
	}
	self := &Group{set: s, pid: os.Getpid(), path: "/proc/self/exe", program: s.loaded.OnHit}
	probe, err := self.link([]point{{offset: address - mappings[code].Start + mappings[code].Offset}})
	if err != nil {
		return err
	}
	defer s.closeLater(probe)
	s.Cost = time.Hour
	for range batches {
		start := time.Now()
		for n := 0; n < hits; {
			n = probedBySelf(n)
		}
		s.Cost = min(s.Cost, time.Since(start)/hits)
	}
	return nil
}

// TimeHolds has Hit.Resumed filled in, which takes a hook in the scheduler.
func (s *Set) TimeHolds() (err error) {
	if s.switches, err = link.AttachRawTracepoint(link.RawTracepointOptions{Name: "sched_switch", Program: s.loaded.OnSwitch}); err != nil {
		return bpf.Explain("attach BPF to the scheduler", err)
	}
	return nil
}

// Enabled returns a file whose first byte says whether hits are taken, and threads are held.
func (s *Set) Enabled() *os.File { return s.flags }

// IsEnabled says whether hits are still taken. Any goroutine may call it, as well as Disable and Overflowed.
func (s *Set) IsEnabled() bool { return s.flag(uprobeFlagENABLED) }

// Disable makes every probe return at once, for good.
func (s *Set) Disable() { _ = s.loaded.Flags.Put(uprobeFlagENABLED, uint64(0)) } // Nothing can fail in an array.

// Overflowed says that the probes have disabled themselves, because there was no room for a hit.
func (s *Set) Overflowed() bool { return s.flag(uprobeFlagOVERFLOWED) }

func (s *Set) flag(key uprobeFlag) bool {
	var value uint64
	return s.loaded.Flags.Lookup(key, &value) == nil && value != 0
}

// Return is a return address, and a number for the kind of result that its probe reads.
type Return struct {
	Address uint64
	Result  uint8
}

// KnowReturn says whether a process's calls that return there may go on without being held.
func (s *Set) KnowReturn(pid int, at Return, known bool) {
	key := uprobeKnownReturn{Address: at.Address, Pid: uint32(pid), Result: uint32(at.Result)}
	if known {
		_ = s.loaded.KnownReturns.Put(&key, uint8(1)) // Without the entry the calls are only slower.
	} else {
		_ = s.loaded.KnownReturns.Delete(&key)
	}
}

// DetachAll returns once every probe is gone. None can be attached afterwards. Any goroutine may call it.
func (s *Set) DetachAll() {
	s.mu.Lock()
	s.detached = true
	for _, g := range s.groups {
		g.closeLinks()
	}
	s.mu.Unlock()
	s.closing.Wait()
}

// closeLater closes a link in the background, since that waits some tens of milliseconds for the kernel's readers.
func (s *Set) closeLater(l link.Link) { s.closing.Go(func() { _ = l.Close() }) }

// Close frees everything.
func (s *Set) Close() {
	s.DetachAll()
	if s.switches != nil {
		_ = s.switches.Close()
	}
	if s.ring != nil {
		_ = s.ring.Close()
	}
	_ = s.flags.Close()
	_ = s.loaded.Close()
}
