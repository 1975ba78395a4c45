package page

import (
	"cmp"

	"pmprof/stacks"
	"pmprof/stacks/internal/timeline"
	"pmprof/stacks/report"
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
	// Statement and Column say where the samples count in the activity table. Idle ones have no Column.
	Statement string `json:"statement"`
	Column    string `json:"column"`
}

// status is all that statusData is made from.
type status struct {
	timeline.Status
	statement string
}

func statementOf(thread *stacks.Thread, stack *stacks.Stack) string {
	if thread.TID == 0 { // The frames of a folded file are all mere labels.
		return ""
	}
	return stack.RootLabel()
}

func newStatusData(status status) statusData {
	state := status.Activity.State().String()
	d := statusData{State: state, Activity: cmp.Or(status.Activity.String(), state, "unknown"), Statement: status.statement}
	if column, active := report.ColumnOf(&stacks.Sample{Activity: status.Activity}, status.Class); active {
		d.Column = column.String()
	}
	// A stall, and a holder that sleeps through it, would otherwise look like the idle time before.
	asleep := d.Activity == "sleep" || d.Activity == "waiting"
	if asleep && status.Class == waiting.Locked {
		d.Activity = "lock"
	} else if asleep && status.Holding {
		d.Activity = "holding"
	}
	wait := status.Wait
	if wait == nil {
		return d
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
