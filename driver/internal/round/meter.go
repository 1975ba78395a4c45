package round

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"pmprof/stacks"
)

const (
	// decay gives the average cost a memory of about 256 rounds, and minWeight keeps one long pause
	// early in a run from counting for more than it would later.
	decay     = 1 - 1.0/256
	minWeight = 128
	// bucketsPerDoubling sets the histogram's resolution, to about 2%.
	bucketsPerDoubling = 32
)

// Account is what one thread has paid. Only the Meter looks inside.
type Account struct {
	total time.Duration
	// recent is the decaying sum of its pauses, as of round.
	recent float64
	round  int
}

// Meter counts what a run costs and yields. Any goroutine may use it.
type Meter struct {
	mu    sync.Mutex
	pause stacks.Pause
	// histogram counts the pauses by the logarithm of their nanoseconds.
	histogram [40 * bucketsPerDoubling]int
	// worstTotal and worstRecent are the largest of all accounts, and weight is the decaying count of rounds.
	worstTotal          time.Duration
	worstRecent, weight float64
	ticks               int

	rounds, samples, truncated int
	misses                     map[string]map[string]int // by capture and reason
	notes                      []string
}

// Stopped records one stop of a thread, and whether it broke into a system call.
func (m *Meter) Stopped(account *Account, pause time.Duration, interrupted bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pause.Stops++
	if interrupted {
		m.pause.Interrupted++
	}
	m.pause.Max = max(m.pause.Max, pause)
	m.histogram[min(int(math.Log2(float64(max(pause, 1)))*bucketsPerDoubling), len(m.histogram)-1)]++
	account.total += pause
	account.recent = account.recent*math.Pow(decay, float64(m.ticks-account.round)) + float64(pause)
	account.round = m.ticks
	m.worstTotal, m.worstRecent = max(m.worstTotal, account.total), max(m.worstRecent, account.recent)
}

// tick ends a round. It returns the pause that a round should be expected to cost a thread, and
// all that the most paused thread has lost. The cost is at least that of a typical stop, even
// while every thread sleeps: else the rate, and with it the counts, would follow what threads do.
func (m *Meter) tick() (cost, lost time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ticks++
	m.weight = m.weight*decay + 1
	average := time.Duration(m.worstRecent / max(m.weight, minWeight))
	m.worstRecent *= decay
	return max(m.median(), average), m.worstTotal
}

func (m *Meter) median() time.Duration {
	left := (m.pause.Stops + 1) / 2
	for bucket := 0; left > 0; bucket++ {
		if left -= m.histogram[bucket]; left <= 0 {
			return min(time.Duration(math.Exp2((float64(bucket)+0.5)/bucketsPerDoubling)), m.pause.Max)
		}
	}
	return 0
}

func (m *Meter) delivered(samples, truncated int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.rounds, m.samples, m.truncated = m.rounds+1, m.samples+samples, m.truncated+truncated
}

// maxReasons bounds the reasons of a capture that are told apart: one may hold an address.
const maxReasons = 4

// Missed records that captures gave no value: the reasons, by name.
func (m *Meter) Missed(reasons map[string]string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.misses == nil {
		m.misses = map[string]map[string]int{}
	}
	for capture, reason := range reasons {
		if m.misses[capture] == nil {
			m.misses[capture] = map[string]int{}
		}
		if counts := m.misses[capture]; counts[reason] == 0 && len(counts) >= maxReasons {
			reason = "other reasons"
		}
		m.misses[capture][reason]++
	}
}

// maxNotes keeps a process tree that goes on making the same kind of trouble from filling the screen.
const maxNotes = 20

// Note records a warning, once.
func (m *Meter) Note(format string, args ...any) {
	note := fmt.Sprintf(format, args...)
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.notes) < maxNotes && !slices.Contains(m.notes, note) {
		m.notes = append(m.notes, note)
	}
}

// Fill sets the counts and pauses of a run of info.Duration, and adds the notes.
func (m *Meter) Fill(info *stacks.Info) {
	m.mu.Lock()
	defer m.mu.Unlock()
	info.Rounds, info.Samples, info.Truncated = m.rounds, m.samples, m.truncated
	info.Pause, info.Pause.Median = m.pause, m.median()
	if info.Duration > 0 {
		info.Pause.Share = min(1, float64(m.worstTotal)/float64(info.Duration))
	}
	var missed []string
	for capture, counts := range m.misses {
		for reason, count := range counts {
			missed = append(missed, fmt.Sprintf("capture %s had no value in %d of its samples: %s", capture, count, reason))
		}
	}
	slices.Sort(missed)
	info.Notes = slices.Concat(info.Notes, m.notes, missed)
}
