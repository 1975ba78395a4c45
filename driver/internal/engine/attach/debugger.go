package attach

import (
	"sync"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/mi"
)

// patience is the timeout of a command while gdb is attached and working. A gdb that hangs is
// given up on much sooner, by Session.Await.
const patience = time.Minute

// debugger is a gdb that attaches, with its reports of threads that have stopped.
type debugger struct {
	*gdb.Session
	// hasStops gets a value when stops has new records.
	hasStops chan struct{}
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

func startDebugger(options gdb.Options, nonStop bool) (*debugger, error) {
	d := &debugger{hasStops: make(chan struct{}, 1)}
	options.Notify = d.notify
	var err error
	if d.Session, err = gdb.Start(options); err != nil {
		return nil, err
	}
	if nonStop {
		// In all-stop mode gdb would interrupt with a SIGINT, which a thread in sigwait takes for real.
		// The other two shorten a stop: no source line is printed for it, and the stack is read by pages.
		err = d.Set("mi-async on", "non-stop on", "print frame-info short-location", "dcache line-size 4096")
	}
	if err == nil {
		// gdb hands every signal straight on. "all" leaves out SIGINT and SIGTRAP.
		_, err = d.Run(gdb.Patience, gdb.CLI("handle all SIGINT SIGTRAP nostop noprint pass"))
	}
	if err == nil {
		err = d.PrepareEvaluation()
	}
	if err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *debugger) notify(record mi.Record) {
	if record.Kind != mi.Exec || record.Class != "stopped" {
		return
	}
	d.mu.Lock()
	d.stops = append(d.stops, record)
	d.mu.Unlock()
	select {
	case d.hasStops <- struct{}{}:
	default:
	}
}

func (d *debugger) takeStops() []mi.Record {
	d.mu.Lock()
	defer d.mu.Unlock()
	stops := d.stops
	d.stops = nil
	return stops
}

// listThreads asks gdb for its threads.
func (d *debugger) listThreads() error {
	reply, err := d.Run(patience, "-thread-info")
	d.threads = map[int]threadInfo{}
	for _, item := range reply.Get("threads").Items {
		if tid, found := gdb.TID(item); found {
			d.threads[tid] = threadInfo{item.Str("id"), item.Str("name"), item.Str("state") == "stopped"}
		}
	}
	return gdb.UnlessRefused(err)
}

// do runs a command that gdb may refuse, as it does when the thread has just ended.
func (d *debugger) do(command string) error {
	_, err := d.Run(patience, command)
	return gdb.UnlessRefused(err)
}

// ping finds out that gdb hangs even when nothing is wanted of it: the process's signals and new
// threads wait for gdb all the same.
func (d *debugger) ping() error { return d.do("-gdb-show confirm") }
