package pprof

import (
	"bytes"
	"compress/gzip"
	"io"
	"maps"
	"math"
	"reflect"
	runtimepprof "runtime/pprof"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
)

func gunzip(t testing.TB, packed []byte) []byte {
	t.Helper()
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		t.Fatal(err)
	}
	data, err := io.ReadAll(r)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func readAll(data []byte) (samples []stacks.Sample, info stacks.Info, err error) {
	info, err = Read(bytes.NewReader(data), func(round stacks.Round) error {
		samples = append(samples, round.Samples...)
		return nil
	})
	return samples, info, err
}

func detailed() stacks.Sample {
	var table stacks.Table
	var stack *stacks.Stack
	for _, f := range []stacks.Frame{
		{Name: "start_thread", Module: "/lib/libc.so.6", BuildID: "c0de"},
		{Name: "serve", Module: "/bin/app", BuildID: "beef", File: "app.c", Line: 10},
		{Name: "parse<int>", Module: "/bin/app", BuildID: "beef", File: "parse.h", Line: 20, Inlined: true},
		{Name: "peek", Module: "/bin/app", BuildID: "beef", File: "parse.h", Line: 3, Inlined: true},
		{Name: "memchr", Module: "/lib/libc.so.6", BuildID: "c0de"},
	} {
		f.Label = f.Name
		stack = table.Push(stack, table.Frame(f))
	}
	return stacks.Sample{
		Thread: &stacks.Thread{PID: 4, TID: 5, Name: "io", Process: "app"}, Stack: stack, Activity: stacks.WaitingActivity,
		Count: 1, Vars: map[string]string{"sql": "SELECT 1", "state": "parsing"},
	}
}

func TestProfileFollowsTheSpecification(t *testing.T) {
	other := detailed()
	other.Vars = map[string]string{"sql": "caf\xe9"}
	sample := other
	sample.Vars = detailed().Vars
	info := stacktest.Timed
	info.Rounds = 50 // half the rate that was asked for
	p, err := profile.ParseData(stacktest.Write(t, NewWriter(), info, stacktest.Round(0, sample, other), stacktest.Round(1, sample)))
	if err != nil {
		t.Fatal(err)
	}
	first := p.Sample[0]
	inlines := first.Location[1].Line
	for _, check := range []struct {
		what      string
		got, want any
	}{
		{"samples and wall time", first.Value, []int64{2, int64(40 * time.Millisecond)}},
		{"the unit of wall time", p.SampleType[1].Unit, "nanoseconds"},
		{"the start", p.TimeNanos, info.Start.UnixNano()},
		{"the main binary", []string{p.Mapping[0].File, p.Mapping[0].BuildID}, []string{"/bin/app", "beef"}},
		{"the leaf", first.Location[0].Line[0].Function.Name, "memchr"},
		{"inlined lines, innermost first", []int64{inlines[0].Line, inlines[1].Line, inlines[2].Line}, []int64{3, 20, 10}},
		{"labels", first.Label, map[string][]string{
			"thread": {"io"}, "process": {"app"}, "state": {"waiting"}, "sql": {"SELECT 1"}, "capture_state": {"parsing"},
		}},
		{"numbers", first.NumLabel, map[string][]int64{"pid": {4}, "tid": {5}}},
		{"text that is not UTF-8", p.Sample[1].Label["sql"], []string{"caf\uFFFD"}},
	} {
		if !reflect.DeepEqual(check.got, check.want) {
			t.Errorf("%s: got %v, want %v", check.what, check.got, check.want)
		}
	}
}

func TestDetailsAreReadBack(t *testing.T) {
	want := detailed()
	got, info, err := readAll(gunzip(t, stacktest.Write(t, NewWriter(), stacktest.Timed, stacktest.Round(0, want))))
	for _, f := range want.Stack.Frames() {
		f.Label = "" // readers leave labelling to the pipeline
	}
	if err != nil || !reflect.DeepEqual(got, []stacks.Sample{want}) || info.Rounds != 100 || !info.Start.IsZero() {
		t.Errorf("got %+v, %+v, %v", got, info, err)
	}
}

