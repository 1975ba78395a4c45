package attach

import (
	"regexp"
	"strconv"
	"sync"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/round"
	"pmprof/driver/mi"
	"pmprof/stacks"
)

// patience is the deadline of a command while gdb is attached and working. One that does nothing is
// given up on much sooner.
const patience = time.Minute

// link is a gdb, and its news of threads that have stopped.
type link struct {
	*gdb.Session
	// news is rung when there are stops.
	news chan struct{}
	// threads holds gdb's threads by their ids in the kernel.
	threads map[int]threadInfo

	mu    sync.Mutex
	stops []mi.Record
}

type threadInfo struct {
	// id is gdb's own number.
	id, name string
	stopped  bool
}

func startLink(s settings, nonStop bool) (*link, error) {
	l := &link{news: make(chan struct{}, 1)}
	options := s.options
	options.Notify = l.notify
	var err error
	if l.Session, err = gdb.Start(options); err != nil {
		return nil, err
	}
	if nonStop {
		// In all-stop mode gdb would interrupt with a SIGINT, which a thread in sigwait takes for real.
		// The other two shorten a stop: no source line is printed for it, and the stack is read by pages.
		err = l.Set("mi-async on", "non-stop on", "print frame-info short-location", "dcache line-size 4096")
	}
	if err == nil {
		err = l.PassSignals()
	}
	if err == nil {
		err = l.PrepareEvaluation()
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func (l *link) notify(record mi.Record) {
	if record.Kind != mi.Exec || record.Class != "stopped" {
		return
	}
	l.mu.Lock()
	l.stops = append(l.stops, record)
	l.mu.Unlock()
	select {
	case l.news <- struct{}{}:
	default:
	}
}

func (l *link) takeStops() []mi.Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	stops := l.stops
	l.stops = nil
	return stops
}

// kernelID matches "LWP 7", "process 7", "Thread 5.7" and "Thread 0x7f31c0 (LWP 7)".
var kernelID = regexp.MustCompile(`(?:LWP |process |Thread \d+\.|Thread )(\d+)\b`)

// listThreads asks gdb for its threads.
func (l *link) listThreads() error {
	reply, err := l.Run(patience, "-thread-info")
	l.threads = map[int]threadInfo{}
	for _, item := range reply.Get("threads").Items {
		if match := kernelID.FindStringSubmatch(item.Str("target-id")); match != nil {
			tid, _ := strconv.Atoi(match[1])
			l.threads[tid] = threadInfo{item.Str("id"), item.Str("name"), item.Str("state") == "stopped"}
		}
	}
	return unlessRefused(err)
}

// do runs a command that gdb may refuse, as it does when the thread has just ended.
func (l *link) do(command string) error {
	_, err := l.Run(patience, command)
	return unlessRefused(err)
}

func unlessRefused(err error) error {
	if gdb.Refused(err) {
		return nil
	}
	return err
}

// ping finds out that gdb hangs even when nothing is wanted of it: the process's signals and new
// threads wait for gdb all the same.
func (l *link) ping() error { return l.do("-gdb-show confirm") }

// stop is what must be read while a thread is stopped.
type stop struct {
	backtrace *gdb.Backtrace
	// walked replaces a backtrace that is not complete, unless it is nil.
	walked   round.Trace
	captured gdb.Captured
	// at is set for a thread that was asleep, and known if it can be recognised there, by slots.
	at    *proc.Wait
	slots []round.Slot
	known bool
}

// read reads a stopped thread's stack and captured values. sites are those that gdb knows.
func (l *link) read(with settings, thread string, sites gdb.Sites, w *walker, i image) (s stop, err error) {
	s.backtrace, err = l.Backtrace(patience, thread, sites, func() bool {
		s.walked, s.slots = w.fromStop(l, thread, i)
		return s.walked != nil
	})
	if err == nil && len(with.captures) > 0 {
		s.captured, err = l.Capture(time.Now().Add(gdb.CapturePatience), thread, s.backtrace.Levels(), with.captures)
		with.meter.Missed(s.captured.Reasons)
	}
	return s, err
}

// trace names a stop's stack. The thread may be running again.
func (l *link) trace(s stop, table *stacks.Table) round.Trace {
	if s.walked != nil {
		return s.walked
	}
	frames, err := l.Named(s.backtrace.Frames) // the next command meets a failure again
	return round.Named{Known: round.Build(table, frames, s.backtrace.Complete && err == nil)}
}
