package poll

import (
	"math"
	"strings"
	"testing"
	"time"

	"pmprof/driver/internal/meter"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/threads"
	"pmprof/stacks"
)

// The thread has a CPU 40% of the time and waits for one 20%, but is seen running in so many rounds of 10.
func TestLedgerFollowsTheAccountAndWarnsEitherWay(t *testing.T) {
	for _, c := range []struct {
		rounds, seen int
		warning      string
	}{{1000, 1, "seen waiting"}, {1000, 4, "by 20 points"}, {1000, 6, ""}, {1000, 9, "seen running"}, {200, 1, ""}} {
		var l ledger
		var s skew
		var m meter.Meter
		shares := map[stacks.Activity]float64{}
		for i := range uint64(c.rounds) {
			seen := threads.Sample{Activity: stacks.Sleeping}
			if int(i%10) < c.seen {
				seen = threads.Sample{Activity: stacks.RunningActivity}
			}
			runs := proc.Runs{Nanoseconds: 7e9 + 4e6*i, Delay: 2e6 * i, Times: 1 + 50*i}
			shares[l.weigh(seen, runs, time.UnixMilli(int64(10*i))).Activity] += 1 / float64(c.rounds)
			s.add(&l)
			s.note(&m)
		}
		var info stacks.Info
		m.Fill(&info)
		notes := strings.Join(info.Notes, "")
		if !strings.Contains(notes, c.warning) || (notes == "") != (c.warning == "") {
			t.Errorf("%+v gave the notes %q", c, notes)
		}
		if math.Abs(shares[stacks.OnCPU]-0.4) > 0.05 || math.Abs(shares[stacks.Runnable]-0.2) > 0.05 {
			t.Errorf("%+v gave the shares %v", c, shares)
		}
	}
}