func TestFractionalCountsSurvive(t *testing.T) {
	for seed := range uint64(30) {
		rounds, want := stacktest.Random(seed)
		data := gunzip(t, stacktest.Write(t, NewWriter(), stacks.Info{}, rounds...))
		samples, _, err := readAll(data)
		got, total := map[string]float64{}, 0.0
		for _, sample := range samples {
			var names []string
			for _, f := range sample.Stack.Frames() {
				names = append(names, f.Name)
			}
			got[strings.Join(names, ";")] += sample.Count
			total += sample.Count
		}
		if err != nil || !maps.Equal(got, want) {
			t.Fatalf("seed %d: got %v, %v; want %v", seed, got, err, want)
		}
		p, _ := profile.ParseUncompressed(data)
		for _, s := range p.Sample {
			total -= float64(s.Value[0])
		}
		if math.Abs(total) > 0.5 {
			t.Fatalf("seed %d: the rounded samples are off by %v", seed, total)
		}
	}
}

func goroutineProfile(t testing.TB) []byte {
	var packed bytes.Buffer
	if err := runtimepprof.Lookup("goroutine").WriteTo(&packed, 0); err != nil {
		t.Fatal(err)
	}
	return gunzip(t, packed.Bytes())
}

func TestReadsTheGoRuntimesProfile(t *testing.T) {
	samples, info, err := readAll(goroutineProfile(t))
	found := false
	for _, sample := range samples {
		found = found || sample.Stack.Frames()[0].Name == "testing.tRunner"
	}
	if err != nil || !found || len(info.Notes) != 1 || !strings.Contains(info.Notes[0], "goroutine") {
		t.Errorf("found the test: %v; notes %q; %v", found, info.Notes, err)
	}
}

func TestMatchesAnyHeadOfAProfileAndNoText(t *testing.T) {
	for _, data := range [][]byte{goroutineProfile(t), gunzip(t, stacktest.Write(t, NewWriter(), stacks.Info{}, stacktest.Round(0, detailed())))} {
		for size := 32; size <= len(data); size++ {
			if !Matches(data[:size]) {
				t.Fatalf("the first %d bytes of %x do not match", size, data)
			}
		}
	}
	for _, text := range []string{"", "\n", "\n\nmain;f 1\n", "\nThread 1 (LWP 5):\n#0  main ()\n", "HxPy 1\n", "\nxmain\b 1\n", "2 main"} {
		if Matches([]byte(text)) {
			t.Errorf("%q matches", text)
		}
	}
}

func TestBadProfilesAreRefused(t *testing.T) {
	encode := func(count int64, depth int) []byte {
		location := &profile.Location{ID: 1}
		sample := &profile.Sample{Value: []int64{count}}
		for range depth {
			sample.Location = append(sample.Location, location)
		}
		p := profile.Profile{SampleType: []*profile.ValueType{{Type: "samples"}}, Sample: []*profile.Sample{sample}, Location: []*profile.Location{location}}
		var data bytes.Buffer
		_ = p.WriteUncompressed(&data)
		return data.Bytes()
	}
	for cause, data := range map[string][]byte{
		"negative":  encode(-1, 1),
		"more than": encode(1, maxDepth+1),
		"cut short": encode(1, 1)[:12],
	} {
		if _, _, err := readAll(data); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(gunzip(f, stacktest.Write(f, NewWriter(), stacktest.Timed, stacktest.Round(0, detailed()))))
	f.Fuzz(func(t *testing.T, data []byte) {
		Matches(data)
		samples, _, _ := readAll(data)
		for _, sample := range samples {
			if sample.Count <= 0 || sample.Stack == nil || sample.Thread == nil {
				t.Fatalf("read %+v", sample)
			}
		}
	})
}
