package transfers

import (
	"testing"
	"time"

	"pmprof/driver/internal/proc"
)

// script plays a thread to a history, a round of 10 ms of CPU time at each step.
type script struct {
	history
	now  counters
	more details
	open kinds
}

type round struct {
	proc.IO
	sleeps   uint64
	inKernel bool
}

func (s *script) play(r round) verdict {
	s.now.cpu += 10 * time.Millisecond
	s.now.Read += r.Read
	s.now.Reads += r.Reads
	s.now.Written += r.Written
	s.now.Writes += r.Writes
	s.now.ToDisk += r.ToDisk
	s.more.sleeps += r.sleeps
	if r.inKernel {
		s.more.system++
	} else {
		s.more.user++
	}
	return s.judge(s.now, func() details { return s.more }, func() kinds { return s.open })
}

func writes(count, size uint64) round {
	return round{IO: proc.IO{Writes: count, Written: count * size}}
}
func reads(count, size uint64) round { return round{IO: proc.IO{Reads: count, Read: count * size}} }

func TestSteadyThreads(t *testing.T) {
	const server = writesPipe | writesElsewhere | readsDevice | readsFile
	for name, c := range map[string]struct {
		open kinds
		each round
		want verdict
	}{
		"large writes to a pipe":    {writesPipe, writes(10, 1<<20), atRisk},
		"writes of two pages":       {writesPipe, writes(1000, 8192), atRisk},
		"writes that are atomic":    {writesPipe, writes(2000, 4096), noTransfers},
		"large reads of a device":   {readsDevice, reads(1, 8192), atRisk},
		"large reads of a file":     {readsFile | writesPipe, reads(10, 1<<20), noTransfers},
		"nothing that blocks":       {writesElsewhere, writes(10, 1<<20), noTransfers},
		"a database's reads":        {server, reads(1000, 16384), noTransfers},
		"a database's writes":       {server, writes(1000, 16384), noTransfers},
		"large writes to disk":      {server, round{IO: proc.IO{Writes: 1, Written: 8 << 20, ToDisk: 8 << 20}}, noTransfers},
		"a compressor":              {writesPipe | readsFile, writes(1, 256<<10), betweenTransfers},
		"slow writes to a terminal": {writesStream, round{IO: proc.IO{Writes: 1, Written: 65536}, inKernel: true}, atRisk},
		"sleeps and no transfers":   {server, round{sleeps: 50, inKernel: true}, noTransfers},
	} {
		s := script{open: c.open}
		for i := range 3 {
			if got := s.play(c.each); got != c.want {
				t.Errorf("%s, round %d: verdict %d, want %d", name, i, got, c.want)
			}
		}
	}
}

func TestCompressorIsLeftAloneOnlyWithinAWrite(t *testing.T) {
	s := script{open: writesPipe}
	for i, c := range []struct {
		round
		want verdict
	}{
		{writes(1, 256<<10), betweenTransfers},
		{round{}, betweenTransfers},
		{round{sleeps: 1}, atRisk},
		{writes(1, 256<<10), betweenTransfers},
		{round{sleeps: 1}, atRisk},
		{round{}, betweenTransfers},
		{writes(20, 256<<10), atRisk},
	} {
		if got := s.play(c.round); got != c.want {
			t.Errorf("round %d: verdict %d, want %d", i, got, c.want)
		}
	}
}

func TestSenderIsKnownByItsSleepsAndForgotten(t *testing.T) {
	s := script{open: writesStream}
	s.sleptInTransfer(s.now)
	if got := s.play(round{sleeps: 3}); got != atRisk {
		t.Errorf("verdict %d after a sleep in send", got)
	}
	for range 100 {
		s.play(round{})
	}
	if got := s.play(round{sleeps: 3}); got != noTransfers {
		t.Errorf("verdict %d a second later", got)
	}
}

func TestCutEndsStopsUnlessTheRestIsWritten(t *testing.T) {
	const block, done = 256 << 10, 64 << 10
	for _, c := range []struct {
		next uint64
		want verdict
	}{{block - done, betweenTransfers}, {block, atRisk}} {
		s := script{open: writesPipe}
		s.play(writes(1, block))
		s.cut = &cut{asked: block, before: s.now.IO}
		if got := s.play(writes(1, done)); got != atRisk {
			t.Errorf("verdict %d right after a cut", got)
		}
		s.play(writes(1, c.next))
		for range 500 {
			s.play(round{})
		}
		if got := s.play(writes(1, block)); got != c.want {
			t.Errorf("verdict %d after a write of %d, want %d", got, c.next, c.want)
		}
	}
}
