package pprof

import (
	"bytes"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
)

func TestSamplesCostNoMoreThanTheirBytes(t *testing.T) {
	const repeats = 500_000
	file := gunzip(t, stacktest.Write(t, NewWriter(), stacks.Info{}, stacktest.Lines("main")))
	file = append(file, bytes.Repeat([]byte{0x12, 4, 0x08, 1, 0x10, 1}, repeats)...) // location 1, value 1
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	info, err := Read(bytes.NewReader(file), func(stacks.Round) error { return nil })
	runtime.ReadMemStats(&after)
	if allocated := int(after.TotalAlloc - before.TotalAlloc); err != nil || info.Samples != repeats+1 || allocated > 8*len(file) {
		t.Errorf("%d samples in %d bytes allocated %d, %v", info.Samples, len(file), allocated, err)
	}
}

func TestHugeTablesAreRefused(t *testing.T) {
	file := gunzip(t, stacktest.Write(t, NewWriter(), stacks.Info{}, stacktest.Lines("main")))
	emptyFunctions := bytes.Repeat([]byte{0x2a, 0}, maxEntries)
	if _, _, err := readAll(slices.Concat(file, emptyFunctions)); err == nil || !strings.Contains(err.Error(), "more than 4000000") {
		t.Errorf("got %v", err)
	}
}

func TestActivitiesAreKeptApart(t *testing.T) {
	var m stacktest.Maker
	var written []stacks.Sample
	for activity := range stacks.Stopped + 1 {
		sample := m.Sample(1, activity.State(), "main")
		sample.Activity = activity
		sample.Vars = map[string]string{"activity": "disk"}
		written = append(written, sample)
	}
	got, _, err := readAll(gunzip(t, stacktest.Write(t, NewWriter(), stacks.Info{}, stacktest.Round(0, written...))))
	same := func(a, b stacks.Sample) bool {
		return a.Activity == b.Activity && a.Vars["activity"] == b.Vars["activity"]
	}
	if err != nil || !slices.EqualFunc(got, written, same) {
		t.Errorf("got %+v, %v", got, err)
	}
}
