package snapshot

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"pmprof/driver/internal/engine"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/meter"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/osthread"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/symbols"
	"pmprof/driver/internal/threads"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

func TestMain(m *testing.M) { testproc.Main(m) }

// stepper takes rounds of testdata/still.c one by one, with no schedule.
type stepper struct {
	t         *testing.T
	target    *testproc.Process
	engine    *Engine
	assembler *rounds.Assembler
	// onTracer runs a function on the engine's OS thread.
	onTracer func(func())
}

func newStepper(t *testing.T, mode string) *stepper {
	s := &stepper{t: t, target: testproc.Start(t, testproc.Build(t, "testdata/still.c"), mode)}
	counts, modules := &meter.Meter{}, module.NewCache()
	namer := symbols.New(gdb.Options{Lacking: errors.New("no gdb")}, counts.Note)
	s.assembler = rounds.NewAssembler(namer, counts)
	roster := threads.NewRoster(threads.Targets{}, modules, counts)

	jobs, done := make(chan func()), make(chan struct{})
	go osthread.Run(func() {
		for job := range jobs {
			job()
			done <- struct{}{}
		}
	})
	s.onTracer = func(job func()) {
		jobs <- job
		<-done
	}
	var err error
	s.engine, err = New(engine.Shared{Modules: modules, Namer: namer, Meter: counts}, roster)
	s.onTracer(func() {
		err = errors.Join(err, roster.Open([]int{s.target.PID}, s.engine), s.engine.Start(context.Background()))
	})
	t.Cleanup(func() {
		s.onTracer(s.engine.Stop)
		close(jobs)
		s.engine.Close()
	})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *stepper) stops() int {
	var info stacks.Info
	s.engine.Meter.Fill(&info)
	return info.Pause.Stops
}

// round returns the stack of the one thread, and how many stops that took.
func (s *stepper) round() (stack string, stops int) {
	before := s.stops()
	var taken rounds.Taken
	var err error
	s.onTracer(func() {
		taken.Changes, err = s.engine.Round(time.Now())
		for len(s.engine.stopping) > 0 {
			s.engine.Idle(time.Now().Add(time.Second))
		}
	})
	s.assembler.Name(taken)
	samples := s.assembler.Assemble(taken).Samples
	if err != nil || len(samples) != 1 {
		s.t.Fatalf("%d samples, and the error %v", len(samples), err)
	}
	var names []string
	for _, frame := range samples[0].Stack.Frames() {
		names = append(names, frame.Name)
	}
	return strings.Join(names, ";"), s.stops() - before
}

func (s *stepper) expectRound(pattern string, stops int) {
	s.t.Helper()
	if got, n := s.round(); !regexp.MustCompile(pattern).MatchString(got) || n != stops {
		s.t.Errorf("%d stops gave %s; want %d and %s", n, got, stops, pattern)
	}
}

func (s *stepper) awaitSleep() {
	testproc.Eventually(s.t, "it sleeps", func() bool {
		status, _ := proc.ReadStatus(s.target.PID)
		return status.State == 'S' && proc.SyscallOf(s.target.PID) != nil
	})
}

// warmUp takes rounds until the thread has left puts, and its stack's size and modules are known.
func (s *stepper) warmUp() {
	testproc.Eventually(s.t, "it spins", func() bool {
		stack, _ := s.round()
		return strings.HasSuffix(stack, ";spin")
	})
}

func TestRunningThreadTakesOneStopInEachRound(t *testing.T) {
	s := newStepper(t, "spin")
	s.warmUp()
	for range 3 {
		s.expectRound(`^_start;.*;main;spin$`, 1)
	}
}

func TestDeepStackIsWholeWithOneStopOnceItsSizeIsKnown(t *testing.T) {
	s := newStepper(t, "deep")
	s.warmUp()
	s.expectRound(`^_start;.*;main;deep(;recurse){300};spin$`, 1)
}

func TestSleeperTakesNoStop(t *testing.T) {
	s := newStepper(t, "read")
	s.awaitSleep()
	for range 2 {
		s.expectRound(`^_start;.*;main;read_plainly;\w*read$`, 0)
	}
}

func TestSleeperThatWouldNoticeAStopIsTruncated(t *testing.T) {
	s := newStepper(t, "read_on_alloca")
	s.awaitSleep()
	s.expectRound(`^\[truncated\];read_on_alloca;\w*read$`, 0)
}

func TestSleepThatNeedsAStopIsRecognisedAfterwards(t *testing.T) {
	s := newStepper(t, "poll_on_alloca")
	const whole = `^_start;.*;main;poll_on_alloca;\w*poll$`
	s.awaitSleep()
	s.expectRound(whole, 1)
	for range 2 {
		s.target.Ask("wake")
		s.awaitSleep()
		s.expectRound(whole, 0)
	}
}
