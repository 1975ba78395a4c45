package scripts

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pmprof/stacks"
)

func TestAPureRuleRunsOncePerThingThatItRead(t *testing.T) {
	for result, want := range map[string]string{
		`s`: "1 | 1 | 1 | 2", `s.frames[1].file`: "1 | 1 | 1 | 2", `s.thread`: "1 | 1 | 2 | 3", `s.tid`: "1 | 2 | 3 | 4",
	} {
		rules := load(t, `pure = true; local calls = 0
			function stack(s) local _ = `+result+`; calls = calls + 1; return calls .. "" end`)
		for range 2 {
			round := roundOf("a", "a", "a", "b")
			round.Samples[1].Thread = &stacks.Thread{TID: 12, Name: testThread.Name}
			round.Samples[2].Thread = &stacks.Thread{TID: 13}
			expect(t, result, apply(t, rules, round), want)
		}
	}
	counter := load(t, `local calls = 0; function stack(s) calls = calls + 1; return calls .. "" end`)
	expect(t, "not pure", apply(t, counter, roundOf("a", "a"))+" | "+apply(t, counter, roundOf("a")), "1 | 2 | 3")
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func TestPureChangesNoResult(t *testing.T) {
	threads := []*stacks.Thread{{PID: 1, TID: 1, Name: "a"}, {PID: 1, TID: 2, Name: "a", Title: "a"}, {PID: 2, TID: 1, Name: "b", Process: "a"}}
	waits := []*stacks.Wait{
		nil, {Kind: stacks.WaitTimer}, {Kind: stacks.WaitLock, Object: "a"},
		{Kind: stacks.WaitLock, Object: "b", Owner: 1}, {Kind: stacks.WaitLock, Object: "c", Owner: 2, Deadlocked: true},
	}
	fields := strings.Fields(`s.thread s.tid s.pid s.running s.time s.count s.vars.x s.vars.y s.duration s.returned s.depth s:sub(1).tid #s
		s.process s.title s.round s.clock s.state s.idle s.class (s.wait)and(s.wait.object) (s.wait)and(s.wait.owner)
		(s.holder)and(#s.holder) (s.holder)and(s.holder.count)`)
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 0))
		source := "function stack(s) local v = tostring(" + pick(random, fields...) + ")\n" +
			"if v == '1' or v == 'a' or v == 'nil' then return tostring(" + pick(random, fields...) + "), s end\n" +
			"return v ~= 'b' and v end"
		plain, pure := load(t, source), load(t, "pure = true "+source)
		plain.SetStart(time.Unix(1, 0))
		pure.SetStart(time.Unix(1, 0))
		for range 30 {
			round := roundOf(pick(random, "f", "f;g"), "f")
			round.Time = pick(random, 0, time.Second)
			for i := range round.Samples {
				s := &round.Samples[i]
				s.Thread, s.Count = pick(random, threads...), pick(random, 1.0, 2)
				s.Activity = pick(random, stacks.RunningActivity, stacks.WaitingActivity, stacks.UnknownActivity, stacks.Uninterruptible)
				s.Wait = pick(random, waits...)
				s.Vars = pick(random, nil, map[string]string{"x": "a"}, map[string]string{"y": "a"}, map[string]string{"x": "", "y": "b"})
				s.Call = pick(random, nil, &stacks.Call{}, &stacks.Call{Returned: true}, &stacks.Call{Returned: true, Value: "a", Depth: 1, Duration: time.Second})
			}
			twin := &stacks.Round{Time: round.Time, Samples: slices.Clone(round.Samples)}
			expect(t, source, apply(t, pure, twin), apply(t, plain, round))
		}
	}
}

func heapInUse() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestMemoryStaysFlat(t *testing.T) {
	for source, limit := range map[string]int{
		`pure = true; function stack(s) return s.vars.id and s end`:                              maxCacheBytes * 5 / 4,
		`pure = true; function stack(s) return s.time and s.vars.id and s end`:                   1 << 20,
		`function stack(s) s.frames[1].id = s.vars.id; s[2] = s.vars.id; return s:sub(1, 1) end`: 1 << 20,
		`local t = {}; function stack(s) t[s.tid + 4e6] = true; return s end`:                    1 << 20,
	} {
		rules := load(t, source)
		before := heapInUse()
		for i := range 10000 {
			round := roundOf("a;b")
			round.Time = time.Duration(i)
			round.Samples[0].Vars = map[string]string{"id": strings.Repeat("x", 8000) + strconv.Itoa(i)}
			apply(t, rules, round)
		}
		if grown := heapInUse() - before; grown > limit {
			t.Errorf("%s: grew by %d bytes", source, grown)
		}
		runtime.KeepAlive(rules)
	}
}

func TestARuleForgetsOldStacks(t *testing.T) {
	rules := load(t, `function stack(s) local t = {}; for i = 1, 500 do t[i] = i == 1 and s.round .. "" or "f" end; return t end`)
	for range maxInterned/500 + 10 {
		apply(t, rules, roundOf("a"))
	}
	if held := rules.chain[0].table.Len(); held > maxInterned/10 {
		t.Errorf("the rule holds %d frames and stacks", held)
	}
}

// BenchmarkSample gives the cost of a sample of 30 frames that a rule has seen before.
func BenchmarkSample(b *testing.B) {
	for _, rule := range []struct{ name, source string }{
		{"pure", `pure = true; function stack(s) return s end`},
		{"stateful", `function stack(s) return s end`},
		{"frames", `function stack(s) return s.frames[1].module, s end`},
		{"stuck", "stuck"},
	} {
		b.Run(rule.name, func(b *testing.B) {
			rules, round := load(b, rule.source), roundOf(strings.Repeat("parse;", 29)+"read")
			sample := round.Samples[0]
			for b.Loop() {
				round.Samples[0] = sample
				if err := rules.Apply(round); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
