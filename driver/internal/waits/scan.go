package waits

import (
	"maps"
	"time"

	"pmprof/stacks"
)

// query is a lookup that may take milliseconds, such as that of a socket's peer. Equal queries share an answer.
type query interface {
	// resolve runs in a scan's goroutine.
	resolve(*scan) any
}

type answer struct {
	value any
	// asked is a time before anything was read for the answer.
	asked time.Time
}

// scan answers a set of queries, in a goroutine of its own. It keeps the tables of /proc that several of them need.
type scan struct {
	queries map[query]time.Time
	// sockets is by network namespace, and threads by process.
	sockets   map[string]map[uint64]peer
	threads   map[int][]threadID
	nested    []threadID
	fileLocks []fileLock
}

// scanner runs one scan at a time.
type scanner struct {
	answers stacks.Cache[query, answer]
	// open holds the queries for the next scan, each with the earliest time from which an answer will do.
	open stacks.Cache[query, time.Time]
	// done is closed when the scan that is under way has put its answers in result. It is nil if there is none.
	done   chan struct{}
	result *scanResult
	// finished counts the scans, and startedIn is the batch in which the last one began.
	finished, startedIn int
	// restUntil keeps scans to one part in scanShare of the time.
	restUntil time.Time
	// swept is when the old answers were last dropped.
	swept time.Time
}

const (
	scanShare = 20
	// answerLifetime is far less than it takes for the number of a socket's inode to come again.
	answerLifetime = 5 * time.Minute
)

type scanResult struct {
	answers map[query]answer
	took    time.Duration
}

// ask returns the last answer to a query, if there is one. Unless that was asked at or after since,
// a scan will get a new one.
func (s *scanner) ask(q query, since time.Time) (last answer, known bool) {
	last, known = s.answers[q]
	if earlier, isOpen := s.open[q]; (!known || last.asked.Before(since)) && (!isOpen || earlier.Before(since)) {
		s.open.Put(q, since, maxCached)
	}
	return last, known
}

// collect takes the answers of a scan that has finished, and drops the old ones.
func (s *scanner) collect(now time.Time) {
	if now.Sub(s.swept) > answerLifetime {
		s.swept = now
		maps.DeleteFunc(s.answers, func(_ query, a answer) bool { return now.Sub(a.asked) > answerLifetime })
	}
	select {
	case <-s.done:
	default:
		return
	}
	for q, a := range s.result.answers {
		s.answers.Put(q, a, maxCached)
		if !a.asked.Before(s.open[q]) {
			delete(s.open, q)
		}
	}
	s.done = nil
	s.finished++
	s.restUntil = time.Now().Add((scanShare - 1) * s.result.took)
}

// isBusy says that some query has no answer yet.
func (s *scanner) isBusy() bool { return len(s.open) > 0 || s.done != nil }

// isDue says that there are queries, that the scanner has rested, and that the batch has had no scan.
func (s *scanner) isDue(batch int) bool {
	return len(s.open) > 0 && s.startedIn != batch && time.Now().After(s.restUntil)
}

// start begins a scan of the open queries, unless there are none or one is under way.
func (s *scanner) start(batch int) (started bool) {
	if len(s.open) == 0 || s.done != nil {
		return false
	}
	s.startedIn = batch
	s.done = make(chan struct{})
	s.result = new(scanResult)
	go runScan(s.open, s.result, s.done)
	s.open = nil
	return true
}

// await waits for the scan that is under way, but no longer than patience.
func (s *scanner) await(patience time.Duration) {
	select {
	case <-s.done:
	case <-time.After(patience):
	}
}

func runScan(queries map[query]time.Time, result *scanResult, done chan<- struct{}) {
	began := time.Now()
	s := &scan{queries: queries, sockets: map[string]map[uint64]peer{}, threads: map[int][]threadID{}}
	answers := map[query]answer{}
	for q := range queries {
		answers[q] = answer{q.resolve(s), began}
	}
	*result = scanResult{answers, time.Since(began)}
	close(done)
}
