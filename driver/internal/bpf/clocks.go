package bpf

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Overdue is how long after an instant the programs count it as passed even on a CPU whose clock has not ticked.
const Overdue = time.Millisecond

// cpu is the perf events of a CPU that is online.
type cpu struct {
	// clock runs the program tick.
	clock  int
	events *eventBuffer
	// running says that the clock is enabled.
	running bool
}

func openPerfEvent(cpu int, attributes unix.PerfEventAttr) (fd int, err error) {
	attributes.Type = unix.PERF_TYPE_SOFTWARE
	attributes.Size = uint32(unsafe.Sizeof(attributes))
	return unix.PerfEventOpen(&attributes, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
}

// openCPUs opens the events of every CPU that is online and has none.
func (p *Probes) openCPUs() error {
	for number, known := range p.cpus {
		if known != nil {
			continue
		}
		if err := p.openCPU(number); err != nil && !errors.Is(err, unix.ENODEV) { // That one is offline.
			return Explain("open a perf event", err)
		}
	}
	return nil
}

func (p *Probes) openCPU(number int) error {
	// The clock ticks on an idle CPU too, since that is how its instants pass for the threads that wake there.
	clock, err := openPerfEvent(number, unix.PerfEventAttr{Config: unix.PERF_COUNT_SW_CPU_CLOCK, Sample: uint64(time.Second), Bits: unix.PerfBitDisabled})
	if err != nil {
		return err
	}
	events, err := openEventBuffer(number)
	if err != nil {
		_ = unix.Close(clock)
		return err
	}
	p.cpus[number] = &cpu{clock: clock, events: events}
	p.memory.Add(eventBufferSize)
	if err := unix.IoctlSetInt(clock, unix.PERF_EVENT_IOC_SET_BPF, p.loaded.Programs[samplerProgTick].FD()); err != nil {
		return err
	}
	return p.poll(events.fd)
}

func (p *Probes) closeCPU(number int) {
	if c := p.cpus[number]; c != nil {
		_ = unix.Close(c.clock)
		c.events.close()
		p.cpus[number] = nil
		p.memory.Add(-eventBufferSize)
	}
}

// followHotplug renews the events of each CPU that has come online since the schedule began, or that has been offline
// meanwhile. The kernel detaches an event for good when its CPU goes, so such a clock has fallen silent.
func (p *Probes) followHotplug() error {
	old := &p.shared.Schedules[p.shared.Current]
	lastInstant := min(p.Now()-uint64(Overdue), old.End)
	for number, c := range p.cpus {
		silent := c != nil && c.running && atomic.LoadUint64(&p.ticks[number].Instant)+2*old.Period < lastInstant
		if silent && c.events.isDetached() {
			p.reader.pending = c.events.appendTo(p.reader.pending)
			p.closeCPU(number)
		}
	}
	before := slices.Clone(p.cpus)
	err := p.openCPUs()
	if old.Period != 0 && !slices.Equal(before, p.cpus) {
		p.reader.pending = append(p.reader.pending, ProcessEvent{Kind: Gap, Time: p.Now()})
		p.reader.readUntil = 0
	}
	return err
}

// SetSchedule replaces the instants, and returns the start of the new ones. They come at each multiple of the period
// from then on, for as long as they are to last. earlier is the last instant before them.
func (p *Probes) SetSchedule(period, lasting time.Duration, earlier uint64) (start uint64, err error) {
	if err := p.followHotplug(); err != nil {
		return 0, err
	}
	// Clocks that are out of step skew the shares of threads that move between CPUs. That happens if pmprof is
	// preempted while it sets them.
	const tries = 3
	for try, inStep := 0, false; try < tries && !inStep && err == nil; try++ {
		start, inStep, err = p.alignClocks(period)
	}
	p.publish(samplerSchedule{Start: start, Period: uint64(period), End: start + uint64(lasting), Earlier: earlier})
	return start, err
}

func (p *Probes) publish(schedule samplerSchedule) {
	spare := 1 - p.shared.Current
	p.shared.Schedules[spare] = schedule
	atomic.StoreUint32(&p.shared.Current, spare)
}

// alignClocks has all clocks tick together, a period after the start that it returns and at every period from then on.
//
// A perf clock cannot be set to a time: it counts from when it is started, and the clocks can only be started one
// after another. But a paused clock keeps the time that it had left. So each is restarted, they are paused in the
// opposite order, and each is resumed as long after the common start as it had run before its pause.
func (p *Probes) alignClocks(period time.Duration) (start uint64, inStep bool, err error) {
	const longestCall, tolerance = uint64(30 * time.Microsecond), uint64(100 * time.Microsecond)
	type timing struct {
		*cpu
		restarted, ran, call uint64
	}
	control := func(c *cpu, request uint, argument unsafe.Pointer) {
		_, _, errno := unix.RawSyscall(unix.SYS_IOCTL, uintptr(c.clock), uintptr(request), uintptr(argument))
		if errno != 0 {
			err = Explain("set a perf event", errno)
		}
	}
	var clocks []timing
	for _, c := range p.cpus {
		if c == nil {
			continue
		}
		control(c, unix.PERF_EVENT_IOC_PERIOD, unsafe.Pointer(&period))
		if !c.running {
			control(c, unix.PERF_EVENT_IOC_ENABLE, nil)
			c.running = true
		}
		clocks = append(clocks, timing{cpu: c, restarted: p.Now()})
	}
	slices.Reverse(clocks)
	for i := range clocks {
		c := &clocks[i]
		before := p.Now()
		control(c.cpu, unix.PERF_EVENT_IOC_DISABLE, nil)
		after := p.Now()
		c.ran = after - c.restarted
		c.call = min(after-before, longestCall)
	}
	start = p.Now() + longestCall - clocks[0].ran
	inStep = true
	for _, c := range clocks {
		for p.Now() < start+c.ran-c.call {
			continue
		}
		control(c.cpu, unix.PERF_EVENT_IOC_ENABLE, nil)
		inStep = inStep && p.Now() < start+c.ran+tolerance
	}
	// With many CPUs and a short period, the first ticks have passed by now.
	return start + (p.Now()-start)/uint64(period)*uint64(period), inStep, err
}
