package recording

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pmprof/stacks"
)

// describe spells out everything that a round holds.
func describe(round stacks.Round) string {
	text := fmt.Sprintln(round.Time)
	for _, s := range round.Samples {
		text += fmt.Sprintf("%+v %v %v %q %+v %d %+v %d", *s.Thread, s.State(), s.Count, s.Vars, s.Call, s.Activity, s.Wait, s.Stack.Depth())
		for _, f := range slices.Concat(s.Stack.Frames(), s.Kernel.Frames()) {
			text += fmt.Sprintf(" %+v", *f)
		}
		text += "\n"
	}
	for _, w := range round.Wakeups {
		text += fmt.Sprintf("%v %d %+v %+v %v %v %d\n", w.Time, w.TID, w.Waker, w.Bystander, w.WakerAge, w.WakerAwake, w.Signal)
	}
	return text
}

func describeAll(rounds []stacks.Round) []string {
	var texts []string
	for _, round := range rounds {
		texts = append(texts, describe(round))
	}
	return texts
}

func asJSON(info stacks.Info) string {
	text, _ := json.Marshal(info)
	return string(text)
}

// write flushes after every round, and returns the file's length at each flush.
func write(t testing.TB, info stacks.Info, rounds []stacks.Round) (file []byte, flushed []int) {
	t.Helper()
	var out bytes.Buffer
	w, err := NewWriter(&out, stacks.Info{Start: info.Start, Captures: info.Captures, Notes: []string{"early", "notes"}})
	for _, round := range rounds {
		err = errors.Join(err, w.Add(round), w.Flush(info))
		flushed = append(flushed, out.Len())
	}
	if err = errors.Join(err, w.Close(info)); err != nil {
		t.Fatal(err)
	}
	return out.Bytes(), flushed
}

func read(file []byte) ([]string, stacks.Info, error) {
	in, err := gzip.NewReader(bytes.NewReader(file))
	if err != nil {
		return nil, stacks.Info{}, err
	}
	return readUnpacked(in)
}

func readUnpacked(in io.Reader) (rounds []string, info stacks.Info, err error) {
	info, err = Read(in, func(round stacks.Round) error {
		rounds = append(rounds, describe(round))
		clear(round.Samples) // as a stage may
		return nil
	})
	return rounds, info, err
}

// specimen is what testdata/version1.rec holds. That file never changes: it stands for the
// recordings that people have kept.
func specimen() (stacks.Info, []stacks.Round) {
	var table stacks.Table
	main := table.Frame(stacks.Frame{Name: "main", Module: "/opt/app", BuildID: "99f9", File: "app.cc", Line: 15})
	serve := table.Stack(main, table.Frame(stacks.Frame{Name: "serve(int)", File: "caf\xe9.h", Line: 3, Inlined: true}))
	unnamed := table.Stack(main, table.Frame(stacks.Frame{Module: "/lib/libz.so.1", Offset: 0x4a10}))
	idle := stacks.Sample{Thread: &stacks.Thread{PID: 7, TID: 7, Name: "app", Process: "app"}, Stack: unnamed, Activity: stacks.WaitingActivity, Count: 1}
	busy := stacks.Sample{Thread: &stacks.Thread{PID: 7, TID: 8, Name: "worker"}, Stack: serve, Activity: stacks.RunningActivity, Count: 2.5,
		Vars: map[string]string{"url": "/a", "user": ""}}
	call := stacks.Sample{Thread: busy.Thread, Stack: serve, Count: 1,
		Call: &stacks.Call{Depth: 1, Returned: true, Duration: 900, Overhead: 40, Value: "-1"}}
	return stacks.Info{
			Host: "db1", Command: []string{"pmprof", "record"}, Processes: []stacks.Process{{PID: 7, Name: "app", Command: []string{"./app"}}},
			Engine: "snapshot", Start: time.Date(2026, 1, 31, 14, 5, 0, 1, time.FixedZone("", 3600)), Duration: time.Second,
			Rate: 99, Rounds: 4, Samples: 5, Truncated: 1, Pause: stacks.Pause{Stops: 3, Interrupted: 1, Median: 60, Max: 70, Share: 0.01},
			Captures: []stacks.Capture{{Name: "url", Function: "serve", Expression: "r->url"}}, Ended: "the time was up", Notes: []string{"a note"},
		}, []stacks.Round{
			{Time: 1, Samples: []stacks.Sample{idle, busy}}, {Time: 10101011, Samples: []stacks.Sample{busy, idle}},
			{Time: 5, Samples: []stacks.Sample{call}}, {Time: time.Second},
		}
}

