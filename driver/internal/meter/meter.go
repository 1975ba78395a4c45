// Package meter counts what a run has cost its processes and what it has yielded, and collects its warnings.
package meter

import (
	"slices"
	"sync"
	"time"

	"pmprof/stacks"
)

// Meter may be used by any goroutine. The zero value is ready.
type Meter struct {
	mu       sync.Mutex
	pauses   pauses
	notes    notes
	captures captures

	rounds, samples, truncated int
	processes                  []*stacks.Process
}

// Delivered counts a round.
func (m *Meter) Delivered(samples, truncated int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.rounds++
	m.samples += samples
	m.truncated += truncated
}

// maxListed bounds the processes that a run lists, since a tree may fork without end.
const maxListed = 1000

// List adds a process to those of the run, and returns its entry. Given such an entry, it updates that instead.
// Once the list is full, each new process takes the place of the last.
func (m *Meter) List(entry *stacks.Process, process stacks.Process) *stacks.Process {
	m.mu.Lock()
	defer m.mu.Unlock()
	if entry == nil {
		entry = new(stacks.Process)
		m.processes = append(m.processes[:min(len(m.processes), maxListed-1)], entry)
	}
	*entry = process
	return entry
}

// Fill sets the processes, counts and pauses of a run of info.Duration, and adds the notes.
func (m *Meter) Fill(info *stacks.Info) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, process := range m.processes {
		info.Processes = append(info.Processes, *process)
	}
	info.Rounds = m.rounds
	info.Samples = m.samples
	info.Truncated = m.truncated
	info.Pause = m.pauses.summary(info.Duration)
	info.Notes = slices.Concat(info.Notes, m.notes.sentences(), m.captures.sentences(info.Captures, m.samples))
}

// Stopped records one stop of a thread, and whether it broke into a system call.
func (m *Meter) Stopped(account *Account, pause time.Duration, interrupted bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pauses.add(account, pause, interrupted)
}

// EndRound returns the pause that a round should be expected to cost a thread, and the total pause of the
// most paused thread. The cost is at least that of a typical stop, even while every thread sleeps.
// Otherwise the rate, and with it the counts, would follow what threads do.
func (m *Meter) EndRound() (cost, lost time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.pauses.endRound()
}
