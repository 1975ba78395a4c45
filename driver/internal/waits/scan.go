package waits

import (
	"maps"
	"runtime"
	"slices"
	"time"

	"pmprof/driver/internal/osthread"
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
	*scanHistory
	// sampled lists the processes of the run.
	sampled []int
	// networks is by the namespace's link in /proc. descriptors and threads are by process.
	networks     map[string]*network
	networkByPID map[int]*network
	descriptors  map[int]map[string][]int
	threads      map[int][]threadID
	nested       []threadID
	fileLocks    []fileLock
}

// scanHistory is what one scan leaves to the next.
type scanHistory struct {
	// settled has the sockets that will not change, and missing those that were once in no table, by their inodes.
	settled stacks.Cache[uint64, socket]
	missing stacks.Cache[uint64, bool]
	holders stacks.Cache[end, holder]
	// recentPeers lists the processes that were last found at the other end of something.
	recentPeers []int
}

// scanner runs one scan at a time.
type scanner struct {
	answers stacks.Cache[query, answer]
	history *scanHistory
	// sampled has the processes of the run.
	sampled map[int]bool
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
	cost    time.Duration
}

// ask returns the last answer to a query, or the zero one. Unless that was asked at or after since,
// a scan will get a new one.
func (s *scanner) ask(q query, since time.Time) answer {
	last, known := s.answers[q]
	if earlier, isOpen := s.open[q]; (!known || last.asked.Before(since)) && (!isOpen || earlier.Before(since)) {
		s.open.Put(q, since, maxCached)
	}
	return last
}

// collect takes the answers of a scan that has finished, and drops the old ones.
func (s *scanner) collect(now time.Time) {
	if now.Sub(s.swept) > answerLifetime {
		s.swept = now
		s.history = new(scanHistory)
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
	s.restUntil = time.Now().Add((scanShare - 1) * s.result.cost)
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
	s.launch(s.open, batch)
	s.open = nil
	return true
}

// launch hands queries over to a new scan.
func (s *scanner) launch(queries map[query]time.Time, batch int) {
	s.startedIn = batch
	s.done = make(chan struct{})
	s.result = new(scanResult)
	next := &scan{
		scanHistory: s.history, sampled: slices.Collect(maps.Keys(s.sampled)),
		networks: map[string]*network{}, networkByPID: map[int]*network{},
		descriptors: map[int]map[string][]int{}, threads: map[int][]threadID{},
	}
	go next.run(queries, s.result, s.done)
}

// startLocksFirst is start, except that the queries which lead to a lock's owner get a scan of their own. They are
// quick, while a search of the host's descriptors can take longer than a dump waits.
func (s *scanner) startLocksFirst(batch int) {
	if s.done != nil {
		return
	}
	forLocks := map[query]time.Time{}
	for q, since := range s.open {
		switch q.(type) {
		case symbolsQuery, ownerQuery:
			forLocks[q] = since
			delete(s.open, q)
		}
	}
	if len(forLocks) > 0 {
		s.launch(forLocks, batch)
	} else {
		s.start(batch)
	}
}

// await waits for the scan that is under way, but no longer than patience.
func (s *scanner) await(patience time.Duration) {
	select {
	case <-s.done:
	case <-time.After(patience):
	}
}

func (s *scan) run(queries map[query]time.Time, result *scanResult, done chan<- struct{}) {
	defer close(done)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	began := time.Now()
	result.answers = map[query]answer{}
	// Going by CPU time, a crowded host does not get fewer scans.
	cpuBefore := osthread.CPUTime()
	for q := range queries {
		before := time.Now()
		result.answers[q] = answer{q.resolve(s), began}
		switch q.(type) {
		case symbolsQuery: // A large program's symbols are read once, and must not delay all other lookups for long.
			result.cost -= time.Since(before)
		case contendersQuery: // Reading /proc/locks takes little CPU, but holds up everybody who locks a file.
			result.cost += time.Since(before)
		}
	}
	result.cost += osthread.CPUTime() - cpuBefore
	for _, n := range s.networks {
		n.close()
	}
}
