package waits

import (
	"maps"
	"time"

	"pmprof/stacks"
)

// question is something that may take milliseconds to find out, such as a socket's peer. Equal questions
// share an answer.
type question interface {
	// answer runs in a survey's goroutine.
	answer(*survey) any
}

type answer struct {
	value any
	// asked is a time before anything was read for the answer.
	asked time.Time
}

// survey answers a batch of questions. It holds the tables that several of them may need, each read once.
type survey struct {
	questions map[question]time.Time
	// sockets is by network namespace, and threads by process.
	sockets   map[string]map[uint64]peer
	threads   map[int][]threadID
	nested    []threadID
	fileLocks []fileLock
}

// surveyor runs one survey at a time.
type surveyor struct {
	answers stacks.Cache[question, answer]
	// open holds the questions for the next survey, each with the earliest time from which an answer will do.
	open stacks.Cache[question, time.Time]
	// done is closed when the survey that is under way has put its answers in result. It is nil if there is none.
	done   chan struct{}
	result *surveyResult
	// finished counts the surveys, and startedIn is the batch in which the last one began.
	finished, startedIn int
	// restUntil keeps surveys to one part in surveyShare of the time.
	restUntil time.Time
	// swept is when the old answers were last dropped.
	swept time.Time
}

const (
	surveyShare = 20
	// answersLast is far less than it takes for the number of a socket's inode to come again.
	answersLast = 5 * time.Minute
)

type surveyResult struct {
	answers map[question]answer
	took    time.Duration
}

// ask returns the last answer to a question, if there is one. Unless that was asked at or after since,
// a survey will get a new one.
func (s *surveyor) ask(q question, since time.Time) (last answer, known bool) {
	last, known = s.answers[q]
	if earlier, isOpen := s.open[q]; (!known || last.asked.Before(since)) && (!isOpen || earlier.Before(since)) {
		s.open.Put(q, since, maxCached)
	}
	return last, known
}

// collect takes the answers of a survey that has finished, and drops the old ones.
func (s *surveyor) collect(now time.Time) {
	if now.Sub(s.swept) > answersLast {
		s.swept = now
		maps.DeleteFunc(s.answers, func(_ question, a answer) bool { return now.Sub(a.asked) > answersLast })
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
	s.restUntil = time.Now().Add((surveyShare - 1) * s.result.took)
}

// isBusy says that some question has no answer yet.
func (s *surveyor) isBusy() bool { return len(s.open) > 0 || s.done != nil }

// isDue says that there are questions, that the surveyor has rested, and that the batch has had no survey.
func (s *surveyor) isDue(batch int) bool {
	return len(s.open) > 0 && s.startedIn != batch && time.Now().After(s.restUntil)
}

// start begins a survey of the open questions, unless there are none or one is under way.
func (s *surveyor) start(batch int) (started bool) {
	if len(s.open) == 0 || s.done != nil {
		return false
	}
	s.startedIn = batch
	s.done = make(chan struct{})
	s.result = new(surveyResult)
	go runSurvey(s.open, s.result, s.done)
	s.open = nil
	return true
}

// await waits for the survey that is under way, but no longer than patience.
func (s *surveyor) await(patience time.Duration) {
	select {
	case <-s.done:
	case <-time.After(patience):
	}
}

func runSurvey(questions map[question]time.Time, result *surveyResult, done chan<- struct{}) {
	began := time.Now()
	s := &survey{questions: questions, sockets: map[string]map[uint64]peer{}, threads: map[int][]threadID{}}
	answers := map[question]answer{}
	for q := range questions {
		answers[q] = answer{q.answer(s), began}
	}
	*result = surveyResult{answers, time.Since(began)}
	close(done)
}