// specimen2 is what testdata/version2.rec holds, and that file never changes either.
func specimen2() (stacks.Info, []stacks.Round) {
	var table stacks.Table
	info, rounds := specimen()
	info.Incidents = []stacks.Incident{{Time: info.Start.Add(time.Second), Reason: "locked >= 10"}}
	blocked := stacks.Sample{
		Thread:   &stacks.Thread{PID: 9, TID: 10, Name: "db", Process: "db", Title: "db: writer"},
		Stack:    table.Stack(table.Frame(stacks.Frame{Name: "commit", BuildID: "99f9", Address: 0x1234})),
		Kernel:   table.Stack(table.Frame(stacks.Frame{Name: "futex_wait", Address: 0xffffffff81000000, Kernel: true})),
		Activity: stacks.Sleeping, Count: 1,
		Wait: &stacks.Wait{Kind: stacks.WaitLock, Call: "futex", Object: "ledger", Owner: 8, OwnerName: "worker", Deadlocked: true},
	}
	// Each of these differs from the round before in one of the parts that version 2 added.
	stopped := blocked
	stopped.Activity = stacks.Stopped
	reading := stopped
	reading.Wait = &stacks.Wait{Kind: stacks.WaitSocket, Object: "127.0.0.1:5432"}
	hidden := reading
	hidden.Kernel = nil
	for _, s := range []stacks.Sample{blocked, stopped, reading, hidden} {
		rounds = append(rounds, stacks.Round{Time: time.Second, Samples: []stacks.Sample{s}})
	}
	return info, rounds
}

// specimenWithWakeups is what testdata/version2-wakeups.rec holds: version 2, with what was added in the room that it left.
func specimenWithWakeups() (stacks.Info, []stacks.Round) {
	info, rounds := specimen2()
	info.Incidents[0].Exec = &stacks.ExecResult{Output: "pid | blocked by\n", Failure: "exit status 1"}
	asking := rounds[len(rounds)-1].Samples[0]
	asking.Wait = &stacks.Wait{Kind: stacks.WaitSocket, Object: "127.0.0.1:80", Peer: 30, PeerName: "nginx"}
	other := stacks.Thread{PID: 30, TID: 31, Name: "worker", Process: "nginx"}
	return info, append(rounds, stacks.Round{Time: 2 * time.Second, Samples: []stacks.Sample{asking}, Wakeups: []stacks.Wakeup{
		{Time: 1100 * time.Millisecond, TID: 10},
		{Time: 1200 * time.Millisecond, TID: 8, Waker: new(other), WakerAge: time.Hour, Signal: 23},
		{Time: 1300 * time.Millisecond, TID: 7, Bystander: new(other)},
	}}, stacks.Round{Time: 3 * time.Second})
}

// specimenWithPython is what testdata/version2-python.rec holds: the optional fields that the other files lack.
func specimenWithPython() (stacks.Info, []stacks.Round) {
	var table stacks.Table
	info, rounds := specimenWithWakeups()
	throttled := stacks.Sample{
		Thread: &stacks.Thread{PID: 40, TID: 40, Name: "MainThread", Process: "python3"},
		Stack: table.Stack(
			table.Frame(stacks.Frame{Name: "_PyEval_EvalFrameDefault", Interpreter: true}),
			table.Frame(stacks.Frame{Name: "App.answer", File: "app.py", Line: 7, Language: stacks.Python})),
		Activity: stacks.Throttled, Count: 1,
	}
	asking := throttled
	asking.Activity = stacks.Sleeping
	asking.Wait = &stacks.Wait{Kind: stacks.WaitSocket, Object: "127.0.0.1:80", Awaits: stacks.AwaitsAnswer}
	return info, append(rounds,
		stacks.Round{Time: 4 * time.Second, Samples: []stacks.Sample{asking}},
		stacks.Round{Time: 5 * time.Second, Samples: []stacks.Sample{throttled}, Wakeups: []stacks.Wakeup{
			{Time: 4500 * time.Millisecond, TID: 40, Waker: &stacks.Thread{PID: 40, TID: 41}, WakerAwake: time.Millisecond},
		}})
}

