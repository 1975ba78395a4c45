// Package engine says what a way to read stacks must do. Each engine is a package below this one.
package engine

import (
	"context"
	"errors"
	"time"

	"pmprof/driver/internal/capture"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/meter"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/read"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/symbols"
	"pmprof/driver/internal/threads"
)

// Engine takes rounds. It is either Polling or Batched. All its methods but Close are called from one OS thread, which
// ends after Stop. After a hold, another calls Start again.
type Engine interface {
	// Start does all that must not count as time sampled. Stop is called even if it fails.
	Start(ctx context.Context) error
	// Idle waits until there is more to do. It may return early.
	Idle(until time.Time)
	// Stop finishes every reading and lets go of every thread.
	Stop()
	// Close frees all that is left.
	Close()
}

// Polling is an engine that looks at the threads whenever the driver's schedule says that a round is due.
type Polling interface {
	Engine
	// Round returns how the threads differ from the round before. With an error there is no round.
	Round(now time.Time) ([]rounds.Change, error)
}

// Batched is an engine that keeps the schedule by itself, and hands its rounds over afterwards.
type Batched interface {
	Engine
	// Collect returns the rounds that are ready, even with an error.
	Collect(Wanted) (Batch, error)
	// Interrupt ends Idle. Any goroutine may call it.
	Interrupt()
}

// Wanted says which rounds a run still wants.
type Wanted struct {
	// Start is what the times of rounds count from.
	Start time.Time
	// Rounds is their number at most, and Until is the time up to which they are wanted.
	Rounds int
	Until  time.Time
}

// Batch is some rounds.
type Batch struct {
	Rounds []rounds.Taken
	// Finished says that these are the last that were wanted. Otherwise Next is when to collect again.
	Finished bool
	Next     time.Time
}

// Local is an engine for the processes of this host, which a roster lists.
type Local interface {
	Engine
	threads.Listener
}

// Debugger is an engine that runs gdbs of its own. Any goroutine may call these methods.
type Debugger interface {
	// Helpers returns the pids of the gdbs.
	Helpers() []int
	// Abandon stops waiting for them to load symbols.
	Abandon()
}

// Shared is what all engines of a run work with. It outlives the processes that are sampled.
type Shared struct {
	Modules *module.Cache
	Namer   *symbols.Namer
	Meter   *meter.Meter
	GDB     gdb.Options
	// Capturer is nil in a run without captures. Otherwise it is the last of the Extractors.
	Capturer *capture.Capturer
	// Extractors read more than frames from each copy, in the engines that make copies.
	Extractors []read.Extractor
	// Rate is in rounds a second.
	Rate float64
	// MaxPause is the share of its time that a thread may lose.
	MaxPause float64
	// EngineNamed says that the user has asked for the engine by name.
	EngineNamed bool
	// IgnoreSeccomp lets an engine stop the threads of a sandboxed process even where that could kill it.
	IgnoreSeccomp bool
}

// CheckSandbox refuses a process that has a seccomp filter, for an engine that cannot keep a stopped
// thread from calling restart_syscall. Whether the filter allows that call cannot be learnt without a stop.
func (s Shared) CheckSandbox(pid int) error {
	if s.IgnoreSeccomp || !proc.Sandboxed(pid) {
		return nil
	}
	return errors.New("it has a seccomp filter, and this engine's stops make a sleeping thread call restart_syscall, " +
		"for which a filter may kill it; use another engine, or --ignore-seccomp if the filter allows that call, as Docker's and systemd's do")
}
