package waits

import (
	"maps"
	"time"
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
	questions map[question]bool
	// sockets is by network namespace, and threads by process.
	sockets   map[string]map[uint64]peer
	threads   map[int][]threadID
	nested    []threadID
	fileLocks []fileLock
}

// surveyor runs one survey at a time.
type surveyor struct {
	answers map[question]answer
	// open holds the questions for the next survey.
	open map[question]bool
	// running yields the answers of the survey that is under way. It is nil if there is none.
	running chan surveyResult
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
// a survey will get a new one. Ask again in each round, until it has come.
func (s *surveyor) ask(q question, since time.Time) (last answer, known bool) {
	last, known = s.answers[q]
	if !known || last.asked.Before(since) {
		remember(&s.open, q, true)
	}
	return last, known
}

// collect takes the answers of a survey that has finished, and drops the old ones.
func (s *surveyor) collect(now time.Time) {
	if now.Sub(s.swept) > answersLast {
		s.swept = now
		maps.DeleteFunc(s.answers, func(_ question, a answer) bool { return now.Sub(a.asked) > answersLast })
	}
	clear(s.open)
	select {
	case result := <-s.running:
		for q, a := range result.answers {
			remember(&s.answers, q, a)
		}
		s.running = nil
		s.restUntil = time.Now().Add((surveyShare - 1) * result.took)
	default:
	}
}

// start begins a survey of the open questions, if it is time for one. It says whether there are any.
func (s *surveyor) start(urgent bool) (waiting bool) {
	if len(s.open) > 0 && s.running == nil && (urgent || time.Now().After(s.restUntil)) {
		s.running = make(chan surveyResult, 1)
		go runSurvey(maps.Clone(s.open), s.running)
	}
	return len(s.open) > 0
}

func runSurvey(questions map[question]bool, done chan<- surveyResult) {
	began := time.Now()
	s := &survey{questions: questions, sockets: map[string]map[uint64]peer{}, threads: map[int][]threadID{}}
	answers := map[question]answer{}
	for q := range questions {
		answers[q] = answer{q.answer(s), began}
	}
	done <- surveyResult{answers, time.Since(began)}
}
