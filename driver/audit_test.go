package driver

import (
	"testing"
	"time"
)

func TestAuditFindsAThreadThatIsSeenRunningTooSeldom(t *testing.T) {
	for _, c := range []struct {
		// The thread has a CPU 60% of the time, and is seen running in so many rounds of 10.
		rounds, seen int
		want         bool
	}{{500, 1, true}, {500, 6, false}, {500, 10, false}, {20, 1, false}, {0, 0, false}} {
		var a audit
		for i := range c.rounds {
			a.add(time.UnixMilli(int64(10*i)), uint64(7e9+6e6*i), i%10 < c.seen)
		}
		if a.underseen() != c.want {
			t.Errorf("%+v", c)
		}
	}
}
