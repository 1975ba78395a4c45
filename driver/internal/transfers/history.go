package transfers

import (
	"math"
	"time"

	"pmprof/driver/internal/proc"
)

const (
	// largeCall is the average size from which a thread's calls count as large, even though its process has
	// descriptors on which they would be safe. A database moves pages of 8 or 16 KiB to and from its files.
	largeCall = 32 << 10
	// A thread that writes heavyRate bytes for each second that it runs, or that runs in the kernel for
	// heavyKernelShare of its time, would often be caught in a transfer.
	heavyRate        = 100e6
	heavyKernelShare = 1.0 / 3
	// horizon is the CPU time over which a thread's habits are averaged, and remembered.
	horizon = time.Second
	// longestChunk is how long a blocking transfer can run between two of its sleeps.
	longestChunk = time.Millisecond
)

// counters is what the kernel has counted of a thread.
type counters struct {
	proc.IO
	cpu time.Duration
}

// details are further counts, which cost more to read. user and system are in ticks.
type details struct {
	sleeps, user, system uint64
}

// traffic is what a thread has moved, other than to disk, within some CPU time.
type traffic struct {
	read, reads, written, writes, seconds float64
}

func trafficBetween(before, now counters) traffic {
	return traffic{
		read:    float64(now.Read - before.Read),
		reads:   float64(now.Reads - before.Reads),
		written: max(0, float64(now.Written-before.Written)-float64(now.ToDisk-before.ToDisk)),
		writes:  float64(now.Writes - before.Writes),
		seconds: (now.cpu - before.cpu).Seconds(),
	}
}

// add lets older traffic fade. A long step, such as a thread's whole life so far, counts for one horizon.
func (t *traffic) add(step traffic) {
	kept := math.Exp(-step.seconds / horizon.Seconds())
	weight := min(1, horizon.Seconds()/step.seconds)
	t.read = kept*t.read + weight*step.read
	t.reads = kept*t.reads + weight*step.reads
	t.written = kept*t.written + weight*step.written
	t.writes = kept*t.writes + weight*step.writes
	t.seconds = kept*t.seconds + weight*step.seconds
}

// large says whether calls move large blocks, and may do so through a descriptor of a risky kind.
func large(bytes, calls float64, open func() kinds, risky, safe kinds) bool {
	average := bytes / calls
	return calls >= 0.5 && average > pipeBuf && open()&risky != 0 && (average >= largeCall || open()&safe == 0)
}

// history decides from the counts of one thread whether it may be stopped. It reads nothing itself.
type history struct {
	counters counters
	details  details
	recent   traffic
	// kernelShare is the part of its recent CPU time that it ran in the kernel.
	kernelShare float64
	// blocksUntil is the CPU time up to which it counts as a thread whose transfers block.
	blocksUntil time.Duration
	// inTransfer says that it may have been woken in the middle of a transfer, and be in it still.
	inTransfer bool
	// cut is set from a stop that cut a transfer short, until the thread is seen to have sent the rest.
	cut *cut
}

// cut is a transfer that came back short, and the thread's counts just before that.
type cut struct {
	asked  uint64
	before proc.IO
}

// resumed says that the counts fit a thread which wrote the rest with one more call, and then whole blocks again.
func (c *cut) resumed(now proc.IO) bool {
	calls := now.Writes - c.before.Writes
	return calls >= 2 && now.Written-c.before.Written == (calls-1)*c.asked
}

// verdict is how a stop would bear on a thread's transfers.
type verdict uint8

const (
	// noTransfers is a thread that makes no large transfers that block.
	noTransfers verdict = iota
	// betweenTransfers is one that makes them now and then, and shows no sign of being in one.
	betweenTransfers
	atRisk
)

// judge takes the counts of a thread that is running. It calls the two functions only if it needs their answers.
func (h *history) judge(now counters, readDetails func() details, open func() kinds) verdict {
	step := h.advance(now)
	if h.cut != nil && h.cut.resumed(now.IO) {
		h.cut = nil
	}
	if h.cut != nil {
		return atRisk
	}
	blocks := now.cpu < h.blocksUntil
	heavy := false
	for _, t := range []traffic{h.recent, step} {
		if large(t.read, t.reads, open, readsDevice, readsFile) {
			return atRisk
		}
		if large(t.written, t.writes, open, writesBlocking, writesElsewhere) {
			blocks = true
			heavy = heavy || t.written > heavyRate*t.seconds
		}
	}
	if !blocks {
		return noTransfers
	}
	switch slept := h.advanceDetails(readDetails()); {
	case step.writes > 0:
		h.inTransfer = false
	case slept:
		h.inTransfer = true
	case step.seconds > longestChunk.Seconds():
		h.inTransfer = false
	}
	if heavy || h.inTransfer || h.kernelShare >= heavyKernelShare {
		return atRisk
	}
	return betweenTransfers
}

// sleptInTransfer takes the counts of a thread that is asleep in a transfer.
func (h *history) sleptInTransfer(now counters) {
	h.advance(now)
	h.blocksUntil = now.cpu + horizon
	h.inTransfer = true
}

func (h *history) advance(now counters) traffic {
	step := trafficBetween(h.counters, now)
	h.counters = now
	h.recent.add(step)
	return step
}

// advanceDetails says whether the thread has slept since the last time.
func (h *history) advanceDetails(now details) (slept bool) {
	const ticksInHorizon = 100
	before := h.details
	h.details = now
	total := float64(now.user + now.system)
	if ticks := total - float64(before.user+before.system); ticks > 0 {
		share := float64(now.system-before.system) / ticks
		h.kernelShare += (share - h.kernelShare) * min(1, ticks/min(total, ticksInHorizon))
	}
	return now.sleeps > before.sleeps
}
