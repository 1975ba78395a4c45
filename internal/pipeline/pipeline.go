// Package pipeline takes rounds from an engine or from files to their sinks. It holds the order of
// the stages, the periods of a long run, and the memory limit. Pipeline.Add shows the whole path.
package pipeline

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"pmprof/internal/formats"
	"pmprof/internal/message"
	"pmprof/internal/output"
	"pmprof/internal/push"
	"pmprof/stacks"
	"pmprof/stacks/calls"
	"pmprof/stacks/redact"
)

// Sink takes rounds to the end of a period: an output, a recording, a push, or the past that watch keeps.
type Sink interface {
	// Add takes a round, whose time counts from the start of the period. An error ends the run.
	Add(round stacks.Round) error
	// Finish ends the period. It returns the slow part of that, which any goroutine may do.
	Finish(info stacks.Info) (write func() error)
	// Abort takes the place of Finish when there is no result, and leaves files as they were.
	Abort()
}

// Watcher takes the place of the output and the recording, for pmprof watch.
type Watcher interface {
	// Sinks returns the sinks for the rounds before and after the stages, given the info of the run so far
	// and the pipeline's Replay.
	Sinks(run func() stacks.Info, replay Replayer) (sampled, shown Sink)
	// RuleTriggered is called between the two, when a rule calls trigger.
	RuleTriggered(reason string)
}

// Pipeline passes the rounds of one run through the stages and into the sinks. One goroutine uses
// it, but for Interrupt.
type Pipeline struct {
	*Stages
	// sawCalls says that --min-time has had samples to judge.
	sawCalls bool

	options Options
	format  formats.Format
	// ruleReports says that a rule's report takes the place of the format.
	ruleReports bool
	run         func() stacks.Info

	// The recorders get rounds as they were sampled, and the results get them after the stages.
	recorders, results []*periods
	// output is the file of -o, or that of its first period.
	output *output.File

	// pusher is nil without --push.
	pusher *push.Pusher

	// cachedSince is the time of the first round that the stages have cached.
	cachedSince time.Duration

	// whyNoSamples is the command's explanation, should it have added no sample.
	whyNoSamples string
	ruleErr      error
	// showFailed says that a rule or a result has failed, so that the rounds which are held back stay unshown.
	showFailed bool
	ended      bool
}

// Begin gives the run's info so far, which any goroutine may ask for. Call it before the first Add.
func (p *Pipeline) Begin(run func() stacks.Info) {
	p.run = run
	p.Stages.Begin(run)
}

func (p *Pipeline) info() stacks.Info { return p.complete(p.run()) }

func (p *Pipeline) complete(info stacks.Info) stacks.Info {
	if len(info.Captures) == 0 {
		info.Captures = p.captures
	}
	info.Command = redact.Command(info.Command)
	info.Processes = slices.Clone(info.Processes)
	for i, process := range info.Processes { // An older release may have recorded a password.
		info.Processes[i].Command = redact.Command(process.Command)
	}
	return info
}

// Add records a round, holds it back for its wakers if they are asked for, and then shows it.
// An error ends the run; Close still writes what was taken. After a rule has failed, rounds are
// only recorded.
func (p *Pipeline) Add(round stacks.Round) error {
	var sinkErr error
	for _, recorder := range p.recorders {
		sinkErr = cmp.Or(sinkErr, recorder.advance(round), recorder.add(round))
	}
	if p.ruleErr != nil {
		return p.ruleErr
	}
	p.dropShortCalls(&round)
	return cmp.Or(p.resolve(round, p.show), sinkErr)
}

// dropShortCalls applies --min-time. A replay does that itself, since it says how many calls it hides.
func (p *Pipeline) dropShortCalls(round *stacks.Round) {
	if least := p.options.MinTime; least > 0 && p.format.Name != "calls" {
		p.sawCalls = p.sawCalls || len(round.Samples) > 0
		round.Samples = slices.DeleteFunc(round.Samples, func(s stacks.Sample) bool { return !calls.IsSlow(s, least) })
	}
}

// show passes a round through labels, filters and rules, and hands it to the results.
func (p *Pipeline) show(round stacks.Round) error {
	var sinkErr error
	for _, result := range p.results {
		sinkErr = cmp.Or(sinkErr, result.advance(round))
	}
	p.expireCaches(round.Time)
	p.ruleErr = p.Apply(&round)
	for _, result := range p.results {
		sinkErr = cmp.Or(sinkErr, result.add(round))
	}
	p.showFailed = p.ruleErr != nil || sinkErr != nil
	return cmp.Or(p.ruleErr, sinkErr)
}

// cacheLife is the least time for which the stages keep their caches, since filling them takes CPU time.
const cacheLife = time.Minute

// expireCaches keeps a run of days from remembering every stack that it has seen. Results count stacks by
// their pointers, which stay equal only while the caches last. So it waits until each has started a new period.
func (p *Pipeline) expireCaches(now time.Duration) {
	stillCounting := func(result *periods) bool { return result.gathers && result.current.Start <= p.cachedSince }
	if now-p.cachedSince >= cacheLife && !slices.ContainsFunc(p.results, stillCounting) {
		p.dropCaches()
		p.cachedSince = now
	}
}

// Close writes the result, and says why if it is empty. It does not repeat an error of Add.
func (p *Pipeline) Close(info stacks.Info) error {
	if p.ended {
		return nil
	}
	p.ended = true
	info = p.complete(info)
	var err error
	if !p.showFailed {
		err = p.flush(p.show)
	}
	for _, recorder := range p.recorders {
		err = errors.Join(err, recorder.close(info))
	}
	empty := p.kept == 0 && (!p.ruleReports || p.filtered == 0) // a report may keep its own counts
	for _, result := range p.results {
		if empty && p.ruleErr != nil { // A failed run without samples must not replace an existing file.
			result.sink.Abort()
			err = errors.Join(err, result.wait())
		} else {
			err = errors.Join(err, result.close(info))
		}
	}
	p.release()
	if empty && p.ruleErr == nil && p.options.Watcher == nil {
		message.Warnf("the profile is empty: %s", p.whyEmpty(info))
	}
	return err
}

func (p *Pipeline) whyEmpty(info stacks.Info) string {
	switch {
	case p.filtered > 0:
		return "the rules dropped " + allSamples(p.filtered)
	case p.taken > 0:
		return "the filters dropped " + allSamples(p.taken)
	case p.sawCalls:
		return "no call took as long as --min-time"
	case p.whyNoSamples != "":
		return p.whyNoSamples
	case info.Engine == "trace":
		return "no breakpoint was hit"
	case info.Rounds > 0:
		return "no thread was selected in any round; check --tid, --thread-name, --on-cpu and --off-cpu"
	}
	return "the run ended before its first round (" + cmp.Or(info.Ended, "no reason is known") + ")"
}

func allSamples(n int) string {
	if n == 1 {
		return "the only sample"
	}
	return "all " + stacks.FormatCount(float64(n)) + " samples"
}

// Abort ends a run that never began, and leaves existing files as they were. After Close it does nothing.
func (p *Pipeline) Abort() {
	if p.ended {
		return
	}
	p.ended = true
	for _, each := range slices.Concat(p.recorders, p.results) {
		each.sink.Abort()
	}
	p.taken = 0 // This suppresses the warnings about filters that matched nothing.
	p.release()
}

func (p *Pipeline) release() {
	if p.pusher != nil {
		p.pusher.Close()
	}
	p.Stages.Close()
}
