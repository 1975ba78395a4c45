package stacks

import (
	"testing"

	"pmprof/internal/testproc"
)

func TestAProfileKeepsItsCountsWhenEqualStacksComeAsNewPointers(t *testing.T) {
	testproc.SkipIfShort(t, "10 seconds")
	const samples = maxCached + 10
	var profile Profile
	frame := &Frame{Name: "main(int)"}
	for range samples {
		profile.Add(Round{Samples: []Sample{{Stack: &Stack{frame: frame, depth: 1}, Count: 1}}})
	}
	if rows := profile.Rows(); len(rows) != 1 || rows[0].Count != samples || rows[0].Labels[0] != "main" {
		t.Errorf("got %v", rows)
	}
	if len(profile.tally) > maxCached || len(profile.merged) > maxCached {
		t.Errorf("the caches hold %d and %d stacks", len(profile.tally), len(profile.merged))
	}
}

func TestACacheComputesOnceAndStaysWithinItsLimit(t *testing.T) {
	var cache Cache[int, int]
	computed := 0
	square := func(n int) int {
		computed++
		return n * n
	}
	for n := range 10 {
		first := cache.Load(n, square, 4)
		if first != n*n || cache.Load(n, square, 4) != n*n || computed != n+1 || len(cache) != n%4+1 {
			t.Fatalf("after %d: computed %d, cached %v", n, computed, cache)
		}
	}
}
