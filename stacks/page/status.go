package page

import (
	"cmp"

	"pmprof/stacks"
	"pmprof/stacks/internal/timeline"
	"pmprof/stacks/waiting"
)

// statusData is what a thread was doing, apart from its stack.
type statusData struct {
	// State is "running", "waiting", or "" if it is not known.
	State string `json:"state"`
	// Activity chooses the colour on the timeline. It is a key of ACTIVITIES in assets/lanes.js.
	Activity string `json:"activity"`
	// Wait and Owner read as "lock ledger_lock" and "keeper (4122)". Each is "" if it is not known.
	Wait  string `json:"wait"`
	Owner string `json:"owner"`
}

func newStatusData(status timeline.Status) statusData {
	state := status.Activity.State().String()
	d := statusData{State: state, Activity: cmp.Or(status.Activity.String(), state, "unknown")}
	wait := status.Wait
	if wait == nil {
		return d
	}
	// A stall on a lock would otherwise look like the idle time before it.
	if wait.Kind == stacks.WaitLock && (d.Activity == "sleep" || d.Activity == "waiting") {
		d.Activity = "lock"
	}
	d.Wait = waiting.Subject(wait)
	switch owner := waiting.OwnerOrWaker(wait); {
	case owner == "":
	case wait.Kind == stacks.WaitJoin || wait.Kind == stacks.WaitChild:
		d.Wait += " " + owner // The owner holds nothing: it is itself what is waited for.
	default:
		d.Owner = owner
	}
	if wait.Deadlocked {
		d.Wait += ", deadlocked"
	}
	return d
}
