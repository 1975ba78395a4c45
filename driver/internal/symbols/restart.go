package symbols

import (
	"errors"
	"time"
)

// This file keeps a gdb running for the namer.

const (
	// tries is how many gdbs in a row are given the same work.
	tries = 2
	// When gdb has failed maxFailures times within a failureWindow, none is started for the rest of it.
	maxFailures   = 4
	failureWindow = 5 * time.Minute
	// maxForgotten is how many modules one gdb may load and drop. It does not free all that they took.
	maxForgotten = 2000
)

var errAbandoned = errors.New("gdb is no longer wanted")

// available says whether gdb may be asked now. mu must be held.
func (n *Namer) available() bool {
	resting := len(n.failures) == maxFailures && time.Since(n.failures[0]) < failureWindow
	return n.options.Lacking == nil && !resting && !n.abandoned.Load()
}

// use runs work on gdb, and says whether it succeeded. If gdb fails, a new one gets a second try. mu must be held.
func (n *Namer) use(work func(*backend) error) bool {
	for try := 0; try < tries && n.available(); try++ {
		b, err := n.backend()
		if err == nil {
			err = work(b)
		}
		if err == nil {
			return true
		}
		n.fail(err)
	}
	return false
}

func (n *Namer) backend() (*backend, error) {
	if b := n.running.Load(); b != nil {
		return b, nil
	}
	b, err := startBackend(n.options)
	if err != nil {
		return nil, err
	}
	n.running.Store(b)
	n.forgotten = 0
	if n.abandoned.Load() { // Abandon may have come too early to kill it.
		return nil, errAbandoned
	}
	return b, nil
}

// fail ends a gdb that has died or hangs, or notes that none could be started. mu must be held.
func (n *Namer) fail(err error) {
	ran := n.endGDB()
	if n.abandoned.Load() {
		return
	}
	n.failures = append(n.failures[max(0, len(n.failures)+1-maxFailures):], time.Now())
	switch {
	case !ran:
		n.note("gdb cannot be used, so names come from symbol tables alone: %v", err)
	case n.available():
		n.note("the gdb that names frames was restarted: %v", err)
	default:
		n.note("gdb failed %d times, so for some minutes names came from symbol tables alone: %v", maxFailures, err)
	}
}

// endGDB says whether there was a gdb to end.
func (n *Namer) endGDB() bool {
	b := n.running.Swap(nil)
	if b != nil {
		b.close()
	}
	return b != nil
}
