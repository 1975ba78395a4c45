package speedscope

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
)

func TestSpecimen(t *testing.T) {
	var m stacktest.Maker
	idle := m.Sample(1, stacks.Waiting, "main;poll")
	got := stacktest.Write(t, NewWriter(), stacktest.Timed,
		stacktest.Round(0, idle, m.Sample(2, stacks.Running, "main;work")),
		stacktest.Round(1, idle, m.Sample(2, stacks.Running, "main")))
	want := `{"$schema":"https://www.speedscope.app/file-format-schema.json","exporter":"pmprof",` +
		`"shared":{"frames":[{"name":"main"},{"name":"work"},{"name":"poll"}]},"profiles":[` +
		`{"type":"sampled","name":"worker-2 (2)","unit":"none","startValue":0,"endValue":2,"samples":[[0,1],[0]],"weights":[1,1]},` +
		`{"type":"sampled","name":"worker-1 (1)","unit":"none","startValue":0,"endValue":2,"samples":[[0,2]],"weights":[2]}]}` + "\n"
	if string(got) != want {
		t.Errorf("got  %swant %s", got, want)
	}
}

func TestEveryStackKeepsItsCount(t *testing.T) {
	for seed := range uint64(50) {
		rounds, want := stacktest.Random(seed)
		var f file
		if err := json.Unmarshal(stacktest.Write(t, NewWriter(), stacktest.Timed, rounds...), &f); err != nil {
			t.Fatal(err)
		}
		got := map[string]float64{}
		for _, p := range f.Profiles {
			for i, sample := range p.Samples {
				var names []string
				for _, at := range sample {
					names = append(names, f.Shared.Frames[at].Name)
				}
				got[strings.Join(names, ";")] += p.Weights[i]
			}
		}
		if !maps.Equal(got, want) {
			t.Fatalf("seed %d: got %v, want %v", seed, got, want)
		}
	}
}
