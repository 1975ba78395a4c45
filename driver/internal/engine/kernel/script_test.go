package kernel

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/bpf"
	"pmprof/driver/internal/engine"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/meter"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/read"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/symbols"
	"pmprof/driver/internal/threads"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// script plays the kernel and the clock. Its threads belong to a real process that only sleeps, so that the roster
// has something to open. The stack of a copy is one frame, whose name is the letter in its thread pointer.
type script struct {
	*testing.T
	pid       int
	engine    *Engine
	assembler *rounds.Assembler

	now     uint64
	events  []func(bpf.Listener)
	tasks   map[bpf.Task]bpf.Report
	lost    uint64
	batch   batch
	wakeups []stacks.Wakeup
}

func (s *script) Now() uint64                                       { return s.now }
func (s *script) Time(t uint64) time.Time                           { return time.Unix(0, int64(t)) }
func (s *script) Wait(until time.Time)                              { s.now = max(s.now, uint64(until.UnixNano())) }
func (s *script) Interrupt()                                        {}
func (s *script) Attach() error                                     { return nil }
func (s *script) Detach()                                           {}
func (s *script) Reset()                                            {}
func (s *script) Dismiss(uint32)                                    {}
func (s *script) Configure(bpf.Task, bpf.Settings, *bpf.Configured) {}
func (s *script) Losses() (records, threads uint64)                 { return s.lost, 0 }
func (s *script) Memory() int64                                     { return 0 }
func (s *script) Close()                                            {}

func (s *script) SetSchedule(time.Duration, time.Duration, uint64) (uint64, error) { return s.now, nil }

func (s *script) Admit([]int) (listed []bpf.Identity, err error) {
	for _, r := range s.tasks {
		listed = append(listed, r.Identity)
	}
	slices.SortFunc(listed, func(a, b bpf.Identity) int { return cmp.Compare(a.Task, b.Task) })
	return listed, nil
}

func (s *script) Drain(listener bpf.Listener) {
	for _, event := range s.events {
		event(listener)
	}
	s.events = nil
}

func (s *script) Inspect(task bpf.Task) (bpf.Report, bool) {
	r, alive := s.tasks[task]
	return r, alive
}

func (s *script) StillOff(task bpf.Task, left uint64) bool { return s.tasks[task].Left == left }

// letters is the extractor that gives a copy its stack.
type letters struct{}

func (letters) Prepare(context.Context, []*walk.Process) error { return nil }
func (letters) Plan(*walk.Process, *any) readplan.Plan         { return nil }
func (letters) Forget(*walk.Process)                           {}

func (letters) Extract(walked *read.Walked, result *rounds.Result) read.Request {
	result.Addresses = &walk.Addresses{Sites: []*module.Site{{Frame: stacks.Frame{Name: string(rune(walked.Copy.ThreadPointer))}}}}
	return read.Request{}
}

// play starts a run with one thread, number 1, which sleeps in z. It takes the first round, and leaves a batch under way.
func play(t *testing.T) *script {
	target := exec.Command("sleep", "600")
	if err := target.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = target.Process.Kill(), target.Wait() })
	s := &script{T: t, pid: target.Process.Pid, now: uint64(time.Hour), tasks: map[bpf.Task]bpf.Report{}}
	s.tasks[1] = bpf.Report{Copy: s.copyOf(1, 'z'), Activity: stacks.Sleeping, Left: 1}

	counts, modules := &meter.Meter{}, module.NewCache()
	t.Cleanup(modules.Close)
	namer := symbols.New(gdb.Options{Lacking: exec.ErrNotFound}, counts.Note)
	s.assembler = rounds.NewAssembler(namer, counts)
	roster := threads.NewRoster(threads.Targets{}, modules, counts)
	s.engine = newEngine(engine.Shared{Modules: modules, Meter: counts, Rate: 100, MaxPause: 1, Extractors: []read.Extractor{letters{}}}, roster, s)
	t.Cleanup(s.engine.Close)
	if err := cmp.Or(roster.Open([]int{s.pid}, s.engine), s.engine.Start(t.Context())); err != nil {
		t.Fatal(err)
	}
	s.collect()
	s.now += 3 * uint64(time.Millisecond)
	s.expect(s.collect(), "1:z-sleep")
	s.batch = s.engine.batch
	return s
}

