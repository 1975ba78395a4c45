package waiting

import "pmprof/stacks"

// Labeler is the stage of --waits: it ends each stack with the Label of its sample. Its zero value is ready.
type Labeler struct {
	table stacks.Table
}

// Apply adds the labels.
func (l *Labeler) Apply(round *stacks.Round) {
	l.table.ForgetIfFull(8 * maxRemembered) // Peers come and go without end.
	for i := range round.Samples {
		s := &round.Samples[i]
		if label := Label(s); label != "" {
			s.Stack = l.table.Push(s.Stack, l.table.Frame(stacks.Frame{Label: label}))
		}
	}
}
