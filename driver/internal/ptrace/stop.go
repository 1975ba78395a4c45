package ptrace

import (
	"time"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/walk"
)

// Stop is one stop of a thread: the request, and then its result.
type Stop struct {
	TID    int
	Buffer walk.Buffer
	// Spin has Start wait a moment for the thread, without giving up the CPU.
	Spin bool
	// Inspect, unless it is nil, is called while the thread is stopped and once its stack is copied. It must wait
	// for nothing, and take only microseconds.
	Inspect func(*Stop)
	// Hold leaves the thread stopped until Release.
	Hold bool
	// Sandboxed says that the thread is known to have a seccomp filter. The stop may find that out.
	Sandboxed bool
	// Owner is for the caller to tell whose stop it is.
	Owner any

	// Gone says that the thread ended instead; then there is no other result.
	Gone bool
	// Prompt says that it stopped while Start was spinning.
	Prompt  bool
	Context arch.Context
	Pause   time.Duration

	// signal is the one that the thread was about to take, and must still get.
	signal   uintptr
	began    int64
	finished bool
}

// Finished says whether there is a result.
func (s *Stop) Finished() bool { return s.finished }

// Copy returns what was copied of the thread.
func (s *Stop) Copy() walk.Copy { return s.Buffer.Copy(s.Context.Registers()) }

// ForSignal says that the thread stopped for a signal of its own, which is then the cause of any harm to its call.
func (s *Stop) ForSignal() bool { return s.signal != 0 }

// Interrupted says whether the stop broke into a system call, which then fails with EINTR or is
// restarted by the kernel.
func (s *Stop) Interrupted() bool { return !s.ForSignal() && arch.Host.Interrupted(&s.Context) }
