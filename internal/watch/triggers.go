package watch

import (
	"slices"
	"sync"
	"time"

	"pmprof/internal/message"
	"pmprof/scripts"
	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

// countNames are what --when can ask of a round, in the order of the counts.
var countNames = []string{"threads", "cpu", "runnable", "throttled", "disk", "locked", "deadlocked"}

type counts struct{ threads, cpu, runnable, throttled, disk, locked, deadlocked int }

func (c counts) list() []int {
	return []int{c.threads, c.cpu, c.runnable, c.throttled, c.disk, c.locked, c.deadlocked}
}

func countThreads(round stacks.Round, classifier *waiting.Classifier) counts {
	c := counts{threads: len(round.Samples)}
	for i := range round.Samples {
		sample := &round.Samples[i]
		switch {
		case sample.Activity == stacks.Throttled:
			c.runnable++
			c.throttled++
		case sample.Activity == stacks.Runnable:
			c.runnable++
		case sample.Activity == stacks.Uninterruptible:
			c.disk++
		case sample.State() == stacks.Running: // also where the engine cannot tell whether it has a CPU
			c.cpu++
		}
		// The classifier also knows the locks that programs build themselves, such as a database's row locks.
		if sample.State() != stacks.Running && classifier.Class(sample) == waiting.Locked {
			c.locked++
		}
		if sample.Wait != nil && sample.Wait.Deadlocked {
			c.deadlocked++
		}
	}
	return c
}

// clearTime is how long a condition must be false to have cleared. Without it, a count that
// wavers around its threshold would make one incident after another.
const clearTime = 500 * time.Millisecond

// debouncer turns a condition that holds in many rounds into one trigger.
type debouncer struct {
	// holding says that the condition has held in each round from the time since.
	holding     bool
	since, last time.Time
	fired       bool
}

// fires is told in every round whether the condition holds. It returns true once that has been so
// for the needed time, and not again until the condition has cleared.
func (l *debouncer) fires(holds bool, now time.Time, needed time.Duration) bool {
	if !holds {
		l.holding = false
		l.fired = l.fired && now.Sub(l.last) < clearTime
		return false
	}
	if !l.holding {
		l.holding, l.since = true, now
	}
	l.last = now
	if l.fired || now.Sub(l.since) < needed {
		return false
	}
	l.fired = true
	return true
}

const (
	// maxRuleReasons bounds the reasons of rules that are followed at one time, and maxReason the bytes of each.
	maxRuleReasons = 100
	maxReason      = 200
)

// triggers gathers all that starts an incident: --when, rules, and what other goroutines post.
type triggers struct {
	condition  *scripts.Condition // nil without --when
	expression string
	needed     time.Duration
	when       debouncer
	classifier waiting.Classifier
	// holds is what the condition gave for the counts of the latest round.
	holds  bool
	counts counts
	warned bool

	// byRule has the rules' reasons that have not cleared, and called those of the current round.
	byRule map[string]*debouncer
	called []string

	mu     sync.Mutex
	posted []stacks.Incident
}

func newTriggers(expression string, needed time.Duration) (*triggers, error) {
	t := &triggers{expression: expression, needed: needed, byRule: map[string]*debouncer{}, counts: counts{threads: -1}}
	if expression == "" {
		return t, nil
	}
	var err error
	if t.condition, err = scripts.NewCondition(expression, countNames...); err != nil {
		return nil, message.Misuse("--when %q: %w", expression, err)
	}
	return t, nil
}

func (t *triggers) close() {
	if t.condition != nil {
		t.condition.Close()
	}
}

// evaluate evaluates --when for a round as it was sampled.
func (t *triggers) evaluate(round stacks.Round) {
	if t.condition == nil {
		return
	}
	counts := countThreads(round, &t.classifier)
	if counts == t.counts {
		return
	}
	t.counts = counts
	var err error
	t.holds, err = t.condition.Holds(counts.list()...)
	if err != nil && !t.warned {
		t.warned = true
		message.Warnf("--when %q counts as false whenever it fails, as it did now: %v", t.expression, err)
	}
}

func (t *triggers) ruleCalled(reason string) {
	reason = stacks.Printable(reason[:min(len(reason), maxReason)])
	if len(t.called) < maxRuleReasons && !slices.Contains(t.called, reason) {
		t.called = append(t.called, reason)
	}
}

func (t *triggers) post(reason string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.posted) < maxTriggers {
		t.posted = append(t.posted, stacks.Incident{Time: time.Now(), Reason: reason})
	}
}

// takePosted returns the triggers that were posted up to a time. Later ones must wait for the round of their
// moment, which arrives late because its frames have to be named first.
func (t *triggers) takePosted(upTo time.Time) []stacks.Incident {
	t.mu.Lock()
	defer t.mu.Unlock()
	var due []stacks.Incident
	for len(t.posted) > 0 && !t.posted[0].Time.After(upTo) {
		due = append(due, t.posted[0])
		t.posted = t.posted[1:]
	}
	return due
}

// firedBy returns the triggers of a round as it was sampled: those that were posted before it, and that of --when.
func (t *triggers) firedBy(round stacks.Round, now time.Time) []stacks.Incident {
	t.evaluate(round)
	fired := t.takePosted(now)
	if t.when.fires(t.holds, now, t.needed) {
		reason := t.expression
		if t.needed > 0 {
			reason += " for " + t.needed.String()
		}
		fired = append(fired, stacks.Incident{Time: now, Reason: reason})
	}
	return fired
}

// firedByRules returns the triggers of the round that the rules have just seen.
func (t *triggers) firedByRules(now time.Time) (fired []stacks.Incident) {
	for reason, state := range t.byRule {
		state.fires(slices.Contains(t.called, reason), now, 0)
		if !state.fired {
			delete(t.byRule, reason)
		}
	}
	for _, reason := range t.called {
		if t.byRule[reason] == nil && len(t.byRule) < maxRuleReasons {
			t.byRule[reason] = &debouncer{fired: true, last: now}
			fired = append(fired, stacks.Incident{Time: now, Reason: reason})
		}
	}
	t.called = t.called[:0]
	return fired
}
