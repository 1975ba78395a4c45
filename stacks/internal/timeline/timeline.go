// Package timeline keeps each thread's samples in order, for the formats that show time. A thread
// that repeats its stack takes no more memory, and neither do repeats in a file without times.
package timeline

import (
	"cmp"
	"slices"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

// Timeline gathers rounds. Its zero value is ready.
type Timeline struct {
	// Classify, if set, has the runs told apart by Class and Holding too.
	Classify func(*stacks.Sample) waiting.Class
	// Ticks holds the time of each round; rounds in a row with the same time are one tick.
	// Time goes back where a merged file begins.
	Ticks []time.Duration
	// Tracks holds the threads in order of appearance.
	Tracks []*Track
	tracks map[stacks.Thread]*Track
	// byTID has the latest track of each thread id, whatever its process.
	byTID map[int]*Track
	// source is the file of the latest tick, and fileEnds holds the first tick after each earlier file.
	source   int
	fileEnds []int
	// waits holds one copy of each wait, so that equal waits are equal pointers.
	waits stacks.Interner[stacks.Wait]
}

// Track is the samples of one thread.
type Track struct {
	// Thread has the last name that the thread took.
	Thread *stacks.Thread
	Runs   []Run
	// sameTick finds the runs of the latest tick, if the thread had several samples in it.
	sameTick map[runKey]int
}

// Run is a thread doing the same thing for Ticks ticks from the tick First.
type Run struct {
	Stack *stacks.Stack
	// Count is the weight in each tick.
	Count        float64
	First, Ticks int32
	Status
}

// Status is what a thread was doing, apart from its stack.
type Status struct {
	Activity stacks.Activity
	Class    waiting.Class
	Holding  bool
	Wait     *stacks.Wait
}

// Total returns the weight of the whole run.
func (r Run) Total() float64 { return r.Count * float64(r.Ticks) }

// runKey is what the samples of one run have in common.
type runKey struct {
	stack  *stacks.Stack
	status Status
}

func (r Run) key() runKey { return runKey{r.Stack, r.Status} }

// Add appends a round.
func (t *Timeline) Add(round stacks.Round) {
	if len(t.Ticks) == 0 || t.Ticks[len(t.Ticks)-1] != round.Time {
		if round.Source != t.source && len(t.Ticks) > 0 {
			t.fileEnds = append(t.fileEnds, len(t.Ticks))
		}
		t.source = round.Source
		t.Ticks = append(t.Ticks, round.Time)
	}
	tick := int32(len(t.Ticks) - 1)
	for i := range round.Samples {
		sample := &round.Samples[i]
		status := Status{Activity: sample.Activity, Wait: t.intern(sample.Wait)}
		if t.Classify != nil {
			status.Class, status.Holding = t.Classify(sample), sample.Holding
		}
		t.track(sample.Thread).add(Run{Stack: sample.Stack, Status: status, Count: sample.Count, First: tick, Ticks: 1})
	}
}

func (t *Timeline) intern(wait *stacks.Wait) *stacks.Wait {
	if wait == nil {
		return nil
	}
	return t.waits.Intern(*wait)
}

// Identity returns what stays the same when a thread or its process takes a new name.
func Identity(thread *stacks.Thread) stacks.Thread {
	if thread.TID == 0 {
		return *thread
	}
	return stacks.Thread{PID: thread.PID, TID: thread.TID}
}

// Title names a thread for people.
func Title(thread *stacks.Thread) string {
	if thread.TID == 0 {
		return cmp.Or(thread.Name, "all threads")
	}
	return stacks.NameAndID("thread", thread.Name, thread.TID)
}

// track finds a thread's track. gdb's backtraces name no process, so there the thread's id alone has to do.
func (t *Timeline) track(thread *stacks.Thread) *Track {
	id := Identity(thread)
	track := t.tracks[id]
	if track == nil {
		if t.tracks == nil {
			t.tracks, t.byTID = map[stacks.Thread]*Track{}, map[int]*Track{}
		}
		track = t.byTID[thread.TID]
		if track == nil || thread.TID == 0 || thread.PID != 0 && track.Thread.PID != 0 {
			track = &Track{Thread: thread}
			t.Tracks = append(t.Tracks, track)
		}
		t.tracks[id], t.byTID[thread.TID] = track, track
	}
	if thread.PID != 0 || track.Thread.PID == 0 {
		track.Thread = thread
	}
	return track
}

// add takes a run of one tick, and joins it to an earlier run if it can.
func (t *Track) add(run Run) {
	if len(t.Runs) > 0 {
		last := &t.Runs[len(t.Runs)-1]
		if last.First+last.Ticks > run.First {
			t.addToSameTick(run)
			return
		}
		t.sameTick = nil
		if last.First+last.Ticks == run.First && last.key() == run.key() && last.Count == run.Count {
			last.Ticks++
			return
		}
	}
	t.Runs = append(t.Runs, run)
}

func (t *Track) addToSameTick(run Run) {
	key := run.key()
	if at, ok := t.sameTick[key]; ok {
		t.Runs[at].Count += run.Count
		return
	}
	if t.sameTick == nil {
		t.sameTick = map[runKey]int{}
	}
	t.sameTick[key] = len(t.Runs)
	t.Runs = append(t.Runs, run)
}

// Ends returns when each tick ends, which is when the next begins. A tick that is the last, or
// that is followed by a hole in the sampling, lasts as long as the ticks of its file usually do.
func (t *Timeline) Ends(info stacks.Info) []time.Duration {
	period := time.Millisecond
	if info.Rate > 0 {
		period = time.Duration(float64(time.Second) / info.Rate)
	}
	period = cmp.Or(medianGap(t.Ticks), period)

	ends := make([]time.Duration, len(t.Ticks))
	first := 0
	for _, end := range slices.Concat(t.fileEnds, []int{len(t.Ticks)}) {
		usual := cmp.Or(medianGap(t.Ticks[first:end]), period)
		for tick := first; tick < end; tick++ {
			// Within a file, a long gap may be a round that came late. Between files it is a hole,
			// unless it is as short as that between the periods of one run.
			longest := max(time.Second, 5*usual)
			if tick == end-1 {
				longest = 2 * usual
			}
			ends[tick] = t.Ticks[tick] + usual
			if gap := t.gapAfter(tick); 0 < gap && gap <= longest {
				ends[tick] = t.Ticks[tick+1]
			}
		}
		first = end
	}
	return ends
}

// gapAfter returns the time from a tick to the next, or 0 for the last.
func (t *Timeline) gapAfter(tick int) time.Duration {
	if tick+1 == len(t.Ticks) {
		return 0
	}
	return t.Ticks[tick+1] - t.Ticks[tick]
}

// medianGap returns the usual time between ticks, or 0 if time never goes forward.
func medianGap(ticks []time.Duration) time.Duration {
	var gaps []time.Duration
	for i := 1; i < len(ticks); i++ {
		if gap := ticks[i] - ticks[i-1]; gap > 0 {
			gaps = append(gaps, gap)
		}
	}
	if len(gaps) == 0 {
		return 0
	}
	slices.Sort(gaps)
	return gaps[(len(gaps)-1)/2]
}

func (t *Track) running() float64 {
	sum := 0.0
	for _, run := range t.Runs {
		if run.Activity.State() == stacks.Running {
			sum += run.Total()
		}
	}
	return sum
}

// BusiestFirst returns the tracks, those that ran most first.
func (t *Timeline) BusiestFirst() []*Track {
	running := make(map[*Track]float64, len(t.Tracks))
	for _, track := range t.Tracks {
		running[track] = track.running()
	}
	return slices.SortedStableFunc(slices.Values(t.Tracks), func(a, b *Track) int {
		return cmp.Or(cmp.Compare(running[b], running[a]), cmp.Compare(a.Thread.TID, b.Thread.TID))
	})
}
