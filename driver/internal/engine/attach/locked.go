package attach

import (
	"time"

	"pmprof/driver/internal/proc"
)

// watchForLock kills a gdb that has waited for a second for the process's address-space lock. gdb cannot give
// up such a read, and holds a thread meanwhile. Another gdb attaches once the lock is free.
func (p *process) watchForLock() {
	const period, patience = 250 * time.Millisecond, 4
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for blocked := 0; ; {
		select {
		case <-p.closed:
			return
		case <-ticker.C:
		}
		blocked++
		if d := p.debugger.Load(); d == nil || !p.waitsForLock(d) {
			blocked = 0
		} else if blocked == patience {
			p.killedForLock.Store(true)
			d.Kill()
		}
	}
}

func (p *process) waitsForLock(d *debugger) bool {
	status, _ := proc.ReadStatus(d.PID)
	return status.State == 'D' && proc.ProbeLock(p.pid)
}
