package uprobe

import (
	"time"
	"unsafe"

	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"pmprof/driver/internal/bpf"
	"pmprof/driver/internal/walk"
)

// Outcome says what a probe has made of a hit.
type Outcome uint8

// The outcomes. Only a hit that has Passed has any memory in its copy.
const (
	Passed          = Outcome(uprobeOutcomePASSED)
	ConditionFalse  = Outcome(uprobeOutcomeCONDITION_FALSE)
	ConditionFailed = Outcome(uprobeOutcomeCONDITION_FAILED)
	// These are of probes that are Once. Hot is a later hit, which shows that the function is called often.
	FirstCall = Outcome(uprobeOutcomeFIRST_CALL)
	Hot       = Outcome(uprobeOutcomeHOT)
)

// Hit is a thread at a probe.
type Hit struct {
	// Index is the probe's, among those that its group was attached with.
	Group    GroupID
	Index    int
	PID, TID int
	// Name is the thread's.
	Name    string
	Time    time.Time
	Outcome Outcome
	// Held says that the thread stops for the follower, after the probed instruction.
	Held bool
	// Resumed is when the thread ran again after the hold of its last hit. It is zero if there was none.
	Resumed time.Time
	Copy    walk.Copy
}

// Size returns about how many bytes the hit takes.
func (h *Hit) Size() int {
	return int(unsafe.Sizeof(*h)) + h.Copy.Memory.Size() + h.Copy.Planned.Size()
}

// reader is the state of Read. One goroutine calls Read and Wait.
type reader struct {
	ring   *ringbuf.Reader
	record ringbuf.Record
	copies bpf.Copies
	woken  chan struct{}
	// boot is the time at which the kernel's clock was 0.
	boot time.Time
}

func (r *reader) startReading(ring *ringbuf.Reader) {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	*r = reader{ring: ring, woken: make(chan struct{}, 1), boot: time.Now().Add(-time.Duration(now.Nano()))}
	ring.SetDeadline(r.boot) // It never waits.
}

// Read returns all hits up to now.
func (r *reader) Read() (hits []Hit) {
	for left := r.ring.AvailableBytes(); left > 0 && r.ring.AvailableBytes() > 0; {
		if r.ring.ReadInto(&r.record) != nil { // That is the deadline.
			continue
		}
		left -= len(r.record.RawSample)
		if !r.copies.AddChunk(r.record.RawSample) {
			hits = append(hits, r.hitOf(r.record.RawSample))
		}
	}
	return hits
}

func (r *reader) hitOf(raw []byte) Hit {
	record := (*uprobeHit)(unsafe.Pointer(&raw[:unsafe.Sizeof(uprobeHit{})][0]))
	c := r.copies.Finish(raw)
	h := Hit{
		Group: GroupID(record.Cookie >> 32), Index: int(uint32(record.Cookie)), PID: c.PID, TID: c.TID, Name: c.Name,
		Time: r.boot.Add(time.Duration(c.Time)), Outcome: Outcome(record.Outcome), Held: record.Held != 0, Copy: c.ForWalk(),
	}
	if record.Resumed != 0 {
		h.Resumed = r.boot.Add(time.Duration(record.Resumed))
	}
	h.Copy.Memory = h.Copy.Memory.Clone()
	h.Copy.Planned = h.Copy.Planned.Clone()
	return h
}

// Wait waits until it is time for the next Read. The probes wake nobody, since that would cost their threads as much
// again as a hit.
func (r *reader) Wait() {
	const period = 10 * time.Millisecond
	select {
	case <-r.woken:
	case <-time.After(period):
	}
}

// Wake ends a Wait. Any goroutine may call it.
func (r *reader) Wake() {
	select {
	case r.woken <- struct{}{}:
	default:
	}
}
