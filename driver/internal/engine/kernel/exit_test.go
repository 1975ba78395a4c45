package kernel

import (
	"math"
	"testing"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/bpf"
	"pmprof/driver/internal/engine"
)

// A database's session can get its lock, finish and exit between two rounds. Its wakeup is what names the holder.
func TestAWakeupOutlivesItsProcess(t *testing.T) {
	s := play(t)
	s.expect(s.collectAt(1), "1:z-sleep")
	s.wake(bpf.Wakeup{Task: 1, Time: s.at(1.2), Current: bpf.Identity{PID: 7, TID: 8}, Call: unix.SYS_KILL})
	s.resume(1.2, 1.3)
	s.change(bpf.Exited, 1, 1.4)
	s.now = s.at(1.5)
	// The script has no other process, so the run ends here. With one, the next round would take the wakeups.
	_, _ = s.engine.Collect(engine.Wanted{Start: s.Time(0), Rounds: math.MaxInt, Until: s.Time(math.MaxInt64)})
	if len(s.engine.members) != 0 {
		t.Fatal("the process is still on the roster")
	}
	got := s.engine.takeWakeups(s.at(2), s.Time(0))
	if len(got) != 1 || got[0].TID != s.who(1).TID || got[0].Waker == nil || got[0].Waker.TID != 8 {
		t.Errorf("got the wakeups %+v", got)
	}
}
