package stacks

// Activity is a thread's state as the kernel's scheduler sees it.
type Activity uint8

// The activities. Recordings store these numbers.
const (
	// UnknownActivity is the activity of a sample whose source tells no more than its State.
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
)

// String returns the name that rules and reports use, or "" for an activity that is not known.
func (a Activity) String() string {
	switch a {
	case OnCPU:
		return "cpu"
	case Runnable:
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

// State returns the coarser state that the activity belongs to.
func (a Activity) State() State {
	switch a {
	case OnCPU, Runnable:
		return Running
	case Sleeping, Uninterruptible, Stopped:
		return Waiting
	default:
		return Unknown
	}
}
