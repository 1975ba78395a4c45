package kernel

// losses is what the kernel could not hand over.
type losses struct {
	// records and threads are the counts of Probes.Losses that have been dealt with.
	records, threads uint64
	// gap says that events of processes may be missing.
	gap bool
	// samples counts those that are shown as lost, and noted is that count when it was last told.
	samples, noted int
}

// recoverFromLosses finds out anew what lost events would have told.
func (e *Engine) recoverFromLosses() {
	records, untracked := e.probes.Losses()
	if untracked != e.losses.threads {
		e.losses.threads = untracked
		e.Meter.Note("some threads were left out, because there are more than the kernel engine can follow")
	}
	if e.losses.gap {
		e.losses.gap = false
		e.roster.AddDescendants()
		if e.roster.WantsChildren() {
			e.Meter.Note("some short-lived processes may be missing, because the host started more than pmprof could follow")
		}
	}
	if records == e.losses.records {
		return
	}
	e.losses.records = records
	e.mustList = true
	var doubted []*thread
	for _, t := range e.threads {
		if r, alive := e.probes.Inspect(t.task); !alive || t.open != nil && (t.open.left != r.Left || t.open.woken != r.Woken) {
			doubted = append(doubted, t)
		}
	}
	// What has happened to these may have been reported after all, a moment ago.
	e.probes.Drain(listener{e})
	for _, t := range doubted {
		r, alive := e.probes.Inspect(t.task)
		switch {
		case e.threads[t.task] != t:
		case !alive:
			e.end(t, max(t.reported, e.lastRound))
		case t.open != nil && t.open.left == r.Left:
			t.open.wake(r.Woken)
			e.activate(t)
		case t.open != nil:
			t.close(e.lastRound)
			e.activate(t)
		}
	}
}

func (e *Engine) noteLosses() {
	if l := &e.losses; l.samples != l.noted {
		l.noted = l.samples
		e.Meter.NoteIf(true, "%d samples are shown as [lost], because pmprof could not take the kernel's copies in time; "+
			"lower the rate, or select fewer threads", l.samples)
	}
}
