package trace

import (
	"maps"
	"strings"
	"testing"

	"pmprof/internal/testproc"
	"pmprof/stacks"
)

func TestIfuncCountsCallsAndNotItsResolver(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		const source = "testdata/indirect.c"
		// callsFromUse leaves out what the loader calls, and the variant's ending, which depends on the CPU.
		callsFromUse := func(got traced) map[string]int {
			counts := got.count(func(s stacks.Sample) string {
				if strings.Contains(leaf(s), "strlen") {
					return caller(s) + " strlen"
				}
				return caller(s) + " " + leaf(s)
			})
			maps.DeleteFunc(counts, func(key string, _ int) bool {
				return !strings.HasPrefix(key, "use ") && strings.HasSuffix(key, " strlen")
			})
			return counts
		}
		got := mustTrace(t, Options{At: []string{"strlen", "/^pick$/"}}, testproc.Build(t, source))
		wantCounts(t, callsFromUse(got), map[string]int{"use strlen": 3, "use quick": 3})

		stripped := testproc.Build(t, source, "-DLIBRARY", "-shared", "-fPIC", "-s")
		got = mustTrace(t, Options{At: []string{"pick"}}, testproc.Build(t, source, "-DPROGRAM", "-Wl,--no-as-needed", stripped))
		wantCounts(t, callsFromUse(got), map[string]int{"use pick@plt": 3})
		wantNote(t, got.info, "only calls through a PLT")
	})
}

func TestInlinedCopyIsCountedRightOrNotAtAll(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		program := testproc.Build(t, "testdata/inlined.c")
		got := mustTrace(t, Options{At: []string{"plain", "loop", "head", "begins"}, Returns: true}, program)
		wantCounts(t, got.count(func(s stacks.Sample) string {
			if s.Call != nil {
				return caller(s) + " " + leaf(s) + "=" + s.Call.Value
			}
			return caller(s) + " " + leaf(s)
		}), map[string]int{"repeats plain": 4, "begins head": 2, "main begins=2": 1, "main begins=3": 1})
		wantNote(t, got.info, "the copy of loop that is inlined in loops was not counted")

		got = mustTrace(t, Options{At: []string{"begins", "head"}, If: "n == 2"}, program)
		wantCounts(t, got.count(leaf), map[string]int{"begins": 1, "head": 1})
	})
}
