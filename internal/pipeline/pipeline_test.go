package pipeline

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
	"weak"

	"pmprof/internal/output"
	"pmprof/stacks"
)

func TestParseCapture(t *testing.T) {
	for text, want := range map[string]string{
		"q=f:p":                           "q|f|p",
		"q = ns::A::f : n==1 ? a::b : c":  "q|ns::A::f|n==1 ? a::b : c",
		"q=f:::global":                    "q|f|::global",
		"q=A::name[abi:cxx11]:this->x[0]": "q|A::name[abi:cxx11]|this->x[0]",
		"q=A::operator[]:i":               "q|A::operator[]|i",
		"q=(anonymous namespace)::f:*p":   "q|(anonymous namespace)::f|*p",
		"q=A::f":                          "", "=f:p": "", "q=:p": "q||p", "q=:::p": "q||::p", "q=:": "", "q=f: ": "", "f:p==1": "",
	} {
		c, err := parseCapture(text)
		if got := c.Name + "|" + c.Function + "|" + c.Expression; (err == nil) != (want != "") || err == nil && got != want {
			t.Errorf("%s: got %s, %v", text, got, err)
		}
	}
}

func TestParseMoment(t *testing.T) {
	origin := time.Date(2026, 1, 31, 23, 50, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]time.Duration{
		"90": 90 * time.Second, "1m30s": 90 * time.Second, "23:55": 5 * time.Minute, "23:49:30": -30 * time.Second,
		"00:10": 20 * time.Minute, "2026-02-01 00:10": 20 * time.Minute, "2026-02-01": 10 * time.Minute,
		"2026-01-31T23:00:00Z": 10 * time.Minute, "2026-01-31 23:50:01 +01:00": time.Second,
	} {
		if got, err := parseMoment("--since", text, origin, origin); got != want || err != nil {
			t.Errorf("%s: got %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestARecordingThatCannotStartLeavesNoStub(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.pmprof")
	file, err := output.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	sink, err := openSaver(file, nil)
	if err != nil {
		t.Fatal(err)
	}
	_, _ = file.Write(nil)
	file.Abort() // so that writes fail, as on a full disk
	if err := sink.Finish(stacks.Info{})(); err == nil || !os.IsNotExist(os.Remove(path)) {
		t.Errorf("got %v, or a file", err)
	}
}

// loggingSink notes what happens to it.
type loggingSink struct{ log *[]string }

func (s loggingSink) Add(round stacks.Round) error {
	*s.log = append(*s.log, round.Time.String())
	return nil
}

func (s loggingSink) Finish(info stacks.Info) func() error {
	*s.log = append(*s.log, fmt.Sprintf("%d rounds in %v", info.Rounds, info.Duration))
	return func() error { return nil }
}

func (loggingSink) Abort() {}

func TestPeriodsSkipThoseWithoutARound(t *testing.T) {
	var log []string
	open := func(time.Time, func() stacks.Info) (Sink, error) { return loggingSink{&log}, nil }
	p, err := openPeriods(10*time.Second, open, time.Now(), func() stacks.Info { return stacks.Info{} })
	for _, second := range []time.Duration{0, 9, 10, 42} {
		round := stacks.Round{Time: second * time.Second}
		err = errors.Join(err, p.advance(round), p.add(round))
	}
	err = errors.Join(err, p.close(stacks.Info{Duration: 43 * time.Second}))
	if got := strings.Join(log, ", "); err != nil || got != "0s, 9s, 2 rounds in 10s, 0s, 1 rounds in 10s, 2s, 1 rounds in 3s" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestAStreamedFormatIsWrittenAfterEachRound(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out")
	p := &Pipeline{Stages: new(Stages), options: Options{Output: path}}
	p.Begin(func() stacks.Info { return stacks.Info{Host: "db1"} })
	p.format.Stream = func(w io.Writer, info stacks.Info) func(stacks.Round) error {
		return func(round stacks.Round) error {
			_, err := fmt.Fprintln(w, info.Host, round.Time)
			return err
		}
	}
	err := errors.Join(os.WriteFile(path, []byte("stale and rather long"), 0o600), p.openSinks(), p.Add(stacks.Round{Time: time.Second}))
	during, _ := os.ReadFile(path)
	err = errors.Join(err, p.Close(stacks.Info{}))
	after, _ := os.ReadFile(path)
	if err != nil || string(during) != "db1 1s\n" || string(after) != string(during) {
		t.Errorf("got %q, then %q, and %v", during, after, err)
	}
}

func TestCachesGoWithTheirPeriod(t *testing.T) {
	for every, wantFreed := range map[time.Duration]bool{0: false, time.Minute: true} {
		options := Options{Output: filepath.Join(t.TempDir(), "a"), Every: every, StageOptions: StageOptions{Focus: "first"}}
		p, err := options.Open()
		if err != nil {
			t.Fatal(err)
		}
		add := func(at time.Duration, name string) weak.Pointer[stacks.Stack] {
			stack := new(stacks.Table).Stack(&stacks.Frame{Name: name})
			err = errors.Join(err, p.Add(stacks.Round{Time: at, Samples: []stacks.Sample{{Thread: new(stacks.Thread), Stack: stack, Count: 1}}}))
			return weak.Make(stack)
		}
		first := add(0, "first")
		add(time.Minute, "second")
		runtime.GC()
		freed := first.Value() == nil
		if err = errors.Join(err, p.Close(stacks.Info{})); err != nil || freed != wantFreed || len(p.unmatched) > 0 {
			t.Errorf("--every %v: freed is %v, unmatched are %v, and the error is %v", every, freed, p.unmatched, err)
		}
	}
}
