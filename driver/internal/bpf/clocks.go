package bpf

import (
	"errors"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/walk"
)

// clock is the perf event of one CPU. Its buffer holds no samples, only the news of processes and code.
type clock struct {
	fd      int
	control *unix.PerfEventMmapPage
	data    []byte
}

// newsSize is the size of each clock's buffer. It takes the news of about 60 execs.
const newsSize = 64 << 10

func (p *Probes) openClocks(cpus int) error {
	attributes := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_CPU_CLOCK, Size: uint32(unsafe.Sizeof(unix.PerfEventAttr{})),
		Sample: uint64(time.Second), Sample_type: unix.PERF_SAMPLE_TIME, Clockid: unix.CLOCK_MONOTONIC, Wakeup: newsSize,
		Bits: unix.PerfBitDisabled | unix.PerfBitExcludeIdle | unix.PerfBitUseClockID | unix.PerfBitSampleIDAll | unix.PerfBitWatermark |
			unix.PerfBitMmap | unix.PerfBitMmap2 | unix.PerfBitComm | unix.PerfBitCommExec | unix.PerfBitTask,
	}
	for cpu := range cpus {
		fd, err := unix.PerfEventOpen(&attributes, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
		if errors.Is(err, unix.ENODEV) { // That CPU is offline.
			continue
		}
		if err != nil {
			return err
		}
		p.onClose(func() { _ = unix.Close(fd) })
		memory, err := p.mmap(fd, 0, int(arch.PageSize)+newsSize, unix.PROT_READ|unix.PROT_WRITE)
		if err != nil {
			return err
		}
		p.Memory += int64(len(memory))
		p.clocks = append(p.clocks, &clock{fd, (*unix.PerfEventMmapPage)(unsafe.Pointer(&memory[0])), memory[arch.PageSize:]})
	}
	return nil
}

// RunClocks starts the clocks, or starts them over with another period.
func (p *Probes) RunClocks(period time.Duration) error {
	for _, c := range p.clocks {
		_, _, errno := unix.RawSyscall(unix.SYS_IOCTL, uintptr(c.fd), unix.PERF_EVENT_IOC_PERIOD, uintptr(unsafe.Pointer(&period)))
		if errno != 0 {
			return explain("set a perf event's period", errno)
		}
		if err := unix.IoctlSetInt(c.fd, unix.PERF_EVENT_IOC_ENABLE, 0); err != nil {
			return explain("enable a perf event", err)
		}
	}
	return nil
}

// StopClocks ends the samples and the news.
func (p *Probes) StopClocks() {
	for _, c := range p.clocks {
		_ = unix.IoctlSetInt(c.fd, unix.PERF_EVENT_IOC_DISABLE, 0)
	}
}

// Now returns the time by the clock of all records.
func Now() uint64 {
	var now unix.Timespec
	_, _, _ = unix.RawSyscall(unix.SYS_CLOCK_GETTIME, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&now)), 0)
	return uint64(now.Nano())
}

const (
	// leastWindow is copied of a stack whose top is not known, and leastReach of one whose top is.
	leastWindow = 64 << 10
	leastReach  = 256 << 10
	// MaxStack is the most that a clock copies of one stack. That takes about a millisecond.
	MaxStack = 4 << 20
)

// SetPlan tells the clocks how much to copy of a thread's stacks.
func (p *Probes) SetPlan(hostTID uint32, extent *walk.Extent) {
	window := uint64(min(extent.Window(), MaxStack))
	planned := plan{top: extent.Top, reach: max(window, leastReach), window: max(window, leastWindow)}
	for i, span := range extent.Others {
		planned.others[i].address = span.Address
		planned.others[i].size = uint64(min(span.Size, MaxStack))
	}
	// If the map is full, the thread is copied as an unknown one is.
	_ = p.maps.plans.Put(hostTID, unsafe.Pointer(&planned))
}

// RemovePlan undoes SetPlan.
func (p *Probes) RemovePlan(hostTID uint32) { _ = p.maps.plans.Delete(hostTID) }

// LostSamples returns how many samples so far did not fit into their buffer.
func (p *Probes) LostSamples() uint64 { return atomic.LoadUint64(&p.shared.lost) }
