package epilogue

import "pmprof/driver/internal/cfi"

// maxSteps bounds the instructions that one search follows.
const maxSteps = 5000

// Queue holds the paths through a function that are still to be followed.
type Queue[Path any] struct{ fewestCalls, oneMoreCall []Path }

// Add queues a path.
func (q *Queue[Path]) Add(p Path) { q.fewestCalls = append(q.fewestCalls, p) }

// AddAfterCall queues a path that has just passed a call.
func (q *Queue[Path]) AddAfterCall(p Path) { q.oneMoreCall = append(q.oneMoreCall, p) }

// Search follows paths until one reaches a return, on any machine. step follows one instruction of a path. It returns
// the row if that ends the function, and otherwise queues the ways on. Of paths in the same state, only one is followed.
//
// Nothing tells whether a call returns, and what follows one that does not may be another function. So the
// paths with the fewest calls come first.
func Search[Path any, State comparable](first Path, state func(Path) State, step func(*Queue[Path], Path) *cfi.Row) *cfi.Row {
	q := &Queue[Path]{fewestCalls: []Path{first}}
	seen := map[State]bool{}
	for len(q.fewestCalls) > 0 && len(seen) < maxSteps {
		p := q.fewestCalls[0]
		q.fewestCalls = q.fewestCalls[1:]
		if !seen[state(p)] {
			seen[state(p)] = true
			if row := step(q, p); row != nil {
				return row
			}
		}
		if len(q.fewestCalls) == 0 {
			q.fewestCalls, q.oneMoreCall = q.oneMoreCall, nil
		}
	}
	return nil
}