func TestEveryVersionStillOpens(t *testing.T) {
	for name, content := range map[string]func() (stacks.Info, []stacks.Round){
		"version1.rec": specimen, "version2.rec": specimen2, "version2-wakeups.rec": specimenWithWakeups,
		"version2-python.rec": specimenWithPython,
	} {
		file, err := os.ReadFile("testdata/" + name)
		if err != nil {
			t.Fatal(err)
		}
		wantInfo, want := content()
		got, info, err := read(file)
		if err != nil || !slices.Equal(got, describeAll(want)) || asJSON(info) != asJSON(wantInfo) {
			t.Errorf("%s: got %q\n%s, %v", name, got, asJSON(info), err)
		}
	}
}

func TestHowLongAWakerWasAwakeIsKeptOnlyWithinItsRound(t *testing.T) {
	wakeups := func(awake ...time.Duration) (round stacks.Round) {
		for _, each := range awake {
			round.Wakeups = append(round.Wakeups, stacks.Wakeup{Time: 19, WakerAwake: each})
		}
		round.Time = 20
		return round
	}
	file, _ := write(t, stacks.Info{}, []stacks.Round{{Time: 10}, wakeups(8, 12)})
	if got, _, err := read(file); err != nil || got[1] != describe(wakeups(8, 0)) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestTheWriterForgetsWhatItDefined(t *testing.T) {
	info, rounds := specimenWithWakeups()
	rounds = append(rounds, rounds[:len(rounds)-2]...)
	var file bytes.Buffer
	w, _ := NewWriter(&file, info) // Close repeats any error
	for _, round := range rounds {
		w.definitions = maxDefinitions + 1
		_ = w.Add(round)
	}
	if err := w.Close(info); err != nil || len(w.threads) != 1 {
		t.Fatalf("%d threads are remembered, %v", len(w.threads), err)
	}
	if got, _, err := read(file.Bytes()); err != nil || !slices.Equal(got, describeAll(rounds)) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestWhatALaterReleaseAddsIsSkipped(t *testing.T) {
	var file bytes.Buffer
	w, _ := NewWriter(&file, stacks.Info{}) // Close repeats any error
	w.emit('?', payload("a new kind of record"))
	w.emit(kindThread, payload{}.int(1).int(2).uint(0).uint(0).uint(0).uint(99))
	newActivityAndFlags := payload{}.uint(0).uint(0).uint(0).uint(hasActivity | 256 | 1024).uint(77).uint(300).uint(5)
	w.emit(kindRound, slices.Concat(payload{}.int(0), newActivityAndFlags, newActivityAndFlags))
	if err := w.Close(stacks.Info{}); err != nil {
		t.Fatal(err)
	}
	sample := stacks.Sample{Thread: &stacks.Thread{PID: 1, TID: 2}, Count: 1}
	want := []string{describe(stacks.Round{Samples: []stacks.Sample{sample, sample}})}
	if got, _, err := read(file.Bytes()); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}

// randomRounds has threads that come, go, repeat and change places.
func randomRounds(seed uint64, n int, known []stacks.Round) []stacks.Round {
	random := rand.New(rand.NewPCG(seed, 0))
	var pool []stacks.Sample
	for _, round := range known {
		pool = append(pool, round.Samples...)
	}
	var (
		rounds  []stacks.Round
		samples []stacks.Sample
		table   stacks.Table
	)
	for i := range n {
		samples = slices.Clone(samples)
		at := random.IntN(len(samples) + 1)
		switch choice := random.IntN(7); {
		case choice < 2 || at == len(samples):
			added := pool[random.IntN(len(pool))]
			if choice%2 == 0 {
				added.Thread = &stacks.Thread{TID: i}
			}
			samples = slices.Insert(samples, at, added)
		case choice == 2:
			samples = slices.Delete(samples, at, at+1)
		case choice == 3:
			samples[at].Stack = table.Push(samples[at].Stack, table.Frame(stacks.Frame{Label: "made up", Line: i % 3}))
		case choice == 4:
			samples[at].Vars = map[string]string{"url": fmt.Sprint(i % 4)}
		case choice == 5:
			samples[at].Activity = stacks.State(i % 3).Activity()
		default:
			slices.Reverse(samples[at:])
		}
		rounds = append(rounds, stacks.Round{Time: time.Duration(random.Int64N(1e12)), Samples: samples})
	}
	return rounds
}

func TestRoundsComeBackExactly(t *testing.T) {
	wantInfo, known := specimen2()
	for seed := range uint64(20) {
		want := append(randomRounds(seed, 60, known), known...)
		file, _ := write(t, wantInfo, want)
		if got, info, err := read(file); err != nil || !slices.Equal(got, describeAll(want)) || asJSON(info) != asJSON(wantInfo) {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

func TestAFileCutAnywhereGivesWhatWasFlushed(t *testing.T) {
	wantInfo, known := specimen2()
	rounds := randomRounds(1, 8, known)
	want := describeAll(rounds)
	file, flushed := write(t, wantInfo, rounds)
	for length := flushed[0]; length <= flushed[len(flushed)-1]; length++ {
		safe, _ := slices.BinarySearch(flushed, length+1)
		got, info, err := read(file[:length])
		if _, warned := errors.AsType[stacks.ReadWarning](err); !warned || len(got) < safe || !slices.Equal(got, want[:len(got)]) {
			t.Fatalf("cut at %d: %d rounds of %d, %v", length, len(got), safe, err)
		}
		if info.Rounds != len(got) || info.Host != "db1" {
			t.Fatalf("cut at %d: %+v", length, info)
		}
	}
}

func TestIdleThreadsCostNothing(t *testing.T) {
	_, known := specimen()
	samples := make([]stacks.Sample, 1000)
	for i := range samples {
		samples[i] = known[0].Samples[i%2]
		samples[i].Thread = &stacks.Thread{TID: i}
	}
	w, _ := NewWriter(io.Discard, stacks.Info{})
	_ = w.Add(stacks.Round{Samples: samples})
	if err := w.Add(stacks.Round{Samples: slices.Delete(samples, 5, 6)}); err != nil || len(w.round) > 8 {
		t.Errorf("a round in which one thread ended took %d bytes, %v", len(w.round), err)
	}
}

func TestDamageIsAnError(t *testing.T) {
	const start = magic + "1\n"
	for text, want := range map[string]string{
		magic + "3\n":                   "format version 3",
		start + "S\xff\xff\xff\xff\x7f": "past the limit",
		start + "K\x02\x01\x00":         "damaged at record 1",
		start + "R\x03\x00\x05\x00":     "damaged at record 1",
		start + "?\x01xI\x01{":          "damaged at record 2",
		start + "E\x00" + start:         "name several recordings one by one",
	} {
		if _, _, err := readUnpacked(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	info, rounds := specimen2()
	file, _ := write(f, info, rounds)
	f.Add(slices.Concat(blocksOf(f, file)...))
	f.Fuzz(func(t *testing.T, records []byte) {
		check := func(round stacks.Round) error {
			for _, s := range round.Samples {
				if s.Thread == nil || !(s.Count > 0) || s.State() > stacks.Waiting || slices.Contains(s.Stack.Frames(), nil) {
					t.Fatalf("an impossible sample: %+v", s)
				}
			}
			return nil
		}
		_, _ = Read(strings.NewReader(magic+"1\n"+string(records)), check)
		_, _ = Read(strings.NewReader(magic+"2\n"+string(records)), check)
		checksummed := bytes.NewBufferString(magic + "2\n")
		blocks := blockWriter{out: checksummed}
		_ = errors.Join(blocks.write(records), blocks.flush())
		_, _ = Read(checksummed, check)
	})
}

func TestACutRecordingLastsAsLongAsItsRounds(t *testing.T) {
	var file bytes.Buffer
	ahead := stacks.Info{Start: time.Unix(1e9, 0), Duration: time.Minute, Rounds: 6000, Samples: 6000, Truncated: 60}
	w, _ := NewWriter(&file, ahead) // Flush repeats any error
	_ = w.Add(stacks.Round{Time: time.Second, Samples: []stacks.Sample{{Thread: new(stacks.Thread), Count: 1}}})
	if err := w.Flush(ahead); err != nil {
		t.Fatal(err)
	}
	unpacked, err := gzip.NewReader(&file)
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := Read(unpacked, func(stacks.Round) error { return nil }); got.Duration != time.Second || got.Rounds != 1 || got.Truncated > 1 {
		t.Errorf("got %+v", got)
	}
}
