package stacks

// Activity is a thread's state as the kernel's scheduler sees it.
type Activity uint8

// The activities. Recordings store the numbers of those that are Exact.
const (
	// UnknownActivity is the activity of a sample whose source tells nothing of it.
	UnknownActivity Activity = iota
	// OnCPU is running on a CPU.
	OnCPU
	// Runnable is ready to run, and waiting for a CPU.
	Runnable
	// Sleeping is asleep until an event or a signal comes.
	Sleeping
	// Uninterruptible is a sleep that no signal ends, most often for a disk.
	Uninterruptible
	// Stopped is halted by a signal or a debugger.
	Stopped
	// RunningActivity is OnCPU or Runnable, from a source that cannot tell which.
	RunningActivity
	// WaitingActivity is Sleeping, Uninterruptible or Stopped, from a source that cannot tell which.
	WaitingActivity
	// Throttled is Runnable, in a control group that has used up its CPU quota. It goes by the same name.
	Throttled
)

// String returns the name that rules and reports use, or "" for an activity that is not known exactly.
func (a Activity) String() string {
	switch a {
	case OnCPU:
		return "cpu"
	case Runnable, Throttled:
		return "runnable"
	case Sleeping:
		return "sleep"
	case Uninterruptible:
		return "disk"
	case Stopped:
		return "stopped"
	default:
		return ""
	}
}

// Exact reports whether the activity tells more than its State does.
func (a Activity) Exact() bool { return OnCPU <= a && a <= Stopped || a == Throttled }

// String returns "running", "waiting", or "" for a state that is not known.
func (s State) String() string { return [...]string{"", "running", "waiting"}[s] }

// Activity returns the activity of a thread of which only the state is known.
func (s State) Activity() Activity {
	switch s {
	case Running:
		return RunningActivity
	case Waiting:
		return WaitingActivity
	default:
		return UnknownActivity
	}
}

// State returns the coarser state that the activity belongs to.
func (a Activity) State() State {
	switch a {
	case OnCPU, Runnable, Throttled, RunningActivity:
		return Running
	case Sleeping, Uninterruptible, Stopped, WaitingActivity:
		return Waiting
	default:
		return Unknown
	}
}
