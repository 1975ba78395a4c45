package scripts

import (
	"encoding/binary"
	"math"
	"slices"

	"pmprof/stacks"
)

const (
	// maxCacheBytes is about how large a rule's cache grows before it starts afresh.
	maxCacheBytes = 32 << 20
	// maxInterned is how many frames and stacks a rule keeps before it forgets them all.
	maxInterned = 1 << 19
)

// cache remembers each stack's relabelled frames and, for a pure rule, its results.
type cache struct {
	stacks map[*stacks.Stack]*knownStack
	bytes  int
	// recent holds the last answer at each place of a round. Most threads keep their place and
	// their stack, and so need not even a look-up.
	recent []answer
	// byThread is a shortcut to the results that depend only on the thread and its state. Its keys have no wait.
	byThread map[question]*stacks.Stack
	key      []byte
	names    []string
}

// question is a cache key made of those fields of a sample that are cheap to compare.
type question struct {
	stack *stacks.Stack
	// unfiltered decides the class, which may differ between samples that a filter has given the same stack.
	unfiltered *stacks.Stack
	thread     *stacks.Thread
	wait       *stacks.Wait
	// state holds the Activity and Holding. It is wide so that the struct has no padding, and is
	// hashed in one piece.
	state uint64
}

func questionOf(s *stacks.Sample) question {
	q := question{s.Stack, s.Unfiltered, s.Thread, s.Wait, uint64(s.Activity)}
	if s.Holding {
		q.state |= 1 << 8
	}
	return q
}

func (q question) withoutWait() question {
	q.wait = nil
	return q
}

// answer is a cached result. Its question is zero if the result depends on other fields too, so that it never matches.
type answer struct {
	question
	result *stacks.Stack
}

type knownStack struct {
	frames []*frame
	// reads is every field that the rule has read of any sample with this stack.
	reads fieldSet
	// While the rule has read no field, the stack has one result, which is only. After that it has one
	// for each key of the fields' values.
	only    *stacks.Stack
	hasOnly bool
	results map[string]*stacks.Stack
}

func (c *cache) recentFor(samples int) []answer {
	if missing := samples - len(c.recent); missing > 0 {
		c.recent = append(c.recent, make([]answer, missing)...)
	}
	return c.recent
}

// reserve makes room for an entry that holds so many bytes.
func (c *cache) reserve(bytes int) {
	const overhead = 100
	if c.stacks == nil || c.bytes > maxCacheBytes {
		c.stacks, c.byThread, c.bytes = map[*stacks.Stack]*knownStack{}, map[question]*stacks.Stack{}, 0
	}
	c.bytes += overhead + bytes
}

func (c *cache) add(stack *stacks.Stack, frames []*frame) *knownStack {
	c.reserve(8 * cap(frames))
	known := &knownStack{frames: frames}
	c.stacks[stack] = known
	return known
}

func (c *cache) lookup(known *knownStack, s *moment) (result *stacks.Stack, found bool) {
	if known.results == nil {
		return known.only, known.hasOnly
	}
	result, found = known.results[string(c.keyOf(s, known.reads))]
	return result, found
}

func (c *cache) store(known *knownStack, s *moment, reads fieldSet, result *stacks.Stack) {
	if reads&^known.reads != 0 { // the old keys lack a field
		*known = knownStack{frames: known.frames, reads: known.reads | reads}
	}
	switch {
	case known.reads == 0:
		known.only, known.hasOnly = result, true
	case reads&fleetingFields == 0:
		if known.results == nil {
			known.results = map[string]*stacks.Stack{}
			c.reserve(200)
		}
		key := c.keyOf(s, known.reads)
		c.reserve(len(key))
		known.results[string(key)] = result
	}
}

// answer returns a pure rule's result in the form that is quickest to find again.
func (c *cache) answer(known *knownStack, s *stacks.Sample, result *stacks.Stack) answer {
	if known.reads&^steadyFields != 0 {
		return answer{result: result}
	}
	if known.reads != 0 && known.reads&waitFields == 0 {
		c.reserve(0)
		c.byThread[questionOf(s).withoutWait()] = result
	}
	return answer{questionOf(s), result}
}

// keyOf encodes those fields of a sample, less the fleeting ones. It is good until the next call.
func (c *cache) keyOf(s *moment, fields fieldSet) []byte {
	c.key = c.key[:0]
	if fields&fieldThread != 0 {
		c.addText(s.Thread.Name)
	}
	if fields&fieldTID != 0 {
		c.addNumber(uint64(s.Thread.TID))
	}
	if fields&fieldPID != 0 {
		c.addNumber(uint64(s.Thread.PID))
	}
	if fields&fieldProcess != 0 {
		c.addText(s.Thread.Process)
	}
	if fields&fieldTitle != 0 {
		c.addText(s.Thread.Title)
	}
	if fields&(fieldState|fieldThrottled) != 0 {
		c.addNumber(uint64(s.Activity))
	}
	if fields&(fieldIdle|fieldClass) != 0 {
		c.addNumber(uint64(s.class()))
	}
	if fields&fieldWait != 0 && c.addFlag(s.Wait != nil) {
		c.addWait(s.Wait)
	}
	if fields&fieldHeldUp != 0 {
		c.addFlag(s.round.classifier.HeldUp(&s.Sample))
	}
	if fields&fieldHolderName != 0 {
		if holder := s.round.classifier.HolderOf(&s.Sample); c.addFlag(holder.ID != 0) {
			c.addText(holder.Name)
		}
	}
	if fields&fieldLastHolder != 0 {
		c.addFlag(s.lastHolder() != nil)
	}
	if fields&fieldHolder != 0 {
		c.addFlag(s.holder() != nil)
	}
	if fields&fieldRunning != 0 {
		c.addNumber(uint64(s.State()))
	}
	if fields&fieldCount != 0 {
		c.addNumber(math.Float64bits(s.Count))
	}
	if fields&fieldDepth != 0 && c.addFlag(s.Call != nil) {
		c.addNumber(uint64(s.Call.Depth))
	}
	if fields&fieldReturned != 0 && c.addFlag(s.Call != nil && s.Call.Returned) {
		c.addText(s.Call.Value)
	}
	if fields&fieldVars != 0 {
		c.addVars(s.Vars)
	}
	return c.key
}

func (c *cache) addWait(wait *stacks.Wait) {
	c.addText(string(wait.Kind))
	c.addText(wait.Call)
	c.addText(wait.Object)
	c.addNumber(uint64(wait.Owner))
	c.addText(wait.OwnerName)
	c.addNumber(uint64(wait.Waker))
	c.addText(wait.WakerName)
	c.addNumber(uint64(wait.Peer))
	c.addFlag(wait.Handover)
	c.addFlag(wait.Deadlocked)
}

func (c *cache) addVars(vars map[string]string) {
	c.names = c.names[:0]
	for name := range vars {
		c.names = append(c.names, name)
	}
	slices.Sort(c.names)
	for _, name := range c.names {
		c.addText(name)
		c.addText(vars[name])
	}
}

func (c *cache) addNumber(n uint64) { c.key = binary.AppendUvarint(c.key, n) }

func (c *cache) addText(text string) {
	c.addNumber(uint64(len(text)))
	c.key = append(c.key, text...)
}

func (c *cache) addFlag(set bool) bool {
	if set {
		c.addNumber(1)
	} else {
		c.addNumber(0)
	}
	return set
}