// at returns the time of an instant of the batch, or of a moment between two.
func (s *script) at(instant float64) uint64 {
	return s.batch.start + uint64(math.Round(instant*float64(s.batch.period)))
}

// who gives a task the id of its last digit, and that as its name.
func (s *script) who(task bpf.Task) bpf.Identity {
	return bpf.Identity{Task: task, PID: s.pid, TID: 1<<23 + int(task%10), Name: fmt.Sprint(task), ProcessName: "sleep"}
}

func (s *script) copyOf(task bpf.Task, letter rune) *bpf.Copy {
	c := &bpf.Copy{Identity: s.who(task), Time: math.MaxInt64, ThreadPointer: uint64(letter)}
	c.Context[arch.Host.StackWord] = 1 << 40
	return c
}

func (s *script) report(r bpf.Report) {
	s.events = append(s.events, func(l bpf.Listener) { l.Report(r) })
	s.tasks[r.Task] = bpf.Report{Copy: r.Copy, Activity: stacks.OnCPU, After: r.Until}
}

func (s *script) tick(task bpf.Task, letter rune, instant float64) {
	s.report(bpf.Report{Copy: s.copyOf(task, letter), Activity: stacks.OnCPU, After: s.at(instant - 1), ExactFrom: s.at(instant), Until: s.at(instant)})
}

// sleep has thread 1 leave its CPU, and resume has it report that sleep.
func (s *script) sleep(letter rune, left float64) {
	const task = 1
	s.tasks[task] = bpf.Report{Copy: s.copyOf(task, letter), Activity: stacks.Sleeping, After: s.at(math.Floor(left)), Left: s.at(left)}
}

func (s *script) resume(woken, resumed float64) {
	r := s.tasks[1]
	r.Woken, r.Until = s.at(woken), s.at(math.Floor(resumed))
	s.report(r)
}

func (s *script) change(kind bpf.ChangeKind, task bpf.Task, when float64) {
	c := bpf.Change{Kind: kind, Identity: s.who(task), Time: s.at(when), Instant: s.at(math.Floor(when))}
	s.events = append(s.events, func(l bpf.Listener) { l.Change(c) })
	if kind == bpf.Exited {
		delete(s.tasks, task)
	}
}

func (s *script) wake(w bpf.Wakeup) {
	s.events = append(s.events, func(l bpf.Listener) { l.Wakeup(w) })
}

// collectAt returns the rounds that are ready just after an instant.
func (s *script) collectAt(instant float64) []string {
	s.now = s.at(instant) + settling
	return s.collect()
}

// collect writes each round as "thread:stack-state ...".
func (s *script) collect() (texts []string) {
	s.Helper()
	batch, err := s.engine.Collect(engine.Wanted{Start: s.Time(0), Rounds: math.MaxInt, Until: s.Time(math.MaxInt64)})
	if err != nil {
		s.Fatal(err)
	}
	for _, taken := range batch.Rounds {
		s.assembler.Name(taken)
		round := s.assembler.Assemble(taken)
		var samples []string
		for _, sample := range round.Samples {
			samples = append(samples, fmt.Sprintf("%s:%s-%s", sample.Thread.Name, sample.Stack.Leaf().Name, sample.Activity))
		}
		texts = append(texts, strings.Join(samples, " "))
		s.wakeups = append(s.wakeups, round.Wakeups...)
	}
	return texts
}

func (s *script) expect(got []string, want ...string) {
	s.Helper()
	if !slices.Equal(got, want) {
		s.Errorf("got the rounds\n%q, want\n%q", got, want)
	}
}
