package follow

// This file is the follower's own process.

import (
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
)

const (
	processName = "pmprof-follower"
	// enabledFD is the descriptor of the file that Start is given.
	enabledFD = 3

	checkPeriod = 100 * time.Millisecond
	// patience is how many checks in a row may find pmprof suspended, or a child without word from its parent.
	patience = 10
	// watchdogGrace lets a follower that works end in good order, before its watchdog kills it.
	watchdogGrace = 5 * checkPeriod
)

// init runs on the main thread, which so makes all the ptrace calls.
func init() {
	if len(os.Args) == 1 && os.Args[0] == processName {
		serve()
		os.Exit(0)
	}
}

func serve() {
	signal.Ignore(unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGPIPE) // It ends when its input does.
	_ = unix.Setpriority(unix.PRIO_PROCESS, 0, -20)                     // Threads of the target wait for it.
	stops := make(chan os.Signal, 1)
	signal.Notify(stops, unix.SIGCHLD)
	requests := json.NewDecoder(os.Stdin)
	var target Target
	if requests.Decode(&target) != nil {
		return
	}
	events, written := writeEvents()
	defer func() {
		close(events)
		select {
		case <-written:
		case <-time.After(checkPeriod): // pmprof is not reading.
		}
	}()
	t := newTracer(func(e Event) { events <- e })
	watchdog, err := startWatchdog(target.MaxHold + watchdogGrace)
	if err != nil {
		t.report(Event{Kind: Failed, Failure: fmt.Sprintf("start the follower's watchdog: %v", err)})
		return
	}
	defer t.finish(watchdog)
	if err := t.attach(target); err != nil {
		t.report(Event{Kind: Failed, Failure: fmt.Sprintf("attach to %d: %v", target.PID, err)})
		return
	}
	releases := make(chan int)
	go func() {
		defer close(releases)
		for id := 0; requests.Decode(&id) == nil; {
			releases <- id
		}
	}()
	checks := time.Tick(checkPeriod)
	for suspended := 0; suspended < patience && len(events) < cap(events)/2; {
		select {
		case <-stops:
			if !t.handleStops() {
				_ = unix.Kill(os.Getpid(), unix.SIGCHLD) // The rest gets its turn after releases and checks.
			}
		case id, open := <-releases:
			if !open {
				return
			}
			t.release(id)
		case <-checks:
			watchdog.reset()
			t.adoptOrphans()
			switch {
			case proc.State(os.Getppid()) != 'T':
				suspended = 0
			case target.Launched: // Ctrl-Z suspends a command along with pmprof, and both go on later.
				t.restartHoldTimes()
			default:
				suspended++
			}
			if tid, found := t.heldLongerThan(target.MaxHold); found {
				t.report(Event{Kind: Overdue, ID: tid})
				return
			}
		}
	}
	t.report(Event{Kind: Failed, Failure: "pmprof was suspended, so the processes were let go"})
}

// writeEvents returns a channel whose events go to pmprof, and one that is closed after the last. A pipe that is
// full must not keep the follower from passing signals on.
func writeEvents() (chan Event, <-chan struct{}) {
	const maxWaiting = 1 << 16
	events := make(chan Event, maxWaiting)
	written := make(chan struct{})
	go func() {
		defer close(written)
		out := json.NewEncoder(os.Stdout)
		for e := range events {
			_ = out.Encode(e) // If pmprof has ended, so has the input.
		}
	}()
	return events, written
}

// finish makes sure that no hold signal outlives the follower, since a SIGSTOP would then stop the process.
func (t *tracer) finish(watchdog watchdog) {
	const inFlight, longest = 20 * time.Millisecond, 5 * time.Second
	if enabled, err := unix.Mmap(enabledFD, 0, 1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err == nil {
		enabled[0] = 0
	}
	t.report = func(e Event) { t.release(e.ID) }
	for id := range t.waiting {
		t.release(id)
	}
	for start := time.Now(); len(t.threads) > 0 && time.Since(start) < longest; time.Sleep(time.Millisecond) {
		settled := time.Since(start) > inFlight && !t.anyStopPending()
		watchdog.reset()
		if t.handleStops() && settled {
			return
		}
	}
}

func (t *tracer) anyStopPending() bool {
	for tid := range t.threads {
		if status, _ := proc.ReadStatus(tid); status.StopPending() && status.State == 'R' {
			return true
		}
	}
	return false
}
