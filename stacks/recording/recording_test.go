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
		text += fmt.Sprintf("%+v %v %v %q %+v", *s.Thread, s.State, s.Count, s.Vars, s.Call)
		for _, f := range s.Stack.Frames() {
			text += fmt.Sprintf(" %+v", *f)
		}
		text += "\n"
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
	idle := stacks.Sample{Thread: &stacks.Thread{PID: 7, TID: 7, Name: "app", Process: "app"}, Stack: unnamed, State: stacks.Waiting, Count: 1}
	busy := stacks.Sample{Thread: &stacks.Thread{PID: 7, TID: 8, Name: "worker"}, Stack: serve, State: stacks.Running, Count: 2.5,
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

func TestVersion1StillOpens(t *testing.T) {
	file, err := os.ReadFile("testdata/version1.rec")
	if err != nil {
		t.Fatal(err)
	}
	wantInfo, want := specimen()
	got, info, err := read(file)
	if err != nil || !slices.Equal(got, describeAll(want)) || asJSON(info) != asJSON(wantInfo) {
		t.Errorf("got %q\n%s, %v", got, asJSON(info), err)
	}
}

// randomRounds has threads that come, go, repeat and change places.
func randomRounds(seed uint64, n int) []stacks.Round {
	random := rand.New(rand.NewPCG(seed, 0))
	_, known := specimen()
	pool := slices.Concat(known[0].Samples, known[2].Samples)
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
			samples[at].State = stacks.State(i % 3)
		default:
			slices.Reverse(samples[at:])
		}
		rounds = append(rounds, stacks.Round{Time: time.Duration(random.Int64N(1e12)), Samples: samples})
	}
	return rounds
}

func TestRoundsComeBackExactly(t *testing.T) {
	wantInfo, _ := specimen()
	for seed := range uint64(20) {
		want := randomRounds(seed, 60)
		file, _ := write(t, wantInfo, want)
		if got, info, err := read(file); err != nil || !slices.Equal(got, describeAll(want)) || asJSON(info) != asJSON(wantInfo) {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

func TestAFileCutAnywhereGivesWhatWasFlushed(t *testing.T) {
	wantInfo, _ := specimen()
	rounds := randomRounds(1, 8)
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
		magic + "2\n":                   "format version 2",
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
	info, rounds := specimen()
	file, _ := write(t, info, rounds)
	file[len(file)-5] ^= 1
	if _, _, err := read(file); !errors.Is(err, gzip.ErrChecksum) {
		t.Errorf("a wrong checksum gave %v", err)
	}
}

func FuzzRead(f *testing.F) {
	info, rounds := specimen()
	file, _ := write(f, info, rounds)
	in, _ := gzip.NewReader(bytes.NewReader(file))
	unpacked, _ := io.ReadAll(in)
	f.Add(unpacked)
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = Read(bytes.NewReader(data), func(round stacks.Round) error {
			for _, s := range round.Samples {
				if s.Thread == nil || !(s.Count > 0) || s.State > stacks.Waiting || slices.Contains(s.Stack.Frames(), nil) {
					t.Fatalf("an impossible sample: %+v", s)
				}
			}
			return nil
		})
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
