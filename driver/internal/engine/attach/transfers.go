package attach

import (
	"fmt"

	"pmprof/driver/internal/threads"
	"pmprof/driver/internal/transfers"
)

// checkTransfers refuses a process that makes large transfers, since attaching stops every thread. If the user
// has asked for this engine, it only warns.
func (e *Engine) checkTransfers(p *threads.Process) error {
	tid := transfers.Find(p.Process)
	if tid == 0 {
		return nil
	}
	risk := fmt.Sprintf("thread %d makes large transfers, which the gdb engine's stops can cut short, so that data is lost", tid)
	if !e.EngineNamed {
		return fmt.Errorf("%s; give --engine gdb to sample it all the same", risk)
	}
	e.Meter.Note("%s; use another engine", risk)
	return nil
}
